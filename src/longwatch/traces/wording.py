"""Each kind of event in words: a title, and the text that goes with it."""

from typing import Any, Literal, NamedTuple

import msgspec

from longwatch.context.content import readable
from longwatch.journal import codec
from longwatch.journal import events as ev
from longwatch.text import to_json

Tone = Literal["user", "model", "tool", "note", "warning", "error"]

_FATES = {"kept": "", "paused": "to be continued", "discarded": "discarded"}
_GATE_VERDICTS = {"denied": "denied", "held": "held", "repeat": "refused to repeat", "handoff": "passed to a person"}


class Words(NamedTuple):
    tone: Tone
    title: str
    text: str = ""


def dollars(usd: float | None) -> str:
    return "price unknown" if usd is None else f"${usd:,.4f}"


def describe(event: ev.Event, seq: int, known: dict[str, Any]) -> Words:
    """`known` is what earlier events add: the call's tool and arguments, the attempt's number, the prompt's version."""
    tool = known.get("tool", "a tool")
    arguments = f"arguments: {to_json(known['arguments'])}" if "arguments" in known else ""
    match event:
        case ev.Replied():
            return _reply(event, seq, known)
        case ev.ToolFinished():
            return _result(event, seq, arguments)
        case ev.Received():
            who = f"User {event.actor.id}" if event.actor else "User"
            return Words("user", _join(who, event.steering and "during the turn"), readable(event.content, seq))
        case ev.Configured():
            tools = ", ".join(str(tool.get("name") or tool.get("type")) for tool in event.tools)
            settings = _lines(
                tools and f"tools: {tools}",
                event.options and f"options: {to_json(event.options)}",
                event.betas and f"betas: {', '.join(event.betas)}",
                event.system and f"system: {readable(event.system, seq)}",
            )
            version = event.prompt_version
            return Words("note", _join("Prompt and tools set", version and f"prompt {version}"), settings)
        case ev.ToolStarted():
            return Words("tool", f"{tool} passed the gates and started")
        case ev.Called():
            return Words("tool", _join(f"{event.name} called", event.actor and f"by {event.actor.id}"), arguments)
        case ev.ToolRetried():
            return Words("warning", _join(f"{tool} retried", event.may_have_run and "it may have run"), event.message)
        case ev.Recovered():
            return Words("warning", f"{tool} was under way when its run stopped", "")
        case ev.Gated():
            title = _join(f"Gate: {event.name} {_GATE_VERDICTS[event.verdict]}", ", ".join(event.gates))
            return Words("warning", title, _lines(arguments, event.reason))
        case ev.AttemptFailed():
            title = _join(
                f"Attempt {known['attempt']} failed",
                event.model,
                event.reason,
                event.status and f"HTTP {event.status}",
                event.request_id,
                _cost(event.spend),
            )
            return Words("warning", title, event.message)
        case ev.CacheMissed():
            title = _join("Cache miss", event.cause, f"{event.tokens:,} tokens", dollars(event.usd))
            return Words("warning", title, event.detail)
        case ev.Folded() if not event.carry:
            return Words("note", _join("Fold", event.reason, "nothing left the window"))
        case ev.Folded():
            sizes = f"{event.tokens_before:,} to {event.tokens_after:,} tokens"
            left = f"#{event.left[0]} to #{event.left[1]} left"
            summary = str(event.block.get("content") or "") if event.block else event.summary
            return Words("note", _join("Fold", event.reason, event.method, sizes, left, _cost(event.spend)), summary)
        case ev.SummaryFailed():
            return Words("warning", _join("Summary failed", _cost(event.spend)), event.message)
        case ev.Pinned():
            lines = (f"{fact_name(fact.entity, fact.name)} = {fact.json} ({fact.source})" for fact in event.facts)
            return Words("note", "Facts pinned", _lines(*lines))
        case ev.Unpinned():
            title = "Facts withdrawn" if event.reason == "asked" else "Facts dropped for room"
            return Words("note", title, _lines(*(fact_name(*key) for key in event.keys)))
        case ev.Told():
            return Words("note", _join("Told the model", event.topic), event.text)
        case ev.Counted():
            return Words("note", _join("Request counted", event.model, f"{event.tokens:,} tokens"))
        case ev.Resumed():
            return Words("note", "Resumed")
        case ev.Identified() if event.customer is None:
            return Words("warning", _join("Several customers matched", event.how))
        case ev.Identified():
            return Words("note", _join(f"Customer {event.customer} verified", event.how))
        case ev.ClausesFound():
            lines = (f"{clause.id} ({clause.ruling}): {clause.text}" for clause in event.clauses)
            return Words("note", "Policy looked up", _lines(*lines))
        case ev.Opened():
            return _item(event.item)
        case ev.Decided():
            title = _join(f"Item {event.item_id} {event.verdict.replace('_', ' ')}", f"by {event.by}")
            edited = event.arguments is not None and f"arguments changed to {to_json(event.arguments)}"
            return Words("user", title, _lines(event.note, edited, event.result and f"result: {event.result}"))
        case ev.PersonSaid():
            return Words("user", f"{event.by} wrote to the customer", event.text)
        case ev.EscalationAsked():
            title = _join("Escalation asked", event.trigger, event.form, f"by {event.enforced_by}")
            return Words("warning", title, event.reason)
        case ev.Consulted():
            title = _join("Side call", event.purpose, event.model, event.error and "failed", _cost(event.spend))
            return Words("warning" if event.error else "note", title, event.error or "")
        case ev.Imported():
            title = _join(
                "Reply from the caller's history",
                event.replaces and "replaces the last one",
                event.unfinished and "unfinished",
            )
            return Words("model", title, readable(event.content, seq))
        case ev.Instructed():
            return Words("note", "System message from the caller", readable(event.message.get("content") or "", seq))
        case ev.Branched():
            return Words("note", f"Branched from {event.session_id} after #{event.seq}")
        case ev.ThreadLost():
            return Words("warning", "The server lost the thread, so the whole conversation is sent again")
        case ev.Delegated():
            customer = event.customer and f"for customer {event.customer}"
            return Words("note", _join(f"Subagent {event.subagent}", f"started by {event.parent}", customer))
        case ev.Sourced():
            lines = (_join(source.id, source.title, source.address) for source in event.sources)
            return Words("note", "Sources recorded", _lines(*lines))
        case ev.Cited():
            return Words("note", "Citations", _lines(*(f'{c.claim} <- "{c.excerpt}"' for c in event.citations)))
        case ev.Found():
            lines = (_join(f"{f.id}: {f.claim}", f.problem and f"unsupported: {f.problem}") for f in event.findings)
            return Words("note", "Findings", _lines(*lines))
        case ev.MediaDropped():
            return Words("warning", f"Media dropped from {', '.join(f'#{n}' for n in event.seqs)}", event.reason)
        case ev.BlockWithdrawn():
            return Words("warning", f"Block {event.block} of message {event.message} withdrawn", event.reason)
        case ev.ThinkingDropped():
            return Words("note", "Thinking dropped", event.reason)
        case ev.Ended():
            text = _lines(
                event.error and event.error.message,
                event.degraded_text and f"degraded answer: {event.degraded_text}",
                event.partial and f"partial answer: {event.partial}",
                event.notice and f"told the customer: {event.notice}",
            )
            waits = known.get("waits_for") and f"waiting for a person on {', '.join(known['waits_for'])}"
            tone: Tone = "error" if event.error else "warning" if waits or event.status != "answered" else "note"
            return Words(tone, _join(f"Ended: {event.status}", event.error and event.error.reason, waits), text)
    return Words("note", codec.kind_of(event).replace("_", " ").capitalize(), msgspec.json.encode(event).decode())


