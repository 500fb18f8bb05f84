"""What waits for people, and their decisions.

A decision needs no agent and no lease. It claims the item's row, settles the ledger and leaves mail for the
session in one transaction, so an item is decided once however many people try.
"""

import contextlib
import os
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec

from longwatch.clock import Clock, SystemClock
from longwatch.errors import DecisionError, StoreDamaged
from longwatch.journal import ledger
from longwatch.journal.events import Decided, Item, Opened, PersonSaid
from longwatch.journal.store import Store
from longwatch.text import clean, map_strings, timestamp, to_json

_KIND_OF = {
    **dict.fromkeys(("approved", "denied", "expired"), "approval"),
    **dict.fromkeys(("done", "not_done"), "unknown_effect"),
    "handed_back": "handoff",
    "dismissed": "alert",
}
_ACTIONS = {"approval": "approve or deny", "unknown_effect": "settle", "handoff": "hand back", "alert": "dismiss"}
MAX_NOTE_CHARS = 20_000


def checked_name(by: str) -> str:
    if not isinstance(by, str) or not by.strip() or len(by) > 200 or not by.isprintable():
        raise DecisionError("A decision must say who made it, in up to 200 printable characters.")
    return clean(by)


def _json(value: Any) -> str:
    """JSON has no NaN or infinity, and the encoder's null for one would read as "no value"."""
    value = map_strings(value, clean)
    parts = [msgspec.to_builtins(value, builtin_types=[Decimal])]
    while parts:
        if isinstance(part := parts.pop(), dict | list | tuple):
            parts.extend(part.values() if isinstance(part, dict) else part)
        elif isinstance(part, float | Decimal) and not Decimal(part).is_finite():
            raise ValueError(f"{part} is not a finite number")
    return to_json(value)


