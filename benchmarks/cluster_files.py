"""The files that the fault run's processes share: a log each, and the traps that time a fault."""

import json
import os
import threading
import time
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


def write(folder: Path, log: str, **entry: Any) -> None:
    with (folder / f"{log}.jsonl").open("ab", buffering=0) as file:  # one appending write, so threads cannot mix lines
        file.write(json.dumps({"at": time.time(), **entry}).encode() + b"\n")


def read(folder: Path, log: str) -> list[Entry]:
    path = folder / f"{log}.jsonl"
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


class Trap:
    """Holds one request at a place in the bank or the model, so that a fault hits work however fast the machine is."""

    def __init__(self, folder: Path, place: str) -> None:
        self._armed, self._sprung = folder / f"{place}.armed", folder / f"{place}.sprung"
        self._mutex = threading.Lock()

    def arm(self, let_pass: int) -> None:
        _put(self._armed, let_pass)

    def caught(self) -> Entry | None:
        return json.loads(self._sprung.read_text()) if self._sprung.exists() else None

    def release(self) -> None:
        self._sprung.unlink()

    def enter(self, worker: str, session: str) -> bool:
        """Called for each request. Returns True for the one that was held, once it is released."""
        with self._mutex:
            if not self._armed.exists():
                return False
            if left := int(self._armed.read_text()):
                self.arm(left - 1)
                return False
            self._armed.unlink()
            _put(self._sprung, {"worker": worker, "session": session})
        while self._sprung.exists():
            time.sleep(0.02)
        return True


def _put(path: Path, value: Any) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value))
    os.replace(draft, path)
