"""Which earlier values each step of a recording went on to use.

This judges the runtime's identifier index, so it shares no pattern or code with it.
"""

import re
from collections.abc import Iterator

from longwatch.audit.messages import Block
from longwatch.audit.recordings import Recording

_MIN_LENGTH = 6
# Dots and hyphens count only inside a word, so that the full stop of a sentence is not part of the value before it.
_WORD = re.compile(r"[\w/@]+(?:[.-]+[\w/@]+)*", re.ASCII)
_MARK = re.compile(r"[0-9_/@.]|(?<=.)[A-Z]")


def identifiers(text: str) -> list[str]:
    """The words of six characters or more with a digit, `_`, `/`, `@`, an inner dot or an inner capital, once each."""
    return [word for word in dict.fromkeys(_WORD.findall(text)) if len(word) >= _MIN_LENGTH and _MARK.search(word)]


def needed_values(recording: Recording) -> list[list[str]]:
    """For each step, the identifiers in its tool calls that occur in the text before it."""
    earlier = recording.system
    needed = []
    for step in recording.steps:
        earlier += text_of(step.prompt)
        needed.append([value for value in identifiers(text_of(step.calls)) if value in earlier])
        earlier += text_of(step.reply)
    return needed


def text_of(blocks: list[Block]) -> str:
    return "".join(f"\n{part}" for block in blocks for part in _parts(block))


def _parts(block: Block) -> Iterator[str]:
    match block:
        case {"type": "text", "text": text} | {"type": "tool_result", "content": str(text)}:
            yield text
        case {"type": "tool_result", "content": blocks}:
            yield text_of(blocks)
        case {"type": "tool_use", "input": arguments}:
            yield from _leaves(arguments)


def _leaves(value: object) -> Iterator[str]:
    # Argument names come from the tool's schema, which is always in view: counting them would flatter any contender.
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)