class Inbox:
    def __init__(self, store: Store | str | os.PathLike[str] | None = None, clock: Clock | None = None) -> None:
        self.store = store if isinstance(store, Store) else Store(store, create=False)
        self._clock = clock or SystemClock()

    def items(
        self,
        *,
        session_id: str | None = None,
        queue: str | None = None,
        kind: str | None = None,
        closed: bool = False,
        limit: int = 1_000,
        offset: int = 0,
    ) -> list[Item]:
        """Open items by urgency and deadline, or with `closed`, decided ones from the newest."""
        self.expire()
        filters = {
            "session IN (SELECT CAST(? AS TEXT) UNION ALL SELECT id FROM sessions WHERE root = ?)": session_id,
            "queue = ?": queue,
            "kind = ?": kind,
        }
        where = ["state <> 'open'" if closed else "state = 'open'", *(sql for sql, value in filters.items() if value)]
        order = "decided_at DESC" if closed else "rank, deadline IS NULL, deadline, created_at"
        values = [clean(value) for sql, value in filters.items() if value for _ in range(sql.count("?"))]
        return self._read(f"{' AND '.join(where)} ORDER BY {order}, id LIMIT ? OFFSET ?", [*values, limit, offset])

    def counts(self) -> dict[str, int]:
        """How many items of each kind are open."""
        self.expire()
        return dict(self.store.db.run("SELECT kind, COUNT(*) FROM inbox WHERE state = 'open' GROUP BY kind"))

    def precedents(self, limit: int = 100) -> list[Item]:
        """Handoffs whose resolution a person marked as one to follow, from the newest."""
        return self._read("state = 'handed_back' AND precedent = 1 ORDER BY decided_at DESC LIMIT ?", [limit])

    def get(self, item_id: str) -> Item:
        if not (found := self._read("id = ?", [clean(item_id)])):
            raise DecisionError(f"The inbox has no item {item_id!r}.")
        return found[0]

    def item_of_effect(self, session_id: str, match: str, effect_id: str) -> str | None:
        """The id of the open item that asks what became of an effect."""
        items = self._read("session = ? AND kind = 'unknown_effect' AND state = 'open'", [session_id])
        return next((item.id for item in items if (item.match, item.effect_id) == (match, effect_id)), None)

    def _read(self, where: str, values: Sequence[Any]) -> list[Item]:
        names = ("state", "claimed_by", "decided_by", "decided_at", "resolution")
        sql = f"SELECT id, session, seq, precedent, {', '.join(names)} FROM inbox WHERE {where}"
        items = []
        for id, session, seq, precedent, *decision in self.store.db.run(sql, values):
            try:
                opened = self.store.record(session, seq).event
            except StoreDamaged:
                if self.store.db.run("SELECT 1 FROM inbox WHERE id = ?", (id,)):
                    raise
                continue  # erased meanwhile
            if isinstance(opened, Opened):
                changes = dict(zip(names, decision, strict=True))
                items.append(msgspec.structs.replace(opened.item, precedent=bool(precedent), **changes))
        return items

    def claim(self, item_id: str, *, by: str) -> Item:
        """Keep others from deciding an item, or replying to its customer, until it is released."""
        with self.store.db.transaction():
            item = self._open(item_id, None, by)
            self.store.db.run("UPDATE inbox SET claimed_by = ? WHERE id = ?", (clean(by), item.id))
            return self.get(item.id)

    def release(self, item_id: str, *, by: str, force: bool = False) -> Item:
        """`force` releases the claim of someone else, who has gone home, say."""
        with self.store.db.transaction():
            item = self._open(item_id, None, by, despite_claim=force)
            self.store.db.run("UPDATE inbox SET claimed_by = NULL WHERE id = ?", (item.id,))
            return self.get(item.id)

    def dismiss(self, item_id: str, *, by: str, note: str = "") -> Item:
        return self.decide(Decided(item_id, "dismissed", by, note))

    def approve(self, item_id: str, *, by: str, arguments: dict[str, Any] | None = None, note: str = "") -> Item:
        """The call runs at the session's next `resume` or `send`. `arguments` changes the ones that it names."""
        edited = None
        if arguments is not None:
            try:
                changes = msgspec.json.decode(_json(arguments), type=dict[str, Any])
            except (TypeError, ValueError) as error:
                raise DecisionError(f"Edited arguments must be a JSON object: {error}.") from error
            edited = (self.get(item_id).arguments or {}) | changes
        return self.decide(Decided(item_id, "approved", by, note, arguments=edited))

    def deny(self, item_id: str, *, by: str, note: str = "") -> Item:
        return self.decide(Decided(item_id, "denied", by, note))

    def settle(self, item_id: str, *, happened: bool, by: str, result: Any = None, note: str = "") -> Item:
        """Say what became of an action whose outcome was unknown."""
        if not isinstance(happened, bool):  # None, for "I don't know", would free the key
            raise DecisionError(f"happened is True or False, not {happened!r:.40}.")
        try:
            text = None if result is None else clean(result) if isinstance(result, str) else _json(result)
        except (TypeError, ValueError) as error:
            raise DecisionError(f"The result must be text or JSON data: {error}.") from error
        return self.decide(Decided(item_id, "done" if happened else "not_done", by, note, result=text))

    def hand_back(self, item_id: str, *, by: str, resolution: str = "", precedent: bool = False) -> Item:
        if precedent and not resolution.strip():
            raise DecisionError("A precedent needs a resolution.")
        return self.decide(Decided(item_id, "handed_back", by, resolution, precedent=precedent))

    def reply(self, item_id: str, text: str, *, by: str) -> None:
        """Record what the person wrote to the customer, for the agent to see when it is handed back."""
        if not text.strip():
            raise DecisionError("The reply is empty.")
        with self.store.db.transaction():
            item = self._open(item_id, "handoff", by, text)
            self.store.post(item.session_id, PersonSaid(item.id, clean(by), clean(text)), self._clock.now())
            self.get(item.id)  # raises if its session was erased meanwhile, which the mail must not bring back

    def expire(self) -> None:
        """Deny the approvals whose time has run out."""
        sql = "SELECT id FROM inbox WHERE state = 'open' AND kind = 'approval' AND deadline <= ?"
        for (item_id,) in self.store.db.run(sql, (self._clock.now(),)):
            with contextlib.suppress(DecisionError):  # someone else got there first
                self.decide(Decided(item_id, "expired", "the deadline"), despite_claim=True)

    def decide(self, decision: Decided, despite_claim: bool = False) -> Item:
        store, now = self.store, self._clock.now()
        with store.db.transaction():
            item = self._open(decision.item_id, _KIND_OF[decision.verdict], decision.by, decision.note, despite_claim)
            decision.by, decision.note = clean(decision.by), clean(decision.note)
            if decision.verdict == "approved" and item.deadline is not None and item.deadline <= now:
                raise DecisionError(f"Item {item.id} expired at {timestamp(item.deadline)}, which denies it.")
            if item.match and item.effect_id and decision.verdict == "done":
                ledger.done(store, item.match, item.effect_id, decision.result)
            elif item.match and item.effect_id and decision.verdict == "not_done":
                effect = ledger.find(store, item.match, item.effect_id)
                if effect and effect.state == "done":
                    raise DecisionError(f"{item.tool} has since finished, so it did take effect.")
                if effect and ledger.is_running(store, effect):
                    advice = "Wait for it, or stop its process."
                    if store.db.lost_locks_at():
                        advice += " A process from before the database's restart counts as running for 10 minutes."
                    raise DecisionError(f"{item.tool} is still running, so it may yet take effect. {advice}")
                ledger.free(store, item.match, item.effect_id)
            store.post(item.session_id, decision, now)
            store.db.run(
                "UPDATE inbox SET state = ?, decided_by = ?, decided_at = ?, resolution = ?, precedent = ? "
                "WHERE id = ?",
                (decision.verdict, decision.by, now, decision.note or None, int(decision.precedent), item.id),
            )
            return self.get(item.id)

    def _open(self, item_id: str, kind: str | None, by: str, text: str = "", despite_claim: bool = False) -> Item:
        by = checked_name(by)
        if len(text) > MAX_NOTE_CHARS:
            raise DecisionError(f"The text has {len(text):,} characters; the most is {MAX_NOTE_CHARS:,}.")
        ledger.lock(self.store, self.get(item_id).match or item_id)
        item = self.get(item_id)
        if kind and item.kind != kind:
            raise DecisionError(f"Item {item.id} is of the kind {item.kind!r}: {_ACTIONS[item.kind]} it instead.")
        if item.state != "open":
            raise DecisionError(f"Item {item.id} is already closed: {item.state}, by {item.decided_by}.")
        if item.claimed_by not in (None, by) and not despite_claim:
            raise DecisionError(f"Item {item.id} is claimed by {item.claimed_by}. It must be released first.")
        return item
