"""Whether the process that started an effect is still alive: it holds a lock for as long as it lives."""

import os
import threading
import uuid
from collections.abc import Callable

from longwatch.journal.database import Database

# Kept for the life of the process, since a tool's thread can outlive the store that started it.
_held: dict[tuple[int, str], tuple[str, Callable[[], None] | None]] = {}
_mutex = threading.Lock()


class Presence:
    def __init__(self, db: Database) -> None:
        self._db = db

    @property
    def name(self) -> str:
        key = (os.getpid(), self._db.identity)
        with _mutex:
            if key not in _held:
                name = f"{uuid.uuid4().hex} {self._db.lost_locks_at()}"
                _held[key] = (name, self._db.try_lock(f"runner\0{name}"))
            return _held[key][0]

    def is_alive(self, name: str) -> bool:
        if self._db.is_locked(f"runner\0{name}"):
            return True
        # A paused process cannot take its lock again after a restart of the server, so a free one proves nothing.
        restarted = self._db.lost_locks_at()
        return bool(restarted) and not name.endswith(f" {restarted}")
