"""Escalation guidance for a system prompt."""

from collections.abc import Sequence

from longwatch.journal.events import Item
from longwatch.text import inert, shorten

_CRITERIA = """\
# When to bring in a person
Call escalate_to_human in exactly three cases:
1. The customer asks for a person. Do it at once, without investigating or offering to help first.
2. The policy is silent on the request. An amount within your limits does not fill that gap.
3. You have really tried and cannot get further: retries are used up, you are going in circles, access is denied, \
no tool can do it, or the records contradict each other.

Otherwise, solve what the policy covers. Decline what it forbids, and cite the clause. If several customers match, \
or the request is unclear, ask.

# Two mistakes to avoid
- Escalating on mood. Anger says nothing about difficulty: acknowledge it, then solve the problem. Let it change \
your wording and the urgency that you give, nothing else.
- Escalating, or going ahead, on how sure you feel. Go by the policy and by what the tools returned. A long \
conversation is no reason either."""

_EXAMPLES = [
    ("This is outrageous, you billed me twice!", "Policy covers duplicate charges. Apologise, check, and refund."),
    ("Could you match another shop's price?", "If policy speaks only of our own prices, it is silent. Escalate."),
    ("Get me a human.", "Escalate now. Run no other tool first."),
    ("I'd like to return this after 90 days.", "If policy allows 30, it forbids this. Decline and cite the clause."),
    ("It's under my name, and three accounts have that name.", "Ask for an e-mail address or an order number."),
]


def escalation_prompt(
    instructions: str = "", *, examples: Sequence[tuple[str, str]] = (), precedents: Sequence[Item] = ()
) -> str:
    """Your instructions, the criteria, and last the worked examples: ours, yours, then people's precedents."""
    cases = [*_EXAMPLES, *examples]
    lines = [f"Customer: {said}\nRight move: {move}" for said, move in cases]
    # Only what staff wrote: the rest of a packet holds a customer's words, which have no place in a system prompt.
    lines += [
        f"Precedent set by staff: {inert(shorten(' '.join(item.resolution.split()), 500))}"
        for item in precedents
        if item.resolution
    ]
    return "\n\n".join(filter(None, [instructions.strip(), _CRITERIA, "# Worked examples", *lines]))
