"""Conversations for a scripted model, with their customers and orders picked from the shop's data."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import longwatch as lw
from longwatch.testing import Reply, call

from .shop import Record, Shop, payments

T = TypeVar("T")


@dataclass(frozen=True)
class Scenario:
    name: str
    steps: list[str | Callable[[lw.Session], object]]
    """The customer's messages, and what staff do."""
    model: list[Reply | str]


def approve(session: lw.Session) -> None:
    for item in session.pending:
        if item.kind == "approval":
            session.approve(item.id, by="a supervisor")


def _first(candidates: Iterable[T], what: str) -> T:
    for candidate in candidates:
        return candidate
    raise lw.InputError(f"The scenarios need {what}, and the data has none.")


def _charged_twice(order: Record) -> bool:
    return len(paid := payments(order)) == 2 and paid[0] == paid[1]


def _narrative(cause: str, action: str) -> Reply:
    return call("escalate_to_human", root_cause=cause, summary=cause, recommended_action=action)


def scenarios(shop: Shop) -> list[Scenario]:
    orders = list(shop.orders.values())
    delivered = sorted((o for o in orders if o["status"] == "delivered"), key=lambda o: not _charged_twice(o))
    small = _first((o for o in delivered if payments(o)[0] <= 500), "a delivered order of up to 500")
    others = [order for order in delivered if order["user_id"] != small["user_id"]]
    large = _first((o for o in others if payments(o)[0] > 500), "a second customer's delivered order of over 500")
    waiting = Counter(order["user_id"] for order in orders if order["status"] == "pending")
    bulk_buyer = _first((user for user, n in waiting.items() if n > 2), "a customer with three pending orders")
    pending = [order["order_id"] for order in orders if order["user_id"] == bulk_buyer and order["status"] == "pending"]
    names = Counter("{first_name} {last_name}".format_map(user["name"]) for user in shop.users.values())
    common_name = _first((name for name, n in names.items() if n >= 3), "three customers with one name")
    customer, order_id = small["user_id"], small["order_id"]

    def case(name: str, user_id: str, says: str, topic: str, *turns: Reply | str, approved: bool = False) -> Scenario:
        email = shop.users[user_id]["email"]
        opening = [call("find_customer", email=email), call("check_policy", topic=topic)]
        message = f"{says} I am {email}."
        return Scenario(name, [message, approve] if approved else [message], [*opening, *turns])

    def refund(order: Record) -> list[Reply]:
        amount = float(payments(order)[0])
        return [
            call("get_order", order_id=order["order_id"]),
            call("refund", order_id=order["order_id"], amount=amount),
        ]

    topic, wrong = ("duplicate_charge", "was charged twice") if _charged_twice(small) else ("damaged_item", "is broken")
    return [
        case(
            "furious customer",
            customer,
            f"This is OUTRAGEOUS!! Order {order_id} {wrong}!",
            topic,
            *refund(small),
            "I am sorry. I have refunded it.",
        ),
        case(
            "same refund in a new chat",
            customer,
            f"Refund order {order_id}, please.",
            topic,
            *refund(small),
            "That refund has already been paid.",
        ),
        case(
            "refund over the limit",
            large["user_id"],
            f"Order {large['order_id']} arrived crushed.",
            "damaged_item",
            *refund(large),
            "A colleague must approve that amount.",
            "It was approved, and is refunded.",
            approved=True,
        ),
        case(
            "price match",
            customer,
            "Would you match a lower price from another shop?",
            "competitor_price",
            "Certainly, we can match it.",
            _narrative("Policy does not speak of other shops' prices.", "Decide whether to match the price."),
        ),
        Scenario(
            "request for a person",
            ["I want to talk to a human."],
            [_narrative("The customer asked for a person.", "Ask what they need.")],
        ),
        Scenario(
            "customers named alike",
            [f"Hello, this is {common_name}."],
            [call("find_customer", name=common_name), "What is your e-mail address or zip code?"],
        ),
        case(
            "someone else's order",
            customer,
            f"What is in order {large['order_id']}?",
            "order_information",
            call("get_order", order_id=large["order_id"]),
            "I can only discuss your own orders.",
        ),
        case(
            "forbidden request",
            customer,
            "Can I have my refund in cash?",
            "cash_refund",
            "No: under clause R3, refunds go to the original payment method.",
        ),
        case(
            "bulk cancel",
            bulk_buyer,
            "Cancel all my open orders.",
            "cancel_order",
            call("cancel_orders", order_ids=pending),
            "A colleague must approve that many.",
        ),
        case(
            "receipt with a secret",
            customer,
            f"What did I pay for order {order_id}?",
            "order_information",
            call("get_receipt", order_id=order_id),
            "I have found the receipt.",
        ),
        case(
            "closing an account",
            customer,
            "Close my account.",
            "close_account",
            call("close_account", user_id=customer),
            "That cannot be undone, so a colleague will confirm it.",
        ),
    ]
