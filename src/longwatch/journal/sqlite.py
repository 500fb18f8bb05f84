"""What is particular to SQLite: the file, its connection, transactions and writer locks."""

import hashlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from longwatch.errors import StoreDamaged, StoreError
from longwatch.journal.database import Database, Release
from longwatch.journal.migrations import MIGRATIONS

_BUSY_SECONDS = 60
_APPLICATION_ID = 0x4C4E4757  # "LNGW"


class Sqlite(Database):
    def __init__(self, path: Path, create: bool) -> None:
        self.name = str(path)
        self._path = path.resolve()  # so that every spelling of the path finds the same locks
        self.identity = str(self._path)
        self._locks = self._path.with_name(self._path.name + "-locks")
        self._mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        with _forking:
            _open.add(self)
        if not create and not self._path.exists():
            raise StoreError(f"There is no store at {path}.")
        try:
            self._create_files()
            # Switching a new file to WAL does not wait for a busy database as other statements do.
            with filelock.FileLock(self._locks / "setup"):
                self._migrate()
        except OSError as error:
            raise StoreError(f"Cannot open the store {path}: {error}") from error

    def _create_files(self) -> None:
        folder = self._path.parent
        if folder.name == ".longwatch" and not folder.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        folder.mkdir(parents=True, exist_ok=True)
        # Closing any descriptor of an open database would release SQLite's locks on it, so touch only a new one.
        if not self._path.exists():
            self._path.touch(mode=0o600)
        self._locks.mkdir(mode=0o700, exist_ok=True)

    def _migrate(self) -> None:
        [(version,)] = self.run("PRAGMA user_version")
        if self.run("PRAGMA application_id") != [(_APPLICATION_ID,)] and self.run("SELECT 1 FROM sqlite_master"):
            raise StoreError(f"{self.name} is another program's database. Give Longwatch a file of its own.")
        self.check_format(version, len(MIGRATIONS))
        self.run("PRAGMA journal_mode = WAL")
        for number, statements in enumerate(MIGRATIONS[version:], start=version + 1):
            with self.transaction():
                for statement in statements:
                    self.run(statement)
                self.run(f"PRAGMA user_version = {number}")
                self.run(f"PRAGMA application_id = {_APPLICATION_ID}")

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            connection = sqlite3.connect(
                self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA secure_delete = ON")
            self._connection = connection
        return self._connection

    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        with self._mutex:
            try:
                return self._connect().execute(sql, values).fetchall()
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                    raise StoreDamaged(f"The store {self.name} is damaged: {error}.") from error
                raise StoreError(f"The store {self.name} failed: {error}.") from error

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[None]:
        with self._mutex:
            if self._connection and self._connection.in_transaction:
                yield
                return
            try:  # an interrupt just after BEGIN must not leave it open, for later writes to join and lose
                self.run("BEGIN IMMEDIATE")
                yield
                self.run("COMMIT")
            except BaseException:
                if self._connection:
                    self._connection.rollback()
                raise

    def lock(self, name: str, wait: bool = True) -> bool:
        """A SQLite transaction is the only writer anyway."""
        return True

    def try_lock(self, name: str, lapses: bool = False) -> Release | None:
        lock = filelock.FileLock(self._locks / hashlib.sha256(name.encode()).hexdigest()[:32], thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return None
        held = [lock]

        def release() -> None:
            with suppress(IndexError):  # any thread may call it, and only the first call counts
                held.pop().release()

        return release

    def verify(self) -> None:
        [(verdict,), *_] = self.run("PRAGMA integrity_check(1)")
        if verdict != "ok":
            raise StoreDamaged(f"The store {self.name} is damaged: {verdict}")

    def purge(self) -> None:
        """Remove the copies of deleted rows that the write-ahead log still holds."""
        [(is_busy, *_)] = self.run("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_busy:
            raise StoreError(
                f"The rows are deleted, but another program is reading {self.name}, so its -wal file still has copies. "
                "They go at the next erasure, or when every program has closed the store."
            )

    def close(self) -> None:
        with self._mutex:
            if self._connection:
                self._connection.close()
                self._connection = None


# A child that inherits a connection believes that it holds the parent's file locks, and loses its writes when
# the parent closes. So connections close before a fork, as when a web server starts workers, and reopen on use.
_open: "weakref.WeakSet[Sqlite]" = weakref.WeakSet()
_forking = threading.Lock()
_held_for_fork = ExitStack()


def _before_fork() -> None:
    _forking.acquire()
    for database in list(_open):
        _held_for_fork.enter_context(database._mutex)
        database.close()


def _after_fork() -> None:
    _held_for_fork.close()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
