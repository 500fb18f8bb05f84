"""The backend: records that are only read, and a log of what has been done to them."""

import json
import os
from decimal import Decimal
from pathlib import Path
from typing import Any

import longwatch as lw

Record = dict[str, Any]

DEFAULT_DATA = Path(__file__).with_name("data")
GATEWAY_TOKEN = "fernhill-gateway-example-token"


def read_actions(folder: Path) -> list[Record]:
    path = folder / "actions.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def payments(order: Record) -> list[Decimal]:
    """Money in is positive, and money back is negative."""
    history = order["payment_history"]
    return [Decimal(str(row["amount"])) * (1 if row["transaction_type"] == "payment" else -1) for row in history]


class Shop:
    def __init__(self, data: Path, folder: Path) -> None:
        self.users = _load(data / "users.json", {"name", "email", "address", "orders"})
        self.orders = _load(data / "orders.json", {"order_id", "user_id", "status", "items", "payment_history"})
        self._folder = folder

    def order(self, order_id: str) -> Record:
        if order_id not in self.orders:
            raise lw.ToolError(f"There is no order {order_id}. An order's id starts with #.", "not_found")
        order = dict(self.orders[order_id])
        for action in read_actions(self._folder):
            if order_id in action.get("order_ids", ()):
                order["status"] = "cancelled"
            elif action.get("order_id") == order_id:
                refund = {"transaction_type": "refund", "amount": action["amount"]}
                order["payment_history"] = [*order["payment_history"], refund]
        return order

    def is_closed(self, user_id: str) -> bool:
        return any(action.get("closed") == user_id for action in read_actions(self._folder))

    def act(self, key: str, action: str, **details: Any) -> Record:
        """Acts whenever it is asked, even under a key that it has seen: not repeating is the agent's job."""
        done = {"action": action, **details}
        with (self._folder / "actions.jsonl").open("a") as log:
            log.write(json.dumps({"key": key, **done}) + "\n")
            log.flush()
            os.fsync(log.fileno())
        return done

    def find_action(self, key: str) -> Record | None:
        return next((action for action in read_actions(self._folder) if action.pop("key") == key), None)


def _load(path: Path, fields: set[str]) -> dict[str, Record]:
    try:
        records = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise lw.InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(records, dict) or not all(isinstance(r, dict) and fields <= r.keys() for r in records.values()):
        raise lw.InputError(f"{path} must map each id to a record with {', '.join(sorted(fields))}.")
    return records
