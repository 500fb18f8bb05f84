"""The one rule for escalating.

`Situation` has no field for how upset the customer is, how sure the model feels or how many turns have passed.
None of them says whether the agent can solve the case, so none of them can be passed in.
"""

from dataclasses import dataclass
from typing import Literal

from longwatch.journal.events import Clause, Trigger

Obstacle = Literal[
    "retries_exhausted", "repeating_loop", "access_denied", "missing_capability", "irreconcilable_records"
]


@dataclass(frozen=True, kw_only=True)
class Situation:
    asked_for_human: bool = False
    clause: Clause | None = None
    """The policy that was retrieved for this request."""
    ambiguous: bool = False
    """It is not yet clear who the customer is or what they want."""
    obstacle: Obstacle | None = None
    attempted: bool = False
    """The agent has really tried, and met the obstacle."""


@dataclass(frozen=True)
class Decision:
    action: Literal["escalate", "resolve", "clarify", "deny"]
    trigger: Trigger | None = None
    clause: Clause | None = None


def decide(situation: Situation) -> Decision:
    clause = situation.clause
    if situation.asked_for_human:
        return Decision("escalate", "explicit_request")
    if clause and clause.ruling == "forbids":
        return Decision("deny", clause=clause)
    if situation.ambiguous:
        return Decision("clarify")
    if clause and clause.ruling == "silent":
        return Decision("escalate", "policy_gap", clause)
    if situation.obstacle and situation.attempted:
        return Decision("escalate", "no_progress", clause)
    return Decision("resolve", clause=clause)
