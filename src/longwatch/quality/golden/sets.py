"""A file of cases, and the lock beside it that says which version they are."""

import datetime
import math
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pydantic

from longwatch.errors import InputError
from longwatch.journal.ledger import digest
from longwatch.quality.golden.case import Case
from longwatch.quality.golden.files import Location, read_json, read_text, write_json


class SetChanged(InputError):
    """The cases are not those of the set's last version."""


class _Lock(msgspec.Struct):
    version: int
    cases: dict[str, str]


@dataclass(frozen=True)
class GoldenSet:
    version: int
    cases: list[Case]
    drafts: list[Case]

    @property
    def digest(self) -> str:
        return digest(_digests(self.cases))


def load(path: Location) -> GoldenSet:
    """Raises `SetChanged` unless the cases are exactly those that were last versioned."""
    cases, drafts = _read(path)
    lock, now = _read_lock(path), _digests(cases)
    if lock.cases != now:
        changes = [
            f"{'added' if id not in lock.cases else 'edited' if id in now else 'removed'} {id!r}"
            for id in sorted(now.keys() | lock.cases.keys())
            if now.get(id) != lock.cases.get(id)
        ]
        state = f"has changed since version {lock.version}: {', '.join(changes)}" if lock.version else "has no version"
        raise SetChanged(f"{path} {state}. Review it, then run: longwatch eval version {shlex.quote(str(path))}")
    return GoldenSet(lock.version, cases, drafts)


def new_version(path: Location) -> GoldenSet:
    """Accept the cases as they stand. An unchanged set keeps its number."""
    cases, drafts = _read(path)
    lock = _read_lock(path)
    if lock.cases != _digests(cases):
        lock = _Lock(lock.version + 1, _digests(cases))
        write_json(lock_path(path), lock)
    return GoldenSet(lock.version, cases, drafts)


def lock_path(path: Location) -> Path:
    return Path(f"{Path(path)}.lock")


def parse(text: str, path: Location) -> list[Case]:
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    entries = document.pop("case", [])
    if document:
        raise InputError(f"{path} has the unknown key {min(document)!r}. Each case begins with [[case]].")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"In {path}, each case must begin with [[case]], in double brackets.")
    cases: dict[str, Case] = {}
    for number, entry in enumerate(entries, 1):
        try:
            case = Case.model_validate(_as_json(entry))
        except pydantic.ValidationError as error:
            raise InputError(f"{path}, case {entry.get('id', number)!r}: {_problems(error)}.") from None
        if cases.setdefault(case.id, case) is not case:
            raise InputError(f"{path} has two cases with the id {case.id!r}.")
    return list(cases.values())


def _read(path: Location) -> tuple[list[Case], list[Case]]:
    found = parse(read_text(path), path)
    if all(case.draft for case in found):
        raise InputError(f"{path} has {'only drafts, which do not count' if found else 'no cases'}.")
    return [case for case in found if not case.draft], [case for case in found if case.draft]


def _read_lock(path: Location) -> _Lock:
    lock = lock_path(path)
    return read_json(lock, _Lock, "a golden set's lock") if lock.exists() else _Lock(0, {})


def _digests(cases: list[Case]) -> dict[str, str]:
    return dict(sorted((case.id, case.digest) for case in cases))


def _problems(error: pydantic.ValidationError) -> str:
    found = []
    for problem in error.errors():
        where, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            found.append(f"unknown key {where!r}")
        elif problem["type"] == "string_pattern_mismatch":
            found.append(f"{where} is empty")
        else:
            found.append(f"{where}: {message}" if where else message)
    return "; ".join(found)


def _as_json(value: Any) -> Any:
    """TOML has no null and JSON no NaN, so one stands for the other. Dates become the text that JSON would hold."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return msgspec.to_builtins(value)
    return None if isinstance(value, float) and math.isnan(value) else value
