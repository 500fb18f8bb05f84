"""When each model may be called again. Kept in the store, so that every session and process backs off together."""

from typing import NamedTuple

from longwatch.journal.store import Store


class Cooldown(NamedTuple):
    wait_until: float = 0.0
    down_until: float = 0.0  # until then, go straight to the next model
    reason: str = ""


def read_cooldowns(store: Store, endpoint: str) -> dict[str, Cooldown]:
    rows = store.db.run("SELECT model, wait_until, down_until, reason FROM cooldowns WHERE endpoint = ?", (endpoint,))
    return {model: Cooldown(*rest) for model, *rest in rows}


def extend_cooldown(store: Store, endpoint: str, model: str, new: Cooldown) -> None:
    with store.db.transaction(lock="cooldowns"):
        old = read_cooldowns(store, endpoint).get(model, Cooldown())
        longer = max(old, new)
        store.db.run(
            "INSERT INTO cooldowns VALUES (?, ?, ?, ?, ?) ON CONFLICT (endpoint, model) DO UPDATE SET "
            "wait_until = excluded.wait_until, down_until = excluded.down_until, reason = excluded.reason",
            (endpoint, model, longer.wait_until, max(old.down_until, new.down_until), longer.reason),
        )
