"""Each turn's outcome, kept so that a client needs neither the agent nor the session's history to read it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from longwatch.agent.outcome import Outcome
from longwatch.agent.output import Output
from longwatch.errors import ConfigError, InputError, StoreDamaged
from longwatch.journal.store import Store

_PAGE_ROWS = 100


@dataclass(frozen=True)
class Answer:
    session_id: str
    number: int
    """Unique in the store, and rising within a session."""
    outcome: Outcome
    asked: bool
    """It answers a message or a `resume`. Otherwise it follows a decision, and no caller is waiting for it."""


class Outcomes:
    """One session's. `output` reads typed answers."""

    def __init__(self, store: Store, session: str, output: Output | None) -> None:
        self._db, self._session, self._output = store.db, session, output

    def add(self, outcome: Outcome, requests: Sequence[str], unsent: bool) -> None:
        # The typed answer is read from the text again, so only whether there is one is kept.
        data = msgspec.json.encode(replace(outcome, output=outcome.output is not None))
        with self._db.transaction():
            if not self._announce():
                return
            sql = "INSERT INTO outcomes (session, asked, unsent, data) VALUES (?, ?, ?, ?) RETURNING id"
            [(number,)] = self._db.run(sql, (self._session, int(bool(requests)), int(unsent), data))
            self._link(number, requests)

    def repeat(self, number: int, requests: Sequence[str]) -> None:
        with self._db.transaction():
            self._announce()
            self._link(number, requests)

    def _announce(self) -> bool:
        return bool(
            self._db.run("UPDATE sessions SET reports = reports + 1 WHERE id = ? RETURNING 1", (self._session,))
        )

    def _link(self, number: int, requests: Sequence[str]) -> None:
        for id in requests:
            self._db.run("UPDATE requests SET outcome = ? WHERE session = ? AND id = ?", (number, self._session, id))

    def of(self, request: str) -> Outcome | None:
        found = self._db.run("SELECT outcome FROM requests WHERE session = ? AND id = ?", (self._session, request))
        if not found:
            raise InputError(f"Session {self._session!r} has no message with this id.")
        answers = self._read("AND id = ?", found[0][0]) if found[0][0] else []
        return answers[0].outcome if answers else None

    def last(self) -> Answer | None:
        return next(iter(self._read("ORDER BY id DESC LIMIT 1")), None)

    def after(self, number: int) -> list[Answer]:
        return self._read("AND id > ? ORDER BY id LIMIT ?", number, _PAGE_ROWS)

    def unsent(self) -> list[Answer]:
        return self._read("AND unsent = 1 ORDER BY id")

    def sent(self, number: int) -> None:
        self._db.run("UPDATE outcomes SET unsent = 0 WHERE id = ?", (number,))

    def _read(self, which: str, *values: int) -> list[Answer]:
        sql = f"SELECT id, asked, data FROM outcomes WHERE session = ? {which}"
        rows = self._db.run(sql, (self._session, *values))
        return [Answer(self._session, number, self._decode(data), bool(asked)) for number, asked, data in rows]

    def _decode(self, data: bytes) -> Outcome:
        try:
            outcome = msgspec.json.decode(data, type=Outcome)
        except ValueError as error:
            raise StoreDamaged(f"The store {self._db.name} has a damaged outcome of {self._session!r}.") from error
        try:
            output = self._output.read(outcome.text or "") if outcome.output and self._output else None
        except ValueError as error:
            raise ConfigError(f"The answer does not fit the type given as output: {error}") from None
        return replace(outcome, output=output)
