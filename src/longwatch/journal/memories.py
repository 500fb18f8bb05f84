"""The memory tool's files. Scopes and paths are compared whole, never as patterns."""

from longwatch.errors import InputError
from longwatch.journal.database import Database


def session_scope(session: str) -> str:
    return f"session:{session}"


class Memories:
    def __init__(self, db: Database) -> None:
        self._db = db

    def scopes(self) -> list[str]:
        return [scope for (scope,) in self._db.run("SELECT DISTINCT scope FROM memories ORDER BY scope")]

    def files(self, scope: str) -> dict[str, int]:
        """Each file's path and size in bytes."""
        return dict(self._db.run("SELECT path, bytes FROM memories WHERE scope = ? ORDER BY path", (scope,)))

    def read(self, scope: str, path: str) -> str:
        if not (rows := self._db.run("SELECT text FROM memories WHERE scope = ? AND path = ?", (scope, path))):
            raise InputError(f"The memory scope {scope!r} has no file {path!r}.")
        return str(rows[0][0])

    def erase(self, scope: str) -> int:
        """Delete a scope's files and overwrite their bytes. Returns how many there were."""
        erased = self._db.run("DELETE FROM memories WHERE scope = ? RETURNING 1", (scope,))
        self._db.purge()
        return len(erased)

    def write(self, scope: str, path: str, text: str) -> None:
        self._db.run(
            "INSERT INTO memories VALUES (?, ?, ?, ?) "
            "ON CONFLICT (scope, path) DO UPDATE SET bytes = excluded.bytes, text = excluded.text",
            (scope, path, len(text.encode()), text),
        )

    def move(self, scope: str, old: str, new: str) -> None:
        self._db.run("UPDATE memories SET path = ? WHERE scope = ? AND path = ?", (new, scope, old))

    def delete(self, scope: str, path: str) -> None:
        self._db.run("DELETE FROM memories WHERE scope = ? AND path = ?", (scope, path))

    def note_write(self, session: str, call: str) -> bool:
        """Note a session's latest write. False if it was noted already."""
        sql = (
            "INSERT INTO memory_writes VALUES (?, ?) ON CONFLICT (session) "
            "DO UPDATE SET call = excluded.call WHERE memory_writes.call <> excluded.call RETURNING 1"
        )
        return bool(self._db.run(sql, (session, call)))
