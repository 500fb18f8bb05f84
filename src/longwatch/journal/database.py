"""What a store needs of a database. One set of SQL, with `?` marks, runs on both kinds."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from longwatch.errors import ConfigError, StoreError, missing_extra

DEFAULT_LOCATION = ".longwatch/journal.db"

Release = Callable[[], None]


class Database(ABC):
    name: str
    """For messages. It holds no password."""
    identity: str
    """The same for every store that shares this one's process locks."""
    reconnect_seconds = 0.0
    """How long a live process may be without its locks, after its connection has been cut."""

    @abstractmethod
    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def transaction(self, lock: str | None = None) -> AbstractContextManager[None]:
        """All or nothing. An inner one joins the outer. Others may commit meanwhile, unless `lock` keeps them out."""

    @abstractmethod
    def lock(self, name: str, wait: bool = True) -> bool:
        """Until this transaction ends, keep out others that ask for the name. Take it before reading what it guards.

        Against deadlock the order is: an effect or inbox item, totals by name, and last a session's row.
        """

    @abstractmethod
    def try_lock(self, name: str, lapses: bool = False) -> Release | None:
        """Take a lock that is freed when this process dies. One that `lapses` may also be lost by a long pause."""

    def is_locked(self, name: str) -> bool:
        if release := self.try_lock(name):
            release()
        return release is None

    def lost_locks_at(self) -> float:
        """When a restart freed every lock, if that was so lately that a holder may not have noticed yet. Else 0."""
        return 0.0

    @abstractmethod
    def verify(self) -> None: ...

    @abstractmethod
    def purge(self) -> None:
        """Remove what is left of deleted rows, as far as a client can."""

    @abstractmethod
    def close(self) -> None:
        """It opens again on use."""

    def check_format(self, version: int, newest: int) -> None:
        if version > newest:
            raise StoreError(
                f"The store {self.name} has format {version}, and this Longwatch reads up to {newest}. "
                "Upgrade Longwatch."
            )


def resolve_location(location: str | os.PathLike[str] | None) -> Path | str:
    """A file's path, or a PostgreSQL URL."""
    location = os.fspath(location or os.environ.get("LONGWATCH_STORE") or DEFAULT_LOCATION)
    if scheme := re.match(r"\s*postgres(ql)?(\+\w+)?://", location, re.IGNORECASE):
        return "postgresql://" + location[scheme.end() :].strip()
    # A Path drops one of a URL's slashes, and a file must not be named after a password.
    if "://" in location or location == ":memory:" or re.match(r"postgres(ql)?:|(host|dbname)=", location):
        raise ConfigError("A store is the path of a SQLite file, or a string that starts with postgresql://.")
    return Path(location).expanduser()


def open_database(location: str | os.PathLike[str] | None, create: bool) -> Database:
    if isinstance(place := resolve_location(location), Path):
        from longwatch.journal.sqlite import Sqlite

        return Sqlite(place, create)
    try:
        from longwatch.journal.postgres.database import Postgres
    except ImportError:
        raise missing_extra("A PostgreSQL store", "postgres") from None
    return Postgres(place, create)
