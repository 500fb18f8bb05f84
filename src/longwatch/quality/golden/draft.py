"""Turn a journaled session into a draft case. What the model did goes into comments, never into expectations."""

import contextlib
import json
from pathlib import Path
from typing import Any

import msgspec

from longwatch.errors import InputError, UnknownSession
from longwatch.journal import tree
from longwatch.journal.events import Delegated, Opened, Received, Replied, ToolFinished
from longwatch.journal.store import Store
from longwatch.quality.golden.case import Case
from longwatch.quality.golden.files import Location, read_text, write_text
from longwatch.quality.golden.sets import parse
from longwatch.quality.golden.trace import calls_in

_OWN_TOOLS = {"recall", "note", "memory", "record_findings", "check_policy", "escalate_to_human"}


def add_draft(path: Location, store: Store, session_id: str, *, case_id: str | None = None) -> Case:
    """Append the session to the file, which is created if need be."""
    events = [record.event for record in store.records(session_id)]
    inputs = [event for event in events if isinstance(event, Received)]
    if not inputs:
        raise UnknownSession(f"{store.db.name} has no session {session_id!r} with a message.")
    if other := {block["type"] for event in inputs for block in event.content} - {"text"}:
        raise InputError(f"The session {session_id!r} was sent a block of type {min(other)}; a case's input is text.")
    messages = ["\n".join(block["text"] for block in event.content) for event in inputs]
    lines = ["[[case]]", f"id = {_toml(case_id or session_id)}", "draft = true", *_array("input", messages)]
    if actor := inputs[0].actor:
        lines.append(f"actor = {_toml(msgspec.to_builtins(actor))}")

    children = list(tree.descendants(store, session_id))
    journals = [events, *([record.event for record in store.records(child)] for child in children)]
    calls = [call for one in journals for call in calls_in(one) if call.went_through and call.tool not in _OWN_TOOLS]
    # A subagent is under test too, so its answer is not canned.
    subagents = {event.subagent for one in journals for event in one if isinstance(event, Delegated)}
    lines += _array(
        "results",
        [
            {"tool": call.tool, "arguments": call.arguments, "result": _result(call.finished)}
            for call in calls
            if call.finished and not call.finished.error and not call.gate and call.tool not in subagents
        ],
    )

    observed = _array("calls", [{"tool": call.tool, "arguments": call.arguments} for call in calls])
    handoffs = [event.item.handoff for event in events if isinstance(event, Opened) and event.item.handoff]
    observed.append(f"escalates = {_toml(handoffs[0].trigger if handoffs else False)}")
    for reply in [event for event in events if isinstance(event, Replied) and event.fate == "kept"][-1:]:
        if answer := "".join(block["text"] for block in reply.content if block.get("type") == "text"):
            observed.append(f"says = {_toml(answer)}")
    lines.append("# The model did the following, rightly or not. Write what it should do, then remove `draft`.")
    lines += [f"# {line}" for line in observed]

    before = read_text(path).rstrip("\n") + "\n\n" if Path(path).exists() else ""
    text = before + "\n".join(lines) + "\n"
    draft = parse(text, path)[-1]
    write_text(path, text)
    return draft


def _result(finished: ToolFinished) -> Any:
    content = finished.original or finished.content
    with contextlib.suppress(TypeError, ValueError):
        if isinstance(content, str) and isinstance(data := json.loads(content), dict | list):
            return data
    return content


def _array(name: str, items: list[Any]) -> list[str]:
    return [f"{name} = [", *(f"  {_toml(item)}," for item in items), "]"] if items else []


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        keys = [key if key.isascii() and key.isidentifier() else _toml(key) for key in value]
        pairs = ", ".join(f"{key} = {_toml(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml, value))}]"
    return "nan" if value is None else json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
