"""The part of a session's state that gates and escalation decide on."""

from msgspec import Struct

from longwatch.journal import events as ev
from longwatch.journal.counts import BOOKKEEPING
from longwatch.journal.events import Actor, Clause, Item

_MOST_CLAUSES = 50
_SPOKEN_CHARS = 20_000


def spoken(content: list[ev.Block]) -> str:
    """The user's own words in an input, without its documents. Of a very long one, both ends."""
    text = "\n".join(block["text"] for block in content if block["type"] == "text")
    return text if len(text) <= _SPOKEN_CHARS else f"{text[: _SPOKEN_CHARS // 2]}\n{text[-_SPOKEN_CHARS // 2 :]}"


class Oversight(Struct):
    pending: dict[str, Item] = {}
    root: str | None = None  # of the tree, in a subagent's session
    inherited_ruling: Clause | None = None
    actor: Actor | None = None  # who sent the current input
    customer: str | None = None
    verified_by: str | None = None
    identity_field: str | None = None  # of the last look-up, whose tool another process may never have seen
    ambiguous_lookups: int = 0  # in a row
    succeeded: list[str] = []  # tools, for prerequisites
    clauses: dict[str, Clause] = {}
    ruling: Clause | None = None  # what policy last said in this turn
    ruling_step: int = 0
    attempts: int = 0  # tool calls since the agent last took the conversation
    failures: list[str] = []  # their error categories
    recent: list[int] = []  # checksums of this turn's latest calls with their results
    unanswered: list[str] = []  # what the user has said since the model last replied
    news: bool = False  # a person has decided something that the model has yet to respond to
    asked: ev.EscalationAsked | None = None

    @property
    def holder(self) -> Item | None:
        """The handoff under which a person, not the agent, has the conversation."""
        return next((item for item in self.pending.values() if item.handoff and item.handoff.form != "notify"), None)

    def heard(self, content: list[ev.Block]) -> None:
        if not self.holder:
            self.unanswered = [*self.unanswered, spoken(content)]

    def new_turn(self, actor: Actor | None, mid_step: bool) -> None:
        # Calls left open by a crash are still judged by the ruling under which they were made.
        self.ruling, self.recent = self.ruling if mid_step else self.inherited_ruling, []
        self.signed_in(actor)

    def delegated(self, event: ev.Delegated) -> None:
        self.root, self.inherited_ruling = event.root, event.ruling
        self.customer, self.verified_by = event.customer, event.verified_by
        self.succeeded = list(dict.fromkeys([*self.succeeded, *event.succeeded]))

    def signed_in(self, actor: Actor | None) -> None:
        self.actor = actor
        if actor and actor.customer is not None:
            self.customer, self.verified_by = str(actor.customer), f"sign-in as {actor.id}"

    def tool_finished(self, event: ev.ToolFinished, checksum: int) -> None:
        self.attempts += event.name not in BOOKKEEPING and event.name != "check_policy"
        self.recent = [*self.recent[-23:], checksum]
        if event.error and event.error not in self.failures:
            self.failures.append(event.error)
        if event.succeeded and event.name not in self.succeeded:
            self.succeeded.append(event.name)

    def identified(self, event: ev.Identified) -> None:
        self.identity_field = event.field
        self.ambiguous_lookups = 0 if event.customer is not None else self.ambiguous_lookups + 1
        if event.customer is not None and self.customer is None:
            self.customer, self.verified_by = event.customer, event.how

    def found(self, clauses: list[Clause], step: int) -> None:
        for clause in clauses:
            self.clauses.pop(clause.id, None)
            self.clauses[clause.id] = clause
        self.clauses = dict(list(self.clauses.items())[-_MOST_CLAUSES:])
        # Of rulings fetched together, a gap outweighs cover for another request, and cover outweighs a ban.
        together = [*clauses, *([self.ruling] if self.ruling and self.ruling_step == step else [])]
        self.ruling = min(together, key=lambda clause: ("silent", "covers", "forbids").index(clause.ruling))
        self.ruling_step = step

    def opened(self, item: Item) -> None:
        self.pending[item.id] = item
        if item.handoff:
            self.asked = None

    def decided(self, event: ev.Decided) -> Item:
        item = self.pending.pop(event.item_id)
        if item.handoff and item.handoff.form == "hand_off":  # after a halt or a notice, the case stands as it did
            self.ruling, self.attempts, self.failures, self.recent = None, 0, [], []
            self.unanswered, self.ambiguous_lookups = [], 0
        elif item.handoff:  # except that a person has now seen to the gap or the loop
            self.recent = []
            if item.handoff.form == "halt":  # any request for a person has been met
                self.unanswered = []
            if item.handoff.trigger == "policy_gap" and self.ruling and self.ruling.ruling == "silent":
                self.ruling = None
        self.news = True
        return item

    def repeats(self) -> int:
        """How often the newest calls have come round with the very same results."""
        most = 1
        for length in (1, 2, 3, 4):
            cycle, times = self.recent[-length:], 1
            while self.recent[-length * (times + 1) :] == cycle * (times + 1) and cycle:
                times += 1
            most = max(most, times)
        return most
