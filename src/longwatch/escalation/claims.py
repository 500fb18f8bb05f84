"""The `escalate_to_human` tool. What the model claims in it is checked against the journal before it is believed."""

from typing import Any, get_args

from longwatch.context.state import State
from longwatch.escalation.decision import Decision, Obstacle, Situation, decide
from longwatch.journal.events import Block, Clause, Trigger, Urgency
from longwatch.tools.errors import ToolError

NAME = "escalate_to_human"
_FIELDS: dict[str, Block] = {
    "trigger": {"type": "string", "enum": list(get_args(Trigger))},
    "evidence": {
        "type": "string",
        "description": "explicit_request: the customer's exact words. policy_gap: the silent clause's id. "
        f"no_progress: one of {', '.join(get_args(Obstacle))}.",
    },
    "root_cause": {"type": "string"},
    "summary": {"type": "string", "description": "Two sentences, for someone who cannot see this conversation."},
    "recommended_action": {"type": "string"},
    "urgency": {"type": "string", "enum": list(get_args(Urgency))},
    "tell_customer": {"type": "string", "description": "One sentence in their language. Promise no result."},
}
_MOST_AMBIGUOUS_LOOKUPS = 3  # after that, asking again is no longer progress


def definition(strict: bool) -> Block:
    return {
        "name": NAME,
        "description": "Hand the conversation to a person when the customer asks for one, policy is silent, or you "
        "tried and cannot progress. Not for anger, your own doubt, or what policy forbids.",
        "input_schema": {
            "type": "object",
            "properties": _FIELDS,
            "required": list(_FIELDS),
            "additionalProperties": False,
        },
        **({"strict": True} if strict else {}),
    }


def is_ambiguous(state: State) -> bool:
    return 0 < state.oversight.ambiguous_lookups < _MOST_AMBIGUOUS_LOOKUPS


def check_claim(state: State, claim: dict[str, Any], customer_words: str, has_policy: bool) -> Decision:
    """Returns the decision to escalate, or raises what the model should do instead."""
    seen, evidence = state.oversight, str(claim.get("evidence") or "").strip()
    match claim.get("trigger"):
        case "explicit_request":
            quote = _plain(evidence)
            if len(quote) < 2 or quote not in _plain(customer_words):
                raise ToolError("Not escalated: quote the customer's own words that ask for a person.", "validation")
            situation = Situation(asked_for_human=True)
        case "policy_gap":
            clause = seen.ruling or seen.clauses.get(evidence)
            if evidence in seen.clauses and seen.clauses[evidence].ruling != "silent" and not _silent(seen.ruling):
                clause = seen.clauses[evidence]
            if not clause and (has_policy or seen.clauses):
                raise ToolError("Not escalated: retrieve the policy for this request first.", "validation")
            # With the policy only in the prompt there is no record to check, and the packet says so.
            clause = clause or Clause("unchecked", f"The model finds the policy silent: {evidence}", "silent")
            situation = Situation(clause=clause, ambiguous=is_ambiguous(state))
        case "no_progress":
            obstacle = next((name for name in get_args(Obstacle) if name in evidence), None)
            if not obstacle:
                raise ToolError(f"Not escalated: evidence must be one of {get_args(Obstacle)}.", "validation")
            met = _has_met(state, obstacle)
            situation = Situation(clause=seen.ruling, ambiguous=is_ambiguous(state), obstacle=obstacle, attempted=met)
        case _:
            raise ToolError(f"Not escalated: trigger must be one of {get_args(Trigger)}.", "validation")
    decision = decide(situation)
    if decision.action != "escalate":
        raise ToolError(f"Not escalated. {_instead(decision, situation)}")
    return decision


def _silent(clause: Clause | None) -> bool:
    return clause is not None and clause.ruling == "silent"


def _has_met(state: State, obstacle: str) -> bool:
    seen = state.oversight
    return {
        "retries_exhausted": not {"transient", "internal", "outcome_unknown"}.isdisjoint(seen.failures),
        "repeating_loop": seen.attempts >= 2 and len(set(seen.recent)) < len(seen.recent),
        "access_denied": "permission" in seen.failures,
        "irreconcilable_records": seen.attempts >= 1,
        "missing_capability": True,  # there is no tool to have tried
    }[obstacle]


def _instead(decision: Decision, situation: Situation) -> str:
    clause = decision.clause
    if decision.action == "clarify":
        return "Several customers match. Ask for another identifier."
    if decision.action == "deny" and clause:
        return f"Policy forbids this. Decline it, citing clause {clause.id}: {clause.text}"
    if situation.obstacle or not clause:
        return "The record shows no such obstacle. Try to solve it first."
    return f"Clause {clause.id} covers this, so solve it: {clause.text}"


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
