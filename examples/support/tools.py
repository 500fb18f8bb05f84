"""What the model may do, and the gates on each tool."""

from decimal import Decimal
from typing import Any

import longwatch as lw

from .shop import GATEWAY_TOKEN, Record, Shop, payments


def make_tools(shop: Shop) -> list[object]:
    def owner(arguments: dict[str, Any], call: lw.Call) -> str | None:
        order_ids = arguments["order_ids"] if "order_ids" in arguments else [arguments["order_id"]]
        owners = {shop.order(order_id)["user_id"] for order_id in order_ids}
        return str(owners.pop()) if len(owners) == 1 else None

    def find_action(arguments: dict[str, Any], call: lw.Call) -> Record | None:
        return shop.find_action(call.key)

    @lw.tool(read_only=True, identity=lw.Identity("user_id", hints=["email", "zip"]))
    def find_customer(email: str = "", name: str = "", zip_code: str = "") -> list[Record]:
        """Identify the customer by e-mail address, or by full name and zip code."""
        if not (email.strip() or name.strip()):
            raise lw.ToolError("Give an e-mail address or a full name.", "validation")
        wanted = {"email": email.strip(), "name": name.strip(), "zip": zip_code.strip()}
        found = []
        for user_id, user in shop.users.items():
            record = {
                "user_id": user_id,
                "name": "{first_name} {last_name}".format_map(user["name"]),
                "email": user["email"],
                "zip": user["address"]["zip"],
                "orders": user["orders"],
            }
            matches = all(record[field].casefold() == value.casefold() for field, value in wanted.items() if value)
            if matches and not shop.is_closed(user_id):
                found.append(record)
        if len(found) == 1 and not (wanted["email"] or wanted["zip"]):
            raise lw.ToolError("A name alone proves nothing. Ask for the zip code or e-mail address.", "validation")
        return found

    @lw.tool(read_only=True, owner=owner, keep=["order_id", "status", "items", "payment_history"], pin=["order_id"])
    def get_order(order_id: str) -> Record:
        """Look up one of the customer's orders."""
        return shop.order(order_id)

    @lw.tool(read_only=True, owner=owner)
    def get_receipt(order_id: str) -> Record:
        """Fetch the payment gateway's receipt for an order."""
        # Gateways do echo credentials. The agent registers this one, so it reaches neither journal nor model.
        paid = sum(payments(shop.order(order_id)))
        return {"order_id": order_id, "paid": str(paid), "fetched_with": GATEWAY_TOKEN}

    @lw.tool(
        key=["order_id"],
        limit=[
            lw.Limit("amount", total=500, currency="USD"),
            lw.Limit("amount", total=1_000, per="customer", period="month", currency="USD"),
        ],
        owner=owner,
        requires=["check_policy", "get_order"],
        reconcile=find_action,
    )
    def refund(order_id: str, amount: float, call: lw.Call) -> Record:
        """Refund all or part of an order to its payment method. An order is refunded once."""
        order, exact = shop.order(order_id), Decimal(str(amount))
        if order["status"] == "cancelled":
            raise lw.ToolError("A cancelled order has already been paid back.")
        if not 0 < exact <= (paid := sum(payments(order))) or exact != round(exact, 2):
            raise lw.ToolError(f"The amount must be in whole cents, above 0 and at most {paid}.", "validation")
        return shop.act(call.key, "refund", order_id=order_id, amount=amount)

    @lw.tool(limit=lw.Limit.count("order_ids", total=2), owner=owner, requires=["check_policy"], reconcile=find_action)
    def cancel_orders(order_ids: list[str], call: lw.Call) -> Record:
        """Cancel pending orders."""
        if late := [order_id for order_id in order_ids if shop.order(order_id)["status"] != "pending"]:
            raise lw.ToolError(f"Nothing was cancelled, because these are not pending: {', '.join(late)}.")
        return shop.act(call.key, "cancel", order_ids=order_ids)

    @lw.tool(irreversible=True, key=["user_id"], requires=["identity", "check_policy"], reconcile=find_action)
    def close_account(user_id: str, call: lw.Call) -> Record:
        """Close the customer's account for good."""
        return shop.act(call.key, "close_account", closed=user_id)

    return [find_customer, get_order, get_receipt, refund, cancel_orders, close_account]
