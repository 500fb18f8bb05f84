"""What was said and done, kept so that a fold can repeat some of it verbatim.

P0 (system, tools, the current input) and P1 (the first task, facts) never leave. P2 is the user's words, P3 is
answers and tool results, and P4 is chatter. An input or a tool can be given another priority.
"""

import re

from msgspec import Struct
from msgspec.structs import replace

from longwatch.context.trim import cap_text
from longwatch.journal.events import Block

_CHATTER = re.compile(
    r"(?:\W*\b(?:ok(?:ay)?|thanks?|thank you|thx|great|cool|nice|perfect|got it|hi|hello|hey|bye|so much|a lot)\b)+\W*",
    re.IGNORECASE,
)
# Only an order among the user's words, so a miss costs no more than going by age alone would.
_RULE = re.compile(r"\b(?:never|always|must|do not|don['’]?t|from now on|under no|at most|no more than)\b", re.I)  # noqa: RUF001
_ENTRY_CHARS = {1: 16_000, 2: 4_000, 3: 600, 4: 200}
_MOST_ACTIONS = 200
_LEAST_VITAL_CHARS, _NOTE_CHARS = 300, 150


class Entry(Struct, array_like=True):
    seq: int
    priority: int
    speaker: str
    text: str
    is_rule: bool = False


class Words(Struct):
    entries: list[Entry] = []
    actions: list[tuple[int, str]] = []
    action_count: int = 0

    def add(self, seq: int, priority: int, speaker: str, text: str) -> None:
        limit = _ENTRY_CHARS[priority]
        if priority <= 2 or len(text) <= limit:  # part of a long result would say less than the index does
            text = cap_text(text, limit, seq, with_index=False)
            self.entries.append(Entry(seq, priority, speaker, text, speaker == "user" and bool(_RULE.search(text))))

    def add_action(self, seq: int, line: str) -> None:
        self.actions.append((seq, line))
        self.action_count += 1
        del self.actions[:-_MOST_ACTIONS]

    def vital(self, before_seq: int, limit_chars: int, skip: set[int]) -> list[Entry]:
        """P1 has room of its own. When that runs short, long entries shrink to a reference before any is left out."""
        leaving = [e for e in self.entries if e.priority == 1 and e.seq < before_seq and e.seq not in skip]
        leaving = leaving[-max(1, limit_chars // _LEAST_VITAL_CHARS) :]
        chosen = []
        for n, entry in enumerate(sorted(leaving, key=_chars)):
            share = max(_LEAST_VITAL_CHARS, limit_chars // (len(leaving) - n))
            if len(entry.text) > share:
                entry = replace(entry, text=cap_text(entry.text, share - _NOTE_CHARS, entry.seq, with_index=False))
            chosen.append(entry)
            limit_chars -= _chars(entry)
        return chosen

    def choose(self, before_seq: int, limit_chars: int, skip: set[int]) -> list[Entry]:
        """What to repeat below P1. Chatter is the first to go, then old P3, and recent P2 last."""
        leaving = [e for e in self.entries if e.priority > 1 and e.seq < before_seq and e.seq not in skip]
        leaving.sort(key=lambda entry: (entry.priority, -entry.seq))
        rules = _fitting([entry for entry in leaving if entry.is_rule and entry.priority == 2], limit_chars // 2)
        first = {entry.seq for entry in rules}
        leaving.sort(key=lambda entry: (entry.priority, entry.seq not in first))
        chosen = _fitting([entry for entry in leaving if entry.priority == 2], limit_chars)
        # Every carried token is read again on each step, so the rest does not get all the room that is left.
        for priority in (3, 4):
            room = limit_chars // 4 - sum(map(_chars, chosen))
            candidates = [entry for entry in leaving if entry.priority == priority]
            chosen += (fitted := _fitting(candidates, room))
            if len(fitted) < len(candidates):
                break
        return chosen

    def forget(self, before_seq: int, carried: set[int]) -> None:
        self.entries = [entry for entry in self.entries if entry.seq >= before_seq or entry.seq in carried]


def _chars(entry: Entry) -> int:
    return len(entry.text) + len(entry.speaker) + 20


def _fitting(entries: list[Entry], room_chars: int) -> list[Entry]:
    chosen = []
    for entry in entries:
        if _chars(entry) <= room_chars:
            room_chars -= _chars(entry)
            chosen.append(entry)
    return chosen


def input_priority(content: list[Block]) -> int:
    text = content[0].get("text", "")
    return 4 if len(content) == 1 and len(text) < 60 and _CHATTER.fullmatch(text) else 2
