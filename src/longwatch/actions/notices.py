"""Tell people about inbox items: once if all goes well, and again until it does.

The notice is queued in the transaction that opens its item. A crash between sending and recording it sends it a
second time, under the same id.
"""

import base64
import functools
import hashlib
import hmac
import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import httpx2
import msgspec

from longwatch.clock import Clock, SystemClock
from longwatch.engine.drivers import drive
from longwatch.engine.effects import Flow, Job, RunJobs
from longwatch.errors import ConfigError, DecisionError
from longwatch.journal.events import Item
from longwatch.journal.inbox import Inbox
from longwatch.journal.store import Store

logger = logging.getLogger("longwatch")

Notifier = Callable[[Item], Any]

_TIMEOUT_SECONDS = 10.0
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 5.0, 900.0


@dataclass(frozen=True)
class Webhook:
    """POSTs each item as JSON, signed in the Standard Webhooks scheme."""

    url: str
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")) or not self.secret:
            raise ConfigError("A Webhook needs an http or https URL, and a secret to sign with.")
        try:
            self._key()
        except ValueError:
            raise ConfigError("A Webhook secret that starts with whsec_ must go on in base64.") from None

    def _key(self) -> bytes:
        if self.secret.startswith("whsec_"):
            return base64.b64decode(self.secret.removeprefix("whsec_"), validate=True)
        return self.secret.encode()

    def __call__(self, item: Item) -> None:
        body, now = msgspec.json.encode(item), str(int(time.time()))
        signature = hmac.digest(self._key(), f"{item.id}.{now}.".encode() + body, hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "webhook-id": item.id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        httpx2.post(self.url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS).raise_for_status()


class Notices:
    """One agent's outbox."""

    def __init__(
        self, store: Store, clock: Clock, channel: str, any_item: Notifier | None, handoff: Notifier | None
    ) -> None:
        self._store, self._clock, self._channel = store, clock, channel
        self._any_item, self._handoff = any_item, handoff
        self._timer: threading.Timer | None = None
        self._timing = threading.RLock()
        self._closed = False

    def _notifier(self, kind: str) -> Notifier | None:
        return (self._handoff if kind in ("handoff", "alert") else None) or self._any_item

    def channel_for(self, kind: str) -> str | None:
        return self._channel if self._notifier(kind) else None

    def deliver(self, session_id: str | None = None) -> Flow[None]:
        """Send all that are due, and this session's new ones."""
        if not self._notifier("handoff"):
            return
        db = self._store.db
        due = "SELECT item, attempts FROM outbox WHERE channel = ? AND (due_at <= ? OR (session = ? AND attempts = 0))"
        for item_id, attempts in db.run(
            f"{due} ORDER BY attempts, due_at", (self._channel, self._clock.now(), session_id)
        ):
            if release := db.try_lock(f"notice\0{item_id}", lapses=True):
                try:
                    unsent = db.run("SELECT 1 FROM outbox WHERE item = ? AND attempts = ?", (item_id, attempts))
                    failed = unsent and not (yield from self._send(item_id, attempts))
                finally:
                    release()
                if failed and session_id:  # a customer is waiting, and the rest would fail as slowly
                    break
        [(next_due,)] = db.run("SELECT MIN(due_at) FROM outbox WHERE channel = ?", (self._channel,))
        if next_due is not None:
            self.deliver_later(next_due - self._clock.now())

    def deliver_now(self, session_id: str | None = None) -> None:
        deque(drive(self.deliver(session_id), None, self._clock), maxlen=0)

    def deliver_later(self, seconds: float = 0.0, session_id: str | None = None) -> None:
        if not (self._notifier("handoff") and isinstance(self._clock, SystemClock)):
            return
        with self._timing:
            if self._timer:
                self._timer.cancel()
            if not self._closed:
                self._timer = threading.Timer(max(1.0, seconds), self._deliver_in_background, [session_id])
                self._timer.daemon = True
                self._timer.start()

    def _deliver_in_background(self, session_id: str | None) -> None:
        try:
            self.deliver_now(session_id)
        except Exception as error:  # with no caller to raise to, the retries would end here
            if not self._closed:
                logger.warning("Notices could not be read (%s), and will be tried again", type(error).__name__)
                self.deliver_later(_FIRST_WAIT_SECONDS)

    def close(self) -> None:
        self._closed = True
        if self._timer:
            self._timer.cancel()

    def _send(self, item_id: str, attempts: int) -> Flow[bool]:
        try:
            item = Inbox(self._store, self._clock).get(item_id)
        except DecisionError:  # erased meanwhile
            return True
        if (notifier := self._notifier(item.kind)) and item.state == "open":
            job = Job(functools.partial(notifier, item), inspect.iscoroutinefunction(notifier), _TIMEOUT_SECONDS * 2)
            yield RunJobs([job])
            if job.error is not None:
                logger.warning(
                    "The notice of %s failed with %s, and will be sent again", item_id, type(job.error).__name__
                )
                due_at = self._clock.now() + min(_LONGEST_WAIT_SECONDS, _FIRST_WAIT_SECONDS * 2 ** min(attempts, 20))
                self._store.db.run(
                    "UPDATE outbox SET attempts = ?, due_at = ? WHERE item = ?", (attempts + 1, due_at, item_id)
                )
                return False
        self._store.db.run("DELETE FROM outbox WHERE item = ?", (item_id,))
        return True
