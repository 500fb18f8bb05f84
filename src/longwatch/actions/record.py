"""Write a call's result into the journal, and open items for people."""

import logging
import uuid
from dataclasses import dataclass
from typing import Any

import msgspec

from longwatch.actions.toolbox import Toolbox
from longwatch.context.content import readable
from longwatch.context.settings import Limits
from longwatch.context.state import OpenCall
from longwatch.context.trim import cap_text
from longwatch.context.window import text_block
from longwatch.engine.log import Log
from longwatch.journal import events as ev
from longwatch.journal.events import Block, Clause, Item, ToolFinished
from longwatch.text import inert, leaves, map_strings, shorten, tagged, to_json
from longwatch.tools import gates
from longwatch.tools.errors import error_result
from longwatch.tools.identity import customers_in
from longwatch.tools.results import Space, as_content, as_data, read_result
from longwatch.tools.sources import sources_in
from longwatch.tools.tool import Tool

logger = logging.getLogger("longwatch")


@dataclass
class Recorder:
    log: Log
    box: Toolbox
    limits: Limits
    count: int = 1  # of the results that share this step

    def space(self, tool: Tool | None = None) -> Space:
        limits, count = self.limits, self.count
        chars = limits.result_chars(self.box.context, count)
        if tool and tool.result_chars:
            chars = max(200, min(tool.result_chars, (limits.budget - limits.prefix_tokens) // (2 * count)))
        return Space(chars, limits.budget // (2 * count), limits.max_media // count)

    def succeed(self, call: OpenCall, tool: Tool, returned: Any, seconds: float = 0.0, repeat: bool = False) -> Any:
        """Returns the whole result as it may be kept, or None if it may not."""
        log, ran = self.log, not (tool.read_only or repeat)
        event = ToolFinished(call.id, call.name, "", effect="done" if ran else None, priority=tool.priority)
        event.seconds, event.succeeded = round(seconds, 3), returned is not False
        try:
            if sources := sources_in(returned):
                config = log.state.prefix.config.options if log.state.prefix else {}
                cites = "format" not in config.get("output_config", ())  # the API cannot combine the two
                returned = [source.to_block(cites) for source in sources]
            whole = as_content(returned, self.box.secrets.redact)
            if tool.identity:
                whole, returned, event.succeeded = self._identify(call, tool, whole, returned)
            if self.is_foreign(whole):
                raise PermissionError
            result = read_result(
                tool, call.arguments, returned, whole, self.space(tool), log.state.seq + 1, log.clock.now()
            )
        except Exception as error:  # a lazy result runs the user's code as it is read
            known = log.state.oversight.customer is not None
            problem = str(error)
            if isinstance(error, PermissionError):
                problem = (gates.other_customer() if known else gates.not_identified()).reason
            self.withhold(call, tool, problem, "permission" if isinstance(error, PermissionError) else "internal")
            return None
        event.content, event.original = result.content, result.original
        if repeat:
            note = "<longwatch:note>Already done earlier, so not run again. The recorded result:</longwatch:note>"
            event.content = _between(note, event.content, "")
        self.finish(call, event)
        if sources:
            records = msgspec.to_builtins([source.record(tool.name, log.clock.now()) for source in sources])
            log.add(ev.Sourced(call.id, msgspec.convert(map_strings(records, self.safe), list[ev.SourceRecord])))
        if result.facts:
            for fact in result.facts:  # a pin function sees the result as it was returned
                fact.entity, fact.json = self.box.secrets.redact(fact.entity), self.box.secrets.redact(fact.json)
            log.add(ev.Pinned(result.facts))
        if clauses := [c for c in (returned if isinstance(returned, list) else [returned]) if isinstance(c, Clause)]:
            log.add(ev.ClausesFound([Clause(self.safe(c.id), self.safe(c.text), c.ruling) for c in clauses]))
        if result.problems:
            logger.warning("Session %s: a fact from %s could not be pinned", log.session_id, call.name)
            problems = shorten(self.safe(" ".join(result.problems)), 400)
            self.tell("pin_failed", f"Not all of {call.name} was pinned. {problems}")
        return whole

    def safe(self, text: str) -> str:
        """Outside text as it may be kept. Shorten it afterwards, since half of a secret is not recognised."""
        return inert(self.box.secrets.redact(text))

    def late_result(self, tool: Tool, returned: Any) -> str | None:
        """A result that arrives outside its call, as text. None under `after` hooks, which may hide something."""
        return None if self.box.after or tool.after else readable(as_content(returned, self.box.secrets.redact), 0)

    def is_foreign(self, whole: str | list[Block]) -> bool:
        """Whether a result holds someone else's record, reached through an order id, say."""
        customer = self.log.state.oversight.customer
        if not (field := self.box.customer_field(self.log.state.oversight)):
            return False
        return any(field in text and customers_in(as_data(text), field) - {customer} for text in leaves(whole))

    def _identify(self, call: OpenCall, tool: Tool, whole: str | list[Block], returned: Any) -> tuple[Any, Any, bool]:
        assert tool.identity
        data = None if returned is None else as_data(whole) if isinstance(whole, str) else whole
        records = tool.identity.matches(whole if data is None and returned is not None else data)
        known = self.log.state.oversight.customer
        if not records:
            return to_json({"matches": 0, "next": "No customer matches. Ask them to check the details."}), None, False
        if known is not None and known not in records:
            raise PermissionError
        if known is None and len(records) > 1:
            self.log.add(ev.Identified(None, tool.name, tool.identity.field))
            return inert(to_json(tool.identity.several(list(records.values())))), None, False
        customer = known if known is not None else next(iter(records))
        given = ", ".join(name for name, value in call.arguments.items() if value not in (None, ""))
        self.log.add(ev.Identified(customer, f"{tool.name} by {given or 'no argument'}", tool.identity.field))
        return inert(to_json(records[customer])), records[customer], True

    def withhold(self, call: OpenCall, tool: Tool, problem: str, category: str) -> None:
        """The tool returned, but its result may not be shown."""
        if tool.read_only:
            self.fail(call, category, problem)
        else:  # it did run, so this must not look like a failure that invites another try
            text = self.safe(f"The tool ran, but its result cannot be shown. {problem}")
            self.finish(call, ToolFinished(call.id, call.name, shorten(text, self.space().chars), effect="done"))

    def fail(self, call: OpenCall, category: str, message: str, retryable: bool = False, seconds: float = 0.0) -> None:
        whole = self.safe(message)
        shown = cap_text(whole, self.space().chars, self.log.state.seq + 1)
        content, original = (to_json(error_result(category, text, retryable)) for text in (shown, whole))
        event = ToolFinished(call.id, call.name, content, None if shown == whole else original, category)
        event.effect, event.seconds = "unknown" if category == "outcome_unknown" else None, round(seconds, 3)
        self.finish(call, event)

    def finish(self, call: OpenCall, event: ToolFinished) -> None:
        if call.approval and not call.outside:  # its tool_use was answered long ago, so this goes in as user content
            edited = f" with the arguments changed to {to_json(call.arguments)}; do not retry the original"
            how = edited if call.arguments != call.approval.arguments else ""
            about = inert(
                f"A person approved the held {call.name} call {call.approval.call_id}{how}. Its result, as data:"
            )
            event.content = _between(f"<longwatch:approved>\n{about}", event.content, "</longwatch:approved>")
        self.log.add(event)

    def tell(self, topic: str, text: str) -> None:
        self.log.add(ev.Told(topic, tagged("note", self.safe(text))))

    def open_item(self, call: OpenCall, kind: Any, reason: str, **fields: Any) -> Item:
        reason = self.safe(reason)
        item = Item(new_item_id(), kind, self.log.session_id, reason, self.log.clock.now(), **fields)
        item.tool, item.arguments, item.call_id, item.actor = call.name, call.arguments, call.first_id, call.actor
        item.customer = (call.approval and call.approval.customer) or self.log.state.oversight.customer
        self.log.add(ev.Opened(item, self.box.channel))
        return item


def new_item_id() -> str:
    return uuid.uuid4().hex[:16]


def _between(start: str, content: str | list[Block], end: str) -> str | list[Block]:
    if isinstance(content, str):
        return f"{start}\n{content}\n{end}".rstrip()
    if any(block["type"] in ("search_result", "tool_reference") for block in content) and not end:
        return content  # these may have no text beside them
    return [text_block(start), *content, *([text_block(end)] if end else [])]
