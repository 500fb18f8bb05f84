"""Where sessions' states rest between calls, so that a server which opens one for each request need not read it again.

A state is only a head start: whoever takes it catches up with the journal.
"""

import threading
from collections import OrderedDict, deque
from typing import Any

Place = deque[Any]
"""Holds one state at most. It lasts as long as anyone refers to it, even once it has been dropped here."""

MOST_SESSIONS = 256
MOST_BYTES = 100_000_000


class Resting:
    def __init__(self) -> None:
        self._places: OrderedDict[str, tuple[Place, int]] = OrderedDict()
        self._bytes = 0
        self._mutex = threading.Lock()

    def place(self, session: str) -> Place:
        found = self._places.get(session)
        return found[0] if found else deque(maxlen=1)

    def keep(self, session: str, place: Place, size_bytes: int) -> None:
        with self._mutex:
            self._bytes += size_bytes - self._places.pop(session, (place, 0))[1]
            self._places[session] = place, size_bytes
            while len(self._places) > MOST_SESSIONS or self._bytes > MOST_BYTES:
                self._bytes -= self._places.popitem(last=False)[1][1]

    def clear(self) -> None:
        with self._mutex:
            self._places.clear()
            self._bytes = 0
