"""Whether a call may run. These functions take values and return values; `actions/` reads and records them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from longwatch.context.oversight import Oversight
from longwatch.context.trim import CUT_TAG
from longwatch.journal.events import Actor
from longwatch.journal.ledger import Effect
from longwatch.text import leaves
from longwatch.tools.errors import Category
from longwatch.tools.identity import customers_in
from longwatch.tools.limits import Limit
from longwatch.tools.secrets import PLACEHOLDER
from longwatch.tools.tool import Tool

_NOT_REAL_TEXT = re.compile(f"{re.escape(CUT_TAG)}|{PLACEHOLDER}")
MARKER_REFUSED = "The arguments hold a marker for text that was cut or redacted. It must not be written as data."


@dataclass(frozen=True)
class Ask:
    """Return this from a `before` hook to hold the call for a person's approval."""

    reason: str


@dataclass(frozen=True)
class Verdict:
    kind: Literal["denied", "held", "repeat", "handoff", "wait"]
    reasons: dict[str, str]  # by gate
    category: Category = "permission"
    result: str | None = None

    @property
    def reason(self) -> str:
        return " ".join(self.reasons.values())


def denied(gate: str, reason: str, category: Category = "permission") -> Verdict:
    return Verdict("denied", {gate: reason}, category)


def has_marker(arguments: dict[str, Any]) -> bool:
    return any(map(_NOT_REAL_TEXT.search, leaves(arguments)))


def permission(
    tool: Tool,
    arguments: dict[str, Any],
    seen: Oversight,
    actor: Actor | None,
    customer_field: str | None,
    approved: bool,
) -> Verdict | None:
    """The gates that need only the session. No approval waives them, but for the policy's."""
    if not tool.read_only and has_marker(arguments):
        return denied("marker", MARKER_REFUSED, "validation")
    if tool.scopes and (missing := [scope for scope in tool.scopes if not actor or scope not in actor.scopes]):
        return denied("scope", f"The signed-in user lacks the scope {', '.join(missing)}.")
    for needed in tool.requires:
        if needed != "identity" and needed not in seen.succeeded:
            return denied("prerequisite", f"Call {needed} successfully first.", "business")
    named = customers_in(arguments, customer_field) if customer_field and not tool.identity else set()
    if seen.customer is None and (named or tool.owner or "identity" in tool.requires):
        return not_identified()
    if named - {seen.customer} or (actor and actor.customer not in (None, seen.customer)):
        return other_customer()
    if not (tool.read_only or approved) and seen.ruling and seen.ruling.ruling != "covers":
        if seen.ruling.ruling == "forbids":
            return denied("policy", f"Policy forbids this. Clause {seen.ruling.id}: {seen.ruling.text}", "business")
        return denied("policy", f"Policy is silent on this ({seen.ruling.id}), so a person must decide it.", "business")
    return None


def not_identified() -> Verdict:
    return denied("identity", "The customer has not been identified. Identify them first.", "business")


def other_customer() -> Verdict:
    return denied("identity", "This concerns another customer than the one identified in this conversation.")


@dataclass(frozen=True)
class Charge:
    limit: Limit
    amount: Decimal
    bucket: str | None  # None when the limit has no total


@dataclass
class Standing:
    """What the ledger and the session say about an action."""

    arguments: str
    earlier: Sequence[Effect] = ()
    running: bool = False  # an earlier one is under way, and within its deadline
    unsettled: bool = False  # the model has not yet heard how an earlier one ended
    totals_after: dict[str, Decimal] = field(default_factory=dict)


def judge(
    tool: Tool, keyed: bool, standing: Standing, charges: Sequence[Charge], asks: dict[str, str], waived: Sequence[str]
) -> Verdict | None:
    """The gates that are checked in the transaction that records the intent."""
    if keyed and any(effect.arguments != standing.arguments for effect in standing.earlier):
        reason = f"{tool.name} was already called for this {', '.join(tool.key)}, with other arguments."
        return denied("key", reason, "business")
    finished = next((effect for effect in standing.earlier if effect.state == "done"), None)
    if finished and (keyed or standing.unsettled or "repeat" in waived):
        return Verdict("repeat", {"key": "This was already done, so it was not run again."}, result=finished.result)
    if standing.running:
        return Verdict("wait", {})

    held = dict(asks)
    if doubtful := sum(effect.state != "done" for effect in standing.earlier):
        held["repeat"] = "An earlier attempt at this action may already have taken effect."
        if doubtful > 1:  # an approval covers only the attempts that had been made when it was asked for
            held[f"repeat after {doubtful}"] = f"There are {doubtful} such attempts."
    if tool.irreversible:
        held["irreversible"] = f"{tool.name} cannot be undone."
    handoff = False
    for charge in charges:
        total_after = standing.totals_after.get(charge.bucket or "", charge.amount)
        if breaches := charge.limit.breaches(charge.amount, total_after):
            if charge.limit.over == "deny":
                return denied("limit", " ".join(breaches.values()))
            held |= breaches
            handoff = handoff or charge.limit.over == "handoff"
    if held.keys() <= set(waived):
        return None
    return Verdict("handoff" if handoff and not waived else "held", held)