def fact_name(entity: str, name: str) -> str:
    return f"{entity}: {name}" if entity else name


def _reply(event: ev.Replied, seq: int, known: dict[str, Any]) -> Words:
    spend, version = event.spend, known["prompt_version"]
    written = spend.cache_write + spend.cache_write_1h
    title = _join(
        f"Step {known['step']}",
        event.model,
        version and f"prompt {version}",
        event.stop_reason,
        _FATES[event.fate],
        f"{spend.prompt_tokens:,} in ({spend.cache_read:,} cached, {written:,} written), {spend.output:,} out",
        dollars(spend.usd),
        f"{event.seconds:.1f} s",
        known["attempt"] > 1 and f"attempt {known['attempt']}",
        known["moved_from"] and f"moved from {known['moved_from']}",
    )
    thinking = (f"thinking: {block['thinking']}" for block in event.content if block.get("thinking"))
    details = event.stop_details and f"stop details: {to_json(event.stop_details)}"
    text = _lines(*thinking, readable(event.content, seq), details)
    return Words("warning" if event.fate == "discarded" else "model", title, text)


def _result(event: ev.ToolFinished, seq: int, arguments: str) -> Words:
    text = readable(event.content, seq)
    title = _join(
        f"Result of {event.name}",
        event.error and f"error: {event.error}",
        event.effect and ("took effect" if event.effect == "done" else "outcome unknown"),
        event.original is not None and f"trimmed from {len(readable(event.original, seq)):,} characters",
        event.seconds and f"{event.seconds:.2f} s",
    )
    return Words("error" if event.error else "tool", title, _lines(arguments, text))


def _item(item: ev.Item) -> Words:
    packet = item.handoff
    title = _join(f"Inbox item {item.id}", item.kind.replace("_", " "), packet and packet.trigger, item.urgency)
    call = item.tool and f"{item.tool}({to_json(item.arguments)})"
    return Words("warning", title, _lines(call, item.reason, packet and packet.summary))


def _cost(spend: ev.Spend | None) -> str:
    return dollars(spend.usd) if spend else ""


def _join(*parts: object) -> str:
    return " · ".join(str(part) for part in parts if part)


def _lines(*parts: object) -> str:
    return "\n".join(str(part) for part in parts if part)
