"""What a guarded tool raises in someone else's loop. Each message is written for the model to read."""

import copy

from longwatch.errors import LongwatchError
from longwatch.journal.events import Item


class NoSession(LongwatchError):
    """A guarded tool was called where its gates could not be kept."""


class NeedsPerson(LongwatchError):
    """`item` is in the inbox."""

    template = "{reason}"

    def __init__(self, item: Item) -> None:
        super().__init__(item)
        self.item = copy.deepcopy(item)  # an approved call runs the session's own

    def __str__(self) -> str:
        return self.template.format(tool=self.item.tool, reason=self.item.reason, id=self.item.id)

    def __repr__(self) -> str:
        """Some frameworks show this to the model, which must not get the whole item."""
        return f"{type(self).__name__}({str(self)!r})"


class ApprovalNeeded(NeedsPerson):
    template = "{tool} was not run: it awaits approval (inbox item {id}). {reason} Once approved, call it again."


class OutcomeUnknown(NeedsPerson):
    template = "{reason} A person has been asked to check (inbox item {id}). Do not repeat it."


class HandedOff(NeedsPerson):
    template = "Not run: a person has taken over this session (inbox item {id}). {reason}"
