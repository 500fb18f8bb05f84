"""A message's progress, read from the journal."""

from dataclasses import dataclass

from longwatch.actions.calls import ToolCalled, ToolReturned
from longwatch.journal.events import Ended, Received, Replied, ToolFinished
from longwatch.journal.store import Store


@dataclass
class Progress:
    store: Store
    session: str
    input_id: str
    seq: int
    _has_begun: bool = False
    _has_ended: bool = False

    def read(self) -> list[ToolCalled | ToolReturned]:
        """What is new in this message's turn."""
        shown: list[ToolCalled | ToolReturned] = []
        for seq, _, event in list(self.store.records(self.session, self.seq)):
            self.seq = seq
            if isinstance(event, Received) and event.input_id == self.input_id:
                self._has_begun = True
            elif not self._has_begun or self._has_ended:
                continue
            elif isinstance(event, Replied) and event.fate != "discarded":
                calls = (block for block in event.content if block["type"] == "tool_use")
                shown += [ToolCalled(call["id"], call["name"], call["input"]) for call in calls]
            elif isinstance(event, ToolFinished):
                shown.append(ToolReturned(event.call_id, event.name, bool(event.error)))
            elif isinstance(event, Ended):
                self._has_ended = not (event.status == "failed" and event.error and event.error.retry_at)
        return shown
