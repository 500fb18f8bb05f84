"""Notice a request whose workflow has ended without answering it. A worker on another store cannot tell us."""

import asyncio

from temporalio.client import Client

from longwatch.errors import ConfigError
from longwatch.journal.store import Store
from longwatch.temporal.connection import has_ended, through_outages, wake
from longwatch.temporal.watcher import patiently
from longwatch.temporal.workflows import SESSION

FIRST_LOOK_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 300.0

# With no row left in `wakes`, Temporal has had the signal of each of these.
_SIGNALLED = (
    "SELECT r.id, s.life, s.task_queue FROM requests r JOIN sessions s ON s.id = r.session "
    "WHERE s.id = ? AND r.outcome IS NULL AND NOT EXISTS (SELECT 1 FROM wakes w WHERE w.session = s.id)"
)


async def watch(client: Client, store: Store, session: str) -> None:
    """Starts the workflow again once, and raises if it drops the same request. It never returns."""

    async def signalled() -> set[tuple[str, str, str]]:
        return set(await patiently(lambda: store.db.run(_SIGNALLED, (session,))))

    pause, woken_for = FIRST_LOOK_SECONDS, set[tuple[str, str, str]]()
    while True:
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if not (before := await signalled()):
            continue
        _, life, task_queue = min(before)
        if not (await has_ended(client, SESSION, life) and (dropped := before & await signalled())):
            continue
        if dropped & woken_for:
            raise ConfigError(
                f"The workers of the task queue {task_queue!r} left session {session!r} unanswered. Check that their "
                f"store is {store.db.name}, and see their log. The message is kept: send it again under its id."
            )
        await through_outages(lambda: wake(client, task_queue, SESSION, life))  # noqa: B023
        pause, woken_for = FIRST_LOOK_SECONDS, dropped
