"""Turn the rows that mail leaves in the store into signals. A row is deleted only once Temporal has its signal."""

import asyncio
import logging
import time
from collections.abc import Sequence

from temporalio.client import Client

from longwatch.journal.store import Store
from longwatch.temporal.connection import wake
from longwatch.temporal.workflows import SESSION

logger = logging.getLogger("longwatch.temporal")

_PAGE_ROWS = 50
_POLL_SECONDS, _RETRY_SECONDS = 0.25, 1.0


async def send(client: Client, store: Store, task_queue: str, life: str, rows: Sequence[int]) -> None:
    await wake(client, task_queue, SESSION, life)
    sql = f"DELETE FROM wakes WHERE id IN ({', '.join('?' * len(rows))})"
    await asyncio.to_thread(store.db.run, sql, rows)


async def relay(client: Client, store: Store, task_queue: str) -> None:
    while True:
        try:
            if await _relay_page(client, store, task_queue) < _PAGE_ROWS:
                await asyncio.sleep(_POLL_SECONDS)
        except Exception as error:  # the rows stay, and nothing else would send them
            logger.warning("Sessions could not be woken, and will be tried again: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)


async def _relay_page(client: Client, store: Store, task_queue: str) -> int:
    """Workers claim rows by putting them off, so they seldom send the same one, and a dead one's come due again."""
    now, due = time.time(), "FROM wakes WHERE task_queue = ? AND due_at <= ?"

    def claim() -> list[tuple[int, str]]:
        if not store.db.run(f"SELECT 1 {due} LIMIT 1", (task_queue, now)):
            return []
        with store.db.transaction():
            if not store.db.lock(f"wakes {task_queue}", wait=False):
                return []
            return store.db.run(
                f"UPDATE wakes SET due_at = ? WHERE id IN (SELECT id {due} ORDER BY due_at, id LIMIT ?) "
                "RETURNING id, life",
                (now + 5, task_queue, now, _PAGE_ROWS),
            )

    rows = await asyncio.to_thread(claim)
    lives = {life: [id for id, other in rows if other == life] for _, life in rows}
    sends = (send(client, store, task_queue, life, ids) for life, ids in lives.items())
    for result in await asyncio.gather(*sends, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
    return len(rows)
