"""Runs job.json under the contender MODULE in its VARIANT, and writes result.json, both in the working directory."""

import importlib
import json
import os
import resource
import socket
import sys
import threading
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

from peers.contenders.backends import backend_of
from peers.contenders.job import Agent, Ending, Job, Result, Turn

_ERROR_CHARACTERS = 400


class Run:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._backend = backend_of(job)
        self._calls = 0
        self._began = time.monotonic()
        self._result = Result()
        self._counting = threading.Lock()
        self._leaving = threading.Lock()

    def play(self, module: str, variant: str) -> None:
        agent: Agent = importlib.import_module(f"peers.contenders.{module}").Agent(variant, self._job, self._call)
        threading.Thread(target=self._watch, daemon=True).start()
        for turn in self._job.turns:
            self._began = time.monotonic()
            try:
                self._end(agent.turn(turn), None)
            except Exception as error:
                traceback.print_exc()
                self._end(None, f"{type(error).__name__}: {error}"[:_ERROR_CHARACTERS])
        agent.close()
        self._leave(capped=False)

    def _watch(self) -> None:
        deadline = time.monotonic() + self._job.cap_seconds
        while time.monotonic() < deadline and time.process_time() < self._job.cap_cpu_seconds:
            time.sleep(0.25)
        self._leave(capped=True)

    def _call(self, name: str, arguments: dict[str, Any]) -> str:
        with self._counting:  # parallel calls run on threads
            self._calls += 1
        return self._backend(name, arguments)

    def _end(self, answer: str | None, error: str | None) -> None:
        seconds = time.monotonic() - self._began
        self._result.endings.append(Ending(answer, error, seconds, time.process_time(), self._calls))

    def _leave(self, *, capped: bool) -> None:
        with self._leaving:
            if capped:
                self._end(None, "the time cap")
            self._result.capped, self._result.peak_memory_mb = capped, peak_memory_mb()
            Path("result.json").write_text(json.dumps(asdict(self._result)))
            os._exit(0)  # A hung tool's thread would block an ordinary exit.


def peak_memory_mb() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Here ru_maxrss would start from the size of the harness, which forked this process.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3


def keep_to_loopback() -> None:
    """Telemetry is turned off by each peer's own switch. This also stops what has none, such as a tokenizer's fetch."""
    resolve = socket.getaddrinfo

    def resolve_loopback(host: Any, *rest: Any, **options: Any) -> Any:
        if host not in ("127.0.0.1", b"127.0.0.1"):
            raise socket.gaierror(f"the benchmark keeps to loopback, and refuses {host!r}")
        return resolve(host, *rest, **options)

    socket.getaddrinfo = resolve_loopback


if __name__ == "__main__":
    keep_to_loopback()
    given = json.loads(Path("job.json").read_text())
    Run(Job(**given | {"turns": [Turn(**turn) for turn in given["turns"]]})).play(*sys.argv[1:])
