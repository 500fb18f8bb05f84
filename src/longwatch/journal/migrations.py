"""The store's tables, as numbered steps. A released step never changes; add another."""

MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE sessions (
            id TEXT PRIMARY KEY,
            life TEXT NOT NULL, -- differs when an erased id is used again
            created_at DOUBLE PRECISION NOT NULL,
            updated_at DOUBLE PRECISION NOT NULL,
            fence BIGINT NOT NULL DEFAULT 0,
            last_seq BIGINT NOT NULL DEFAULT 0,
            status TEXT NOT NULL DEFAULT 'new'
        )""",
        """CREATE TABLE events (
            session TEXT NOT NULL,
            seq BIGINT NOT NULL,
            at DOUBLE PRECISION NOT NULL,
            kind TEXT NOT NULL,
            checksum BIGINT NOT NULL,
            data BLOB NOT NULL,
            PRIMARY KEY (session, seq)
        )""",
        # Events that anyone may leave for the session's one writer to take in.
        """CREATE TABLE mail (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            session TEXT NOT NULL,
            checksum BIGINT NOT NULL,
            data BLOB NOT NULL
        )""",
        "CREATE INDEX mail_by_session ON mail (session, id)",
        # Only a shortcut: deleting a row costs one slow open.
        """CREATE TABLE checkpoints (
            session TEXT PRIMARY KEY,
            data BLOB NOT NULL
        )""",
        """CREATE TABLE cooldowns (
            endpoint TEXT NOT NULL,
            model TEXT NOT NULL,
            wait_until DOUBLE PRECISION NOT NULL,
            down_until DOUBLE PRECISION NOT NULL,
            reason TEXT NOT NULL,
            PRIMARY KEY (endpoint, model)
        )""",
    ],
]
