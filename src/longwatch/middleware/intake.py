"""Turn the part of a caller's history that is new into events."""

from longwatch.actions.record import Recorder
from longwatch.context.content import entering
from longwatch.context.facts import Facts
from longwatch.context.media import is_media
from longwatch.context.prefix import unmarked
from longwatch.context.state import OpenCall
from longwatch.context.trim import cap
from longwatch.context.words import input_priority
from longwatch.engine.fit import state_facts
from longwatch.errors import InputError
from longwatch.journal import events as ev
from longwatch.journal.events import Block
from longwatch.middleware.history import Turn
from longwatch.middleware.recognise import Place
from longwatch.model.stops import THINKING_TYPES, sendable
from longwatch.text import map_strings
from longwatch.tools.results import Result, as_content, read_result

_RESULT_FIELDS = {"type", "tool_use_id", "content", "is_error", "cache_control"}


def share_facts(record: Recorder, case: Facts) -> None:
    """What code and guarded tools have pinned in the open session holds for each conversation inside it."""
    log = record.log
    held = log.state.facts.current
    if changed := [fact for key, fact in case.current.items() if held.get(key) != fact]:
        log.add(ev.Pinned(changed))
    own = {f"tool:{name}" for name, tool in record.box.tools.items() if tool.pin}
    if gone := [key for key, fact in held.items() if key not in case.current and fact.source not in own]:
        log.add(ev.Unpinned(gone))


def take_turns(record: Recorder, place: Place, turns: list[Turn]) -> None:
    log, row = record.log, place.row
    foreign_thinking = False
    for n, turn in enumerate(turns[place.start :], start=place.start):
        if turn.role == "user":
            _take_user(record, turn)
            continue
        unfinished, ours = n == len(turns) - 1, row if n == place.start else None
        if ours and place.same and ours.fate == ("paused" if unfinished else "kept"):
            continue
        replaces = bool(ours and ours.fate == "kept")
        used = log.state.window.call_ids - {call.id for call in log.state.calls if replaces}
        content = sendable([_without_nulls(unmarked(block)) for block in turn.blocks], used)
        if not any(block["type"] not in THINKING_TYPES for block in content) and not unfinished:
            content = [{"type": "text", "text": "(no reply)"}]
        if content or replaces:
            log.add(ev.Imported(content, replaces, unfinished))
        # Thinking is bound to the request that produced it, which we can vouch for only if we sent it.
        if not (ours and place.same and not ours.hidden):
            foreign_thinking = foreign_thinking or any(block["type"] in THINKING_TYPES for block in content)
    if foreign_thinking:
        paused = [part.block() for part in log.state.paused if part.type not in THINKING_TYPES]
        log.add(ev.ThinkingDropped("The history holds thinking from requests that this session did not send."))
        if paused:
            log.add(ev.Imported(paused, unfinished=True))


def _without_nulls(block: Block) -> Block:
    """Dumping the SDK's objects adds null fields, which a signed block may not have."""
    return {name: value for name, value in block.items() if value is not None or name == "content"}


def _take_user(record: Recorder, turn: Turn) -> None:
    log, blocks = record.log, turn.blocks
    results = [block for block in blocks if block["type"] == "tool_result"]
    record.count = max(1, len(log.state.calls))
    for result in results:
        # A repeated id was lengthened on its way in.
        wanted = result["tool_use_id"].rstrip("_")
        call = next((c for c in log.state.calls if not c.finished and c.id.rstrip("_") == wanted), None)
        if call is None:
            raise InputError(f"The result for {result['tool_use_id']} follows no call with that id.")
        _take_result(record, call, result)
    if log.state.calls:
        raise InputError(f"The call {next(c.id for c in log.state.calls if not c.finished)} has no result.")
    if content := entering([block for block in blocks if block["type"] != "tool_result"]):
        state_facts(log, record.limits)
        log.add(ev.Received(content, "", input_priority(content), steering=bool(results)))
    elif turn.messages and not results:
        raise InputError("A user message is empty.")
    for message in turn.system_messages:
        log.add(ev.Instructed(message))


def _take_result(record: Recorder, call: OpenCall, block: Block) -> None:
    log, redact = record.log, record.box.secrets.redact
    content = block.get("content") or ""
    if isinstance(content, list) and len(content) == 1 and content[0]["type"] == "text":
        content = content[0]["text"]
    if isinstance(content, str):
        whole = as_content(content or ("Failed." if block.get("is_error") else ""), redact)
    else:
        whole = [b if is_media(b) else map_strings(b, redact) for b in entering(content)] or as_content("", redact)
    tool, seq = record.box.tools.get(call.name), log.state.seq + 1
    space = record.space(tool)
    if tool and not block.get("is_error"):
        result = read_result(tool, call.arguments, whole, whole, space, seq, log.clock.now())
    else:
        shown = cap(whole, space.chars, space.media_tokens, space.media_items, seq)
        result = Result(shown, None if shown == whole else whole)
    name = "your own recall" if call.name == "recall" else call.name  # what ours returned is never recalled
    event = ev.ToolFinished(call.id, name, result.content, result.original)
    event.error = "reported" if block.get("is_error") else None
    event.effect = None if event.error or (tool and tool.read_only) else "done"
    event.fields = {name: value for name, value in block.items() if name not in _RESULT_FIELDS and value is not None}
    log.add(event)
    if result.facts:
        log.add(ev.Pinned(result.facts))
