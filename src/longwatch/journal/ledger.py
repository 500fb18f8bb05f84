"""Effects and the totals that they count towards, across sessions and processes.

Every function here must be called inside the transaction that records the event it belongs to.
"""

import decimal
import hashlib
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal, NamedTuple

import msgspec

from longwatch.journal.store import Store

EXACT = decimal.Context(prec=200, traps=[decimal.Inexact, decimal.InvalidOperation])


class Effect(NamedTuple):
    match: str  # equal for calls that count as the same action
    id: str
    session: str
    arguments: str
    call_key: str
    state: Literal["started", "done", "unknown"] = "started"
    runner: str | None = None
    reserved: str = "{}"
    result: str | None = None


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]


def lock(store: Store, match: str, buckets: Iterable[str] = ()) -> None:
    """Before reading what a decision rests on, so that no other process decides on the same."""
    for name in (match, *sorted(buckets)):
        store.db.lock(f"ledger {name}")


def matching(store: Store, match: str) -> list[Effect]:
    sql = f"SELECT {', '.join(Effect._fields)} FROM effects WHERE match = ?"
    return list(map(Effect._make, store.db.run(sql, (match,))))


def find(store: Store, match: str, effect_id: str) -> Effect | None:
    return next((effect for effect in matching(store, match) if effect.id == effect_id), None)


def total(store: Store, bucket: str) -> Decimal:
    rows = store.db.run("SELECT amount FROM totals WHERE bucket = ?", (bucket,))
    return Decimal(rows[0][0] if rows else 0)


def _set_total(store: Store, bucket: str, amount: Decimal) -> None:
    sql = "INSERT INTO totals VALUES (?, ?) ON CONFLICT (bucket) DO UPDATE SET amount = excluded.amount"
    store.db.run(sql, (bucket, str(amount)))


def begin(store: Store, effect: Effect, new_totals: dict[str, Decimal], amounts: dict[str, Decimal]) -> None:
    """Record the intent, and reserve its amounts until it is known to have done nothing."""
    row = effect._replace(runner=store.presence.name, reserved=msgspec.json.encode(amounts).decode())
    store.db.run(f"INSERT INTO effects ({', '.join(Effect._fields)}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    for bucket, amount in new_totals.items():
        _set_total(store, bucket, amount)


def done(store: Store, match: str, effect_id: str, result: str | None) -> None:
    # A row that has lost its session has been erased, and must not gain content again.
    sql = "UPDATE effects SET state = 'done', runner = NULL, result = CASE session WHEN '' THEN NULL ELSE ? END"
    store.db.run(f"{sql} WHERE match = ? AND id = ?", (result, match, effect_id))


def forget(store: Store, match: str, effect_id: str) -> None:
    """Drop a finished effect that no key protects. Its amounts stay counted."""
    store.db.run("DELETE FROM effects WHERE match = ? AND id = ?", (match, effect_id))


def free(store: Store, match: str, effect_id: str) -> None:
    """The effect is known not to have happened: release its key and its amounts."""
    lock(store, match)
    if effect := find(store, match, effect_id):
        reserved = msgspec.json.decode(effect.reserved, type=dict[str, Decimal])
        lock(store, match, reserved)
        for bucket, amount in reserved.items():
            _set_total(store, bucket, EXACT.subtract(total(store, bucket), amount))
        forget(store, match, effect_id)


def mark_unknown(store: Store, match: str, effect_id: str) -> None:
    sql = "UPDATE effects SET state = 'unknown' WHERE match = ? AND id = ? AND state = 'started'"
    store.db.run(sql, (match, effect_id))


def set_running(store: Store, match: str, effect_id: str, running: bool) -> None:
    sql = "UPDATE effects SET runner = ? WHERE match = ? AND id = ?"
    store.db.run(sql, (store.presence.name if running else None, match, effect_id))


def is_running(store: Store, effect: Effect) -> bool:
    """False only when it is certain that the attempt can do nothing more."""
    return effect.runner is not None and store.presence.is_alive(effect.runner)
