"""Throwaway PostgreSQL and Temporal servers on loopback, from programs that are already installed."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from longwatch.errors import ConfigError

_START_SECONDS = 60


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class _Server(ABC):
    """Its data and port outlast `stop`, so that `start` is a restart."""

    _STOP, _CRASH = signal.SIGTERM, signal.SIGKILL

    def __init__(self) -> None:
        if not (program := self.program()):
            raise ConfigError(f"{type(self).__name__} needs its server program, which is not on PATH.")
        self._program, self.port = program, _free_port()
        self._as_user: dict[str, Any] = {}
        self._process: subprocess.Popen[Any] | None = None

    @staticmethod
    @abstractmethod
    def program() -> Path | None: ...

    @abstractmethod
    def _arguments(self) -> list[str]: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...

    @staticmethod
    def environment() -> dict[str, str]:
        return dict(os.environ)

    def __enter__(self) -> Self:
        self.folder = Path(tempfile.mkdtemp(prefix="longwatch-server-"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            command = [str(self._program), *self._arguments()]
            process = self._process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, env=self.environment(), **self._as_user
            )
        give_up = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            if process.poll() is not None or time.monotonic() > give_up:
                raise ConfigError(f"{self._program.name} did not start: {(self.folder / 'log').read_text()[-2_000:]}")
            time.sleep(0.05)

    def stop(self, crash: bool = False) -> None:
        if process := self._process:
            self._process = None
            process.send_signal(self._CRASH if crash else self._STOP)
            process.wait()


class PostgresServer(_Server):
    """`settings` are the server's own, such as "fsync=off". Any local user can connect while it runs."""

    _STOP, _CRASH = signal.SIGINT, signal.SIGQUIT

    def __init__(self, settings: Sequence[str] = ()) -> None:
        super().__init__()
        self._settings = ["listen_addresses=127.0.0.1", f"port={self.port}", "unix_socket_directories=", *settings]
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        if os.geteuid() == 0:  # as whom it refuses to run
            self._as_user = {"user": "nobody"}

    @staticmethod
    def program() -> Path | None:
        found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres")), shutil.which("postgres")]
        return next((Path(path).resolve() for path in reversed(found) if path), None)

    def _arguments(self) -> list[str]:
        if not (data := self.folder / "data").exists():
            if self._as_user:
                shutil.chown(self.folder, self._as_user["user"])
            options = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync"]
            command = [str(self._program.with_name("initdb")), *options, str(data)]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self.folder, **self._as_user)
        return ["-D", str(data), *(f"--{setting}" for setting in self._settings)]

    def _is_ready(self) -> bool:
        return not subprocess.run([self._program.with_name("pg_isready"), "-q", "-d", self.url]).returncode


class TemporalServer(_Server):
    """`temporal server start-dev`, with its state in a file. `options` are more of that command's."""

    def __init__(self, options: Sequence[str] = ()) -> None:
        super().__init__()
        self._options, self.address = options, f"127.0.0.1:{self.port}"

    @staticmethod
    def program() -> Path | None:
        return Path(found) if (found := shutil.which("temporal")) else None

    @staticmethod
    def environment() -> dict[str, str]:
        """For it and its clients: without the user's own Temporal settings, or the server's call home for updates."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
        return kept | {"TEMPORAL_CONFIG_FILE": os.devnull, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}

    def _arguments(self) -> list[str]:
        place = ["--ip", "127.0.0.1", "--port", str(self.port), "--db-filename", str(self.folder / "temporal.db")]
        return ["server", "start-dev", "--headless", "--log-level", "error", *place, *self._options]

    def _is_ready(self) -> bool:
        command = ["operator", "namespace", "describe", "--namespace", "default", "--address", self.address]
        return not subprocess.run([self._program, *command], capture_output=True, env=self.environment()).returncode
