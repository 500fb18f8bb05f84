"""A transaction that outlives its connection.

When the connection is lost, its statements are run again on a new one. If each gives what it gave before, the caller
would have done the same, and goes on unaware. Each transaction also writes a marker, which tells afterwards whether
a COMMIT that got no answer took effect.
"""

import contextlib
import functools
import itertools
import re
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from longwatch.errors import StoreError
from longwatch.journal.postgres.server import Connection, Server
from longwatch.text import clean

_POOL_WAIT_SECONDS = 2.0


@functools.lru_cache(maxsize=1_024)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


def storable(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text has no NUL, and its integers take no booleans."""
    return [clean(v) if isinstance(v, str) else int(v) if isinstance(v, bool) else v for v in values]


def _execute(connection: Connection, sql: str, values: Sequence[Any]) -> list[Any]:
    cursor = connection.execute(_numbered(sql), storable(values), binary=True)
    return cursor.fetchall() if cursor.rownumber is not None else []


class Transaction:
    """With `begins` off, it is one statement that only reads."""

    def __init__(self, server: Server, pool_now: Callable[[], ConnectionPool[Connection]], begins: bool = True) -> None:
        self._server, self._pool_now, self._begins = server, pool_now, begins
        self._connection: Connection | None = None
        self._marker: tuple[str, int] | None = None
        self._is_current = False  # the connection has run all that is done
        self._done: list[tuple[str, Sequence[Any], list[Any]]] = []

    def run(self, sql: str, values: Sequence[Any]) -> list[Any]:
        rows = self._persist(lambda connection: _execute(connection, sql, values))
        self._done.append((sql, values, list(rows)))
        return rows

    def commit(self) -> None:
        if self._marker:
            self._persist(lambda connection: _execute(connection, "COMMIT", ()))

    def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            try:
                with contextlib.suppress(psycopg.Error):
                    connection.rollback()
            finally:
                self._pool.putconn(connection)

    def _borrow(self) -> Connection:
        self._pool = self._pool_now()  # another thread may have closed the last, and a closed pool never opens again
        return self._pool.getconn(_POOL_WAIT_SECONDS)

    def _persist(self, work: Callable[[Connection], list[Any]]) -> list[Any]:
        failure = None
        for _ in self._server.attempts():
            try:
                connection = self._connection = self._connection or self._borrow()
                if self._begins and not self._is_current and not self._begin(connection):
                    return []  # only COMMIT can have done that
                return work(connection)
            except psycopg.Error as error:
                failure, self._is_current = error, False
                if not self._connection or self._connection.closed:
                    self.close()
                    continue
                with contextlib.suppress(psycopg.Error):
                    self._connection.rollback()
                if not isinstance(error, psycopg.errors.DeadlockDetected):
                    break
        raise self._server.failure(failure) from failure

    def _begin(self, connection: Connection) -> bool:
        """False if this transaction turns out to be committed. It waits for an earlier attempt that is still open."""
        if not self._marker:
            name, count = connection.marker or (uuid.uuid4().hex, 0)
            self._marker = connection.marker = (name, count + 1)
        cursor = connection.execute(
            "BEGIN; INSERT INTO commits VALUES ('{}', {}) ON CONFLICT (connection) "
            "DO UPDATE SET n = excluded.n, at = now() WHERE commits.n < excluded.n".format(*self._marker).encode(),
            prepare=False,
        )
        cursor.nextset()
        if not cursor.rowcount:
            return False
        for sql, values, rows in self._done:
            if _execute(connection, sql, values) != rows:
                connection.rollback()
                raise StoreError(
                    f"A write to the store {self._server.name} was interrupted, and others have written since. "
                    "None of it was kept, so it is safe to try again."
                )
        self._is_current = True
        return True
