"""The tool calls in a session's journal, and what became of each."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from longwatch.journal.events import Event, Gated, Replied, ToolFinished, ToolStarted


@dataclass
class TracedCall:
    tool: str
    arguments: Any
    on_server: bool = False
    started: bool = False  # it has effects, and passed the gates
    gate: str | None = None
    finished: ToolFinished | None = None

    @property
    def acts(self) -> bool:
        """It had its effect, or lacks only a person's approval."""
        return self.started or self.gate == "held"

    @property
    def went_through(self) -> bool:
        ran = self.finished is not None and self.gate is None and self.finished.error != "validation"
        return self.acts or self.on_server or ran


def calls_in(events: Iterable[Event]) -> list[TracedCall]:
    calls: list[TracedCall] = []
    latest: dict[str, TracedCall] = {}
    for event in events:
        if isinstance(event, Replied) and event.fate != "discarded":
            for block in event.content:
                if block.get("type", "").endswith("tool_use"):
                    call = TracedCall(block["name"], block.get("input"), on_server=block["type"] != "tool_use")
                    latest[block["id"]] = call
                    calls.append(call)
        elif isinstance(event, ToolStarted) and event.call_id in latest:
            latest[event.call_id].started = True
        elif isinstance(event, Gated) and event.call_id in latest:
            latest[event.call_id].gate = event.verdict
        elif isinstance(event, ToolFinished) and event.call_id in latest:
            latest[event.call_id].finished = event
    return calls
