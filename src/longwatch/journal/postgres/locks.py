"""Locks that die with their process: advisory locks, many on one connection."""

import contextlib
import os
import threading
import time
from collections import deque

import psycopg

from longwatch.journal.database import Release
from longwatch.journal.postgres.server import LAPSE_SECONDS, Connection, Server

PING_SECONDS = 1.0


class Locks:
    """With `lapses`, the server frees them all once this process has been silent for a while."""

    def __init__(self, server: Server, lapses: bool) -> None:
        self._server, self._lapses, self._pid = server, lapses, os.getpid()
        self._mutex = threading.RLock()
        self._connection: Connection | None = None
        self._is_busy = False
        self._held: set[int] = set()
        self._lost: set[int] = set()  # held here, but not yet on the present connection
        self._released: deque[int] = deque()
        threading.Thread(target=self._keep, name="longwatch-locks", daemon=True).start()

    def try_lock(self, key: int) -> Release | None:
        failure = None
        for _ in self._server.attempts():
            try:
                with self._mutex:
                    self._catch_up()
                    if key in self._held or not self._ask("SELECT pg_try_advisory_lock($1::bigint)", key)[0][0]:
                        return None
                    self._held.add(key)
                break
            except psycopg.Error as error:
                failure = error
        else:
            raise self._server.failure(failure)
        once = [key]

        def release() -> None:
            with contextlib.suppress(IndexError, psycopg.Error):  # a broken connection holds nothing
                self._released.append(once.pop())
                if os.getpid() == self._pid:
                    with self._mutex:
                        self._catch_up()

        return release

    def _catch_up(self) -> None:
        if self._is_busy:  # the garbage collector has closed a stream in the middle of a query
            return
        while self._released:
            self._held.remove(key := self._released.popleft())
            if key in self._lost:
                self._lost.remove(key)
            else:
                self._ask("SELECT pg_advisory_unlock($1::bigint)", key)
        if self._lost:  # one that has gone to another writer stays lost, and the fence stops its holder
            sql = "SELECT key FROM unnest($1::bigint[]) key WHERE pg_try_advisory_lock(key)"
            self._lost -= {key for (key,) in self._ask(sql, list(self._lost))}

    def _ask(self, sql: str, *values: object) -> list[tuple[int]]:
        self._is_busy = True
        try:
            if not self._connection:
                self._connection = Connection.connect(self._server.conninfo)
                self._connection.execute(f"SET idle_session_timeout = '{LAPSE_SECONDS * self._lapses}s'")
            return self._connection.execute(sql, values).fetchall()
        except BaseException:  # after an interrupt too, nobody knows what the connection holds
            if self._connection:
                self._connection.close()
            self._connection, self._lost = None, set(self._held)
            raise
        finally:
            self._is_busy = False

    def _keep(self) -> None:
        while True:
            time.sleep(PING_SECONDS)
            for _ in range(2):  # the first may only find that the connection has gone
                with contextlib.suppress(psycopg.Error), self._mutex:
                    self._catch_up()
                    if self._held:
                        self._ask("SELECT 1")
                    break


_shared: dict[tuple[int, str, bool], Locks] = {}


def locks_of(server: Server, lapses: bool) -> Locks:
    """They last as long as the process, since a tool's thread can outlive the store that started it."""
    key = (os.getpid(), server.conninfo, lapses)
    return _shared.get(key) or _shared.setdefault(key, Locks(server, lapses))
