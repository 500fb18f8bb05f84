"""A store's database on a PostgreSQL server: a pool for its queries, and two connections a process for its locks."""

import hashlib
import logging
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from longwatch.journal.database import Database, Release
from longwatch.journal.postgres.locks import PING_SECONDS, locks_of
from longwatch.journal.postgres.schema import migrate
from longwatch.journal.postgres.server import Connection, Server
from longwatch.journal.postgres.transaction import Transaction

POOL_SIZE = 8
_RESTART_DOUBT_SECONDS = 600
_POOL_NAME = "longwatch"


def _is_news(record: logging.LogRecord) -> bool:
    """A pool warns of each failed attempt and each lost connection. For ours, `Server` says it once."""
    subject = record.args[0] if isinstance(record.args, tuple) and record.args else None
    return record.levelno != logging.WARNING or not (isinstance(subject, Connection) or subject == _POOL_NAME)


logging.getLogger("psycopg.pool").addFilter(_is_news)


class Postgres(Database):
    reconnect_seconds = 3 * PING_SECONDS

    def __init__(self, url: str, create: bool) -> None:
        self.server = Server(url)
        self.name, self.identity = self.server.name, self.server.name
        self._threads = threading.local()
        self._pools: dict[int, ConnectionPool[Connection]] = {}  # by process, since a fork inherits no threads
        weakref.finalize(self, _close, self._pools)
        with self.direct() as connection:
            migrate(self, connection, self.server.schema, self._key("migration", ""), create)

    @contextmanager
    def direct(self) -> Iterator[Connection]:
        """A connection outside the pool, which is not retried."""
        try:
            with self.server.open() as connection:
                self.server.configure(connection)
                yield connection
        except psycopg.Error as error:
            raise self.server.failure(error) from error

    def _pool(self) -> ConnectionPool[Connection]:
        if pool := self._pools.get(os.getpid()):
            return pool
        server = self.server

        def configure(connection: Connection) -> None:
            server.configure(connection)
            connection.execute("DELETE FROM commits WHERE at < now() - interval '1 day'")

        pool = ConnectionPool(
            server.conninfo,
            connection_class=Connection,
            kwargs={"server": server},
            name=_POOL_NAME,
            configure=configure,
            min_size=0,
            max_size=POOL_SIZE,
            max_idle=60,
            num_workers=1,
            reconnect_timeout=1,  # those who wait ask again, where the pool's own pauses would keep doubling
            open=True,
        )
        if (kept := self._pools.setdefault(os.getpid(), pool)) is not pool:
            pool.close()
        return kept

    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        if current := self._current():
            return current.run(sql, values)
        if sql.startswith("SELECT"):
            with closing(Transaction(self.server, self._pool, begins=False)) as reading:
                return reading.run(sql, values)
        with self.transaction():
            return self.run(sql, values)

    def _current(self) -> Transaction | None:
        return getattr(self._threads, "transaction", None)

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[None]:
        own = None if self._current() else Transaction(self.server, self._pool)
        try:
            if own:
                self._threads.transaction = own
            if lock:
                self.lock(lock)
            yield
            if own:
                own.commit()
        finally:
            if own:
                self._threads.transaction = None
                own.close()

    def _key(self, kind: str, name: str) -> int:
        text = f"longwatch\0{self.server.schema}\0{kind}\0{name}"
        return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:8], signed=True)

    def lock(self, name: str, wait: bool = True) -> bool:
        function = "pg_advisory_xact_lock" if wait else "pg_try_advisory_xact_lock"
        return self.run(f"SELECT {function}(?::bigint)::text", (self._key("rows", name),)) != [("false",)]

    def try_lock(self, name: str, lapses: bool = False) -> Release | None:
        return locks_of(self.server, lapses).try_lock(self._key("process", name))

    def lost_locks_at(self) -> float:
        sql = "SELECT date_part('epoch', at) FROM pg_postmaster_start_time() at WHERE now() - at < ? * interval '1 s'"
        return next((float(at) for (at,) in self.run(sql, (_RESTART_DOUBT_SECONDS,))), 0.0)

    def verify(self) -> None:
        """Its files are the server's to check."""

    def purge(self) -> None:
        """Dead rows go at the server's next vacuum."""

    def close(self) -> None:
        _close(self._pools)


def _close(pools: dict[int, ConnectionPool[Connection]]) -> None:
    if pool := pools.pop(os.getpid(), None):
        with suppress(RuntimeError):  # the garbage collector may call this on a thread that the pool would wait for
            pool.close()
