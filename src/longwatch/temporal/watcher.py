"""One poll of the store for all of a client's waiters."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from longwatch.errors import StoreError
from longwatch.journal.paging import pages
from longwatch.journal.store import Store
from longwatch.temporal.activities import is_passing

T = TypeVar("T")

_PAGE_ROWS = 500
_POLL_SECONDS, _SECONDS_A_SESSION = 0.05, 0.0002


async def patiently(read: Callable[[], T]) -> T:
    """Off the event loop, and through an outage of the store."""
    while True:
        try:
            return await asyncio.to_thread(read)
        except StoreError as error:
            if not is_passing(error):
                raise
        await asyncio.sleep(1)


@dataclass(eq=False)
class _Waiter:
    session: str
    each_step: bool
    seen: object = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters: set[_Waiter] = set()
        self._task: asyncio.Task[None] | None = None

    async def changes(
        self, session: str, guard: Callable[[], Coroutine[Any, Any, None]], each_step: bool
    ) -> AsyncGenerator[None, None]:
        """Yields at once, and then when the session may have a new outcome or, with `each_step`, new events.

        `guard` runs meanwhile, and what it raises ends the wait.
        """
        waiter, guarding = _Waiter(session, each_step), asyncio.create_task(guard())
        guarding.add_done_callback(lambda _: waiter.changed.set())
        self._waiters.add(waiter)
        try:
            while True:
                waiter.changed.clear()
                yield
                if not self._task or self._task.done():
                    self._task = asyncio.create_task(self._poll())
                if guarding.done():
                    guarding.result()
                await waiter.changed.wait()
        finally:
            guarding.cancel()
            self._waiters.discard(waiter)

    async def _poll(self) -> None:
        while waiters := list(self._waiters):
            sessions = list({waiter.session for waiter in waiters})
            rows: dict[str, Any] | None = None
            with contextlib.suppress(Exception):  # each waiter then reads for itself, and waits or raises
                rows = await asyncio.to_thread(self._read, sessions)
            for waiter in waiters:
                now = object() if rows is None else rows.get(waiter.session, ())[: 3 if waiter.each_step else 2]
                if now != waiter.seen:
                    waiter.seen = now
                    waiter.changed.set()
            await asyncio.sleep(1 if rows is None else _POLL_SECONDS + _SECONDS_A_SESSION * len(sessions))

    def _read(self, sessions: list[str]) -> dict[str, Any]:
        rows: dict[str, Any] = {}
        for page in pages(sessions, _PAGE_ROWS):
            sql = f"SELECT id, life, reports, last_seq FROM sessions WHERE id IN ({', '.join('?' * len(page))})"
            rows |= {row[0]: row[1:] for row in self._store.db.run(sql, page)}
        return rows
