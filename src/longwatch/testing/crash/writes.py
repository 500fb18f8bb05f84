"""Finds the moments at which a store commits."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from longwatch.journal.sqlite import Sqlite

Side = Literal["before", "after"]

_CHANGE = re.compile(r"\s*(?:INSERT(?: OR \w+)? INTO|REPLACE INTO|UPDATE|DELETE FROM)\s+(\w+)", re.IGNORECASE)


def watch_writes(db: Sqlite, on_write: Callable[[Side, str], None]) -> None:
    """Call `on_write` on each side of every commit that changes something, with what it changes."""
    run = db.run
    tables: list[str] = []
    events: list[str] = []

    def watched(sql: str, values: Sequence[Any] = ()) -> list[Any]:
        with db._mutex:
            inside = db._connection is not None and db._connection.in_transaction
            if not inside:
                tables.clear()
                events.clear()
            if change := _CHANGE.match(sql):
                tables.append(change[1])
                if sql.startswith("INSERT INTO events"):
                    events.append(values[3])
            if not tables or (inside and sql != "COMMIT"):
                return run(sql, values)
            what = ", ".join(events) or f"table {', '.join(dict.fromkeys(tables))}"
            on_write("before", what)
            rows = run(sql, values)
            on_write("after", what)
            return rows

    db.run = watched  # type: ignore[method-assign]
