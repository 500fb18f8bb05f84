"""Copy a SQLite store to PostgreSQL, and verify the copy before it is committed."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from longwatch.errors import ConfigError, StoreError
from longwatch.journal.postgres.database import Postgres
from longwatch.journal.postgres.server import Connection
from longwatch.journal.postgres.transaction import storable
from longwatch.journal.sqlite import Sqlite
from longwatch.journal.store import Store

_PAGE_ROWS = 200
_TABLES = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%' ORDER BY name"


def copy_store(source: Store, target: Store) -> dict[str, int]:
    """Returns the rows of each table. The target must be empty, and gets everything or nothing."""
    if not (isinstance(source.db, Sqlite) and isinstance(target.db, Postgres)):
        raise ConfigError("A store is copied from a SQLite file to a PostgreSQL URL.")
    counts = {}
    with source.db.transaction(), target.db.direct() as connection, connection.transaction():
        _require_idle(source)
        source.check()
        tables = dict(source.db.run(_TABLES))
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE".encode())
        if any(connection.execute(f"SELECT 1 FROM {table} LIMIT 1".encode()).fetchall() for table in tables):
            raise StoreError(f"The store {target.db.name} is not empty. Copy to a new database or ?schema=.")
        for table, definition in tables.items():
            counts[table] = _copy_table(source.db, connection, table)
            if "AUTOINCREMENT" in definition:
                sql = f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), MAX(id)) FROM {table}"
                connection.execute(sql.encode())
        connection.execute(f"ANALYZE {', '.join(tables)}".encode())
    return counts


def _require_idle(source: Store) -> None:
    running = (id for (id,) in source.db.run("SELECT id FROM sessions WHERE status = 'running'"))
    runners = (name for (name,) in source.db.run("SELECT DISTINCT runner FROM effects WHERE runner IS NOT NULL"))
    jobs = (f"job\0{name}" for (name,) in source.db.run("SELECT name FROM jobs"))
    if any(map(source.db.is_locked, (*running, *jobs))) or any(map(source.presence.is_alive, runners)):
        raise StoreError(f"The store {source.db.name} is in use. Stop what runs on it, and copy it then.")


def _copy_table(source: Sqlite, connection: Connection, table: str) -> int:
    columns = ", ".join(row[1] for row in source.run(f"PRAGMA table_info({table})"))
    count = balance = 0
    with connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN".encode()) as copy:
        for row in map(storable, _rows(source, table, columns)):
            copy.write_row(row)
            count, balance = count + 1, balance + _hash(row)
    read_back = connection.cursor().stream(f"SELECT {columns} FROM {table}".encode(), binary=True)
    if balance != sum(map(_hash, read_back)):
        raise StoreError(f"The copy of the table {table} differs from its original, so nothing was kept.")
    return count


def _rows(source: Sqlite, table: str, columns: str) -> Iterator[Sequence[Any]]:
    sql, last = f"SELECT rowid, {columns} FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT {_PAGE_ROWS}", 0
    while page := source.run(sql, (last,)):
        yield from (row[1:] for row in page)
        last = page[-1][0]


def _hash(row: Sequence[Any]) -> int:
    """Summed, these do not depend on the order of the rows."""
    return int.from_bytes(hashlib.sha256(repr(list(row)).encode()).digest())
