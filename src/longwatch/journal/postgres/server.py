"""Reaching a server, and waiting for one that is away."""

import logging
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import psycopg
from psycopg import conninfo, pq
from psycopg_pool import PoolTimeout

from longwatch.errors import ConfigError, StoreError

logger = logging.getLogger("longwatch")

WAIT_SECONDS = 120.0
LAPSE_SECONDS = 10
"""A process that is silent for this long loses its sessions and its open transaction to the rest of the fleet."""

_OPEN_WAIT_SECONDS = 3.0  # for a server that has never answered, whose address may be wrong
_DEFAULTS = {
    "application_name": "longwatch",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
_OLDEST_VERSION = 14  # which added idle_session_timeout


class Connection(psycopg.Connection[Any]):
    marker: tuple[str, int] | None = None  # see transaction.py

    @classmethod
    def connect(cls, *arguments: Any, **options: Any) -> "Connection":
        server: Server | None = options.pop("server", None)  # the pool passes it, to be told how this went
        options.update(autocommit=True, cursor_factory=psycopg.RawCursor)
        try:
            connection = super().connect(*arguments, **options)
        except psycopg.Error as error:
            if server:
                server.note_refusal(error)
            raise
        if server:
            server.note_refusal(None)
        _open.add(connection)
        return connection


_open: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def _drop_inherited() -> None:
    """A child's copy of a socket would keep its parent's locks after the parent's death. It must not say goodbye."""
    for connection in list(_open):
        with suppress(psycopg.Error), open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_drop_inherited)


class Server:
    def __init__(self, url: str) -> None:
        address, _, query = url.partition("?")
        options = dict(parse_qsl(query.replace("+", "%2B")))
        self.schema = options.pop("schema", "longwatch")
        try:
            given = conninfo.conninfo_to_dict(f"{address}?{urlencode(options, quote_via=quote)}".rstrip("?"))
        except psycopg.Error:  # whose message may quote the password
            given = None
        if given is None or any("@" in str(given.get(part, "")) for part in ("host", "port", "dbname")):
            raise ConfigError(
                "The store's URL cannot be read. It is like postgresql://user:password@host:5432/database, "
                "with any @ / ? # or % in the password written as %40 %2F %3F %23 or %25."
            )
        if not (0 < len(self.schema.encode()) <= 63 and self.schema.isprintable()):
            raise ConfigError("The schema in the store's URL has 1 to 63 printable characters.")
        self.conninfo = conninfo.make_conninfo("", **_DEFAULTS | given | {"client_encoding": "UTF8"})
        user, host, port, database = (quote(str(given.get(k, "")), "") for k in ("user", "host", "port", "dbname"))
        self.address = f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{database}"
        self.name = self.address + f"?schema={quote(self.schema)}" * (self.schema != "longwatch")
        self._refusal: psycopg.Error | None = None

    def note_refusal(self, error: psycopg.Error | None) -> None:
        """Warns once an outage, and keeps its cause, which the pool does not give to those who wait."""
        if error and not self._refusal:
            logger.warning("%s It will be tried again for up to %g s.", self.failure(error), WAIT_SECONDS)
        elif self._refusal and not error:
            logger.info("The store %s is back", self.name)
        self._refusal = error

    def attempts(self) -> Iterator[None]:
        """Yields once at once, and again after each pause until the time is up."""
        give_up, pause = time.monotonic() + WAIT_SECONDS, 0.005
        yield
        while time.monotonic() < give_up:
            time.sleep(pause := min(2 * pause, 0.5))
            yield

    def failure(self, error: BaseException | None) -> StoreError:
        if isinstance(error, PoolTimeout):
            error = self._refusal or error
        return StoreError(f"The store {self.name} failed: {str(error).strip().partition(chr(10))[0].rstrip('.')}.")

    def open(self) -> Connection:
        """The first connection, which tells a wrong address or password from a server that is starting."""
        began, refusals = time.monotonic(), 0
        for _ in self.attempts():
            try:
                connection = Connection.connect(self.conninfo)
                break
            except psycopg.OperationalError as error:
                failure, state = self.failure(error), pq.PGconn.ping(self.conninfo.encode())
                refusals += state in (pq.Ping.OK, pq.Ping.NO_ATTEMPT)  # the first may have come just before it was up
                if refusals > 1 or (state == pq.Ping.NO_RESPONSE and time.monotonic() - began > _OPEN_WAIT_SECONDS):
                    raise failure from None
        else:
            raise failure
        version, encoding = connection.info.server_version, connection.info.parameter_status("server_encoding")
        if version < _OLDEST_VERSION * 10_000 or encoding not in ("UTF8", "SQL_ASCII"):
            connection.close()
            raise StoreError(f"The store {self.name} needs PostgreSQL {_OLDEST_VERSION} or later, with UTF8 encoding.")
        return connection

    def configure(self, connection: Connection) -> None:
        connection.execute(
            "SELECT set_config('search_path', quote_ident($1), false), "
            "set_config('default_transaction_isolation', 'read committed', false), "
            "set_config('idle_in_transaction_session_timeout', $2, false), "
            "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)",
            (self.schema, f"{LAPSE_SECONDS}s"),
        )
