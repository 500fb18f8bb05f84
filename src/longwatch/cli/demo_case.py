"""The demo's shop and its conversation. Everything here is fictional, and the same on every run."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import longwatch as lw

SYSTEM = (
    "You are the support agent of Harbour Supply, a wholesaler for cafés. Check the records before you answer, "
    "quote amounts and dates exactly, and promise nothing that the records do not support."
)
WATCHED = ("$247.83", "#8891", "2024-03-03")
# Only the first tool result holds this, and it is not pinned: while it is in a request, so is that result.
SOURCE_MARK = "The card processor sent this charge twice"

_GOODS = ["espresso beans", "oat milk", "paper cups", "cup lids", "napkins", "cane syrup", "filter papers", "cocoa"]
_DEPOTS = ["Tacoma", "Boise", "Reno", "Salem", "Spokane", "Fresno"]
_SCANS = ["Arrived at the depot", "Sorted for the next leg", "Loaded on the truck", "Temperature checked"]


@lw.tool(read_only=True, pin=["order", "amount", "charged_on"])
def find_duplicate_charge() -> dict[str, Any]:
    """Find a charge that the customer paid twice."""
    return {"order": "#8891", "amount": "$247.83", "charged_on": "2024-03-03", "note": f"{SOURCE_MARK}."}


@lw.tool(read_only=True)
def get_invoice(number: int) -> dict[str, Any]:
    """Fetch an invoice with all its lines."""
    rng = random.Random(number)
    lines = [
        {
            "item": rng.choice(_GOODS),
            "cases": rng.randint(1, 12),
            "unit_price": rng.randint(400, 6000) / 100,
            "tax_class": rng.choice(["food", "supplies"]),
            "packed_at": rng.choice(_DEPOTS),
            "deliver_to": f"branch {rng.randint(1, 14)}",
            "status": rng.choice(["delivered", "delivered and signed for"]),
        }
        for _ in range(rng.randint(60, 90))
    ]
    return {"invoice": f"INV-{number}", "paid": True, "lines": lines}


@lw.tool(read_only=True)
def track_delivery(invoice: int) -> dict[str, Any]:
    """Fetch the carrier's scans for an invoice."""
    rng = random.Random(-invoice)
    scans = [
        {
            "hour": hour,
            "pallet": rng.randint(1, 14),
            "depot": rng.choice(_DEPOTS),
            "event": rng.choice(_SCANS),
            "temperature_c": rng.randint(20, 60) / 10,
            "seal": "intact",
        }
        for hour in range(rng.randint(60, 90))
    ]
    return {"invoice": f"INV-{invoice}", "delivered": True, "scans": scans}


TOOLS: list[Callable[..., object]] = [find_duplicate_charge, get_invoice, track_delivery]


@dataclass(frozen=True)
class Turn:
    customer: str
    # None for the last turn, whose answer is read out of the request.
    answer: str | None
    tool: str | None = None
    arguments: dict[str, int] = field(default_factory=dict)


def _audit(number: int) -> list[Turn]:
    return [
        Turn(f"Please check invoice {number} too.", "That one was charged once.", "get_invoice", {"number": number}),
        Turn("And did all of it arrive?", "Yes, every pallet was delivered.", "track_delivery", {"invoice": number}),
    ]


TURNS = [
    Turn("I think you charged my cafés twice.", "We did, and I have noted the charge.", "find_duplicate_charge"),
    *(turn for number in range(5101, 5130) for turn in _audit(number)),
    Turn("Remind me, which charge was the double one?", None),
]
