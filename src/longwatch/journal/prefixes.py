"""Where each request that the middleware has seen stands in the journal, by the hash of its whole history."""

from typing import NamedTuple

from longwatch.journal.store import Store


class Prefix(NamedTuple):
    hash: str
    session: str
    asked_seq: int  # the last event of the request
    config: str  # the system prompt's hash
    continues: bool = False  # the request ended in an unfinished reply
    is_tip: bool = True  # nothing has been asked in its session since
    replied_seq: int = 0
    exact: str = ""  # the hash of the reply as the caller got it
    loose: str = ""  # the same without its thinking
    fate: str = ""
    hidden: bool = False  # the reply took turns that the caller never saw


def find(store: Store, hash: str, config: str, **equal: str | int) -> Prefix | None:
    """Of several conversations that have come this far alike, the one that this caller most likely continues."""
    where = "".join(f" AND {column} = ?" for column in equal)
    sql = f"SELECT {', '.join(Prefix._fields)} FROM prefixes WHERE hash = ?{where}"
    for narrower, values in ((" AND config = ? AND is_tip = 1", [config]), (" AND config = ?", [config]), ("", [])):
        if rows := store.db.run(f"{sql}{narrower} LIMIT 1", (hash, *equal.values(), *values)):
            return Prefix._make(rows[0])
    return None


def history_hash(store: Store, alias: Prefix) -> str:
    """A reply on a server-held thread has a second row, found by its id. This is the hash in its first."""
    sql = "SELECT hash FROM prefixes WHERE session = ? AND asked_seq = ? AND hash <> ?"
    return str(store.db.run(sql, (alias.session, alias.asked_seq, alias.hash))[0][0])


def is_known(store: Store, hash: str) -> bool:
    return bool(store.db.run("SELECT 1 FROM prefixes WHERE hash = ? LIMIT 1", (hash,)))


def is_tip(store: Store, row: Prefix) -> bool:
    sql = "SELECT is_tip, replied_seq FROM prefixes WHERE session = ? AND asked_seq = ? AND hash = ?"
    return store.db.run(sql, (row.session, row.asked_seq, row.hash)) == [(1, row.replied_seq)]


def save(store: Store, row: Prefix) -> None:
    store.db.run(
        "UPDATE prefixes SET is_tip = 0 WHERE session = ? AND is_tip = 1 AND asked_seq < ?",
        (row.session, row.asked_seq),
    )
    store.db.run(
        f"INSERT INTO prefixes ({', '.join(Prefix._fields)}) VALUES ({', '.join('?' * len(row))}) "
        "ON CONFLICT (session, asked_seq, hash) DO UPDATE SET replied_seq = excluded.replied_seq, "
        "exact = excluded.exact, loose = excluded.loose, fate = excluded.fate, hidden = excluded.hidden",
        [int(value) if isinstance(value, bool) else value for value in row],
    )
