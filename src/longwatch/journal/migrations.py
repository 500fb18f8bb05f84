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
    [
        # Outlives the sessions that it came from, so it holds hashes in place of keys, arguments and customers.
        """CREATE TABLE effects (
            match TEXT NOT NULL,
            id TEXT NOT NULL,
            session TEXT NOT NULL,
            arguments TEXT NOT NULL,
            call_key TEXT NOT NULL,
            state TEXT NOT NULL,
            runner TEXT, -- the process whose attempt has not ended
            reserved TEXT NOT NULL,
            result TEXT,
            PRIMARY KEY (match, id)
        )""",
        "CREATE INDEX effects_by_session ON effects (session)",
        "CREATE TABLE totals (bucket TEXT PRIMARY KEY, amount TEXT NOT NULL)",
        """CREATE TABLE inbox (
            id TEXT PRIMARY KEY,
            session TEXT NOT NULL,
            seq BIGINT NOT NULL, -- the event that holds the item
            kind TEXT NOT NULL,
            queue TEXT NOT NULL,
            rank INTEGER NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            deadline DOUBLE PRECISION,
            state TEXT NOT NULL DEFAULT 'open',
            decided_by TEXT,
            decided_at DOUBLE PRECISION,
            resolution TEXT,
            precedent INTEGER NOT NULL DEFAULT 0
        )""",
        "CREATE INDEX inbox_by_state ON inbox (state, rank, deadline)",
        "CREATE INDEX inbox_by_session ON inbox (session)",
        """CREATE TABLE outbox (
            item TEXT PRIMARY KEY,
            session TEXT NOT NULL,
            channel TEXT NOT NULL,
            attempts INTEGER NOT NULL DEFAULT 0,
            due_at DOUBLE PRECISION NOT NULL
        )""",
    ],
    [
        # A conversation under `open_session`, or a branch, is exported and erased with the session that owns it.
        "ALTER TABLE sessions ADD COLUMN owner TEXT",
        "CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL",
        """CREATE TABLE prefixes (
            hash TEXT NOT NULL,
            session TEXT NOT NULL,
            asked_seq BIGINT NOT NULL,
            config TEXT NOT NULL,
            continues INTEGER NOT NULL,
            is_tip INTEGER NOT NULL,
            replied_seq BIGINT NOT NULL,
            exact TEXT NOT NULL,
            loose TEXT NOT NULL,
            fate TEXT NOT NULL,
            hidden INTEGER NOT NULL,
            PRIMARY KEY (session, asked_seq, hash)
        )""",
        "CREATE INDEX prefixes_by_hash ON prefixes (hash, exact, config, is_tip)",
        "CREATE INDEX prefix_tips ON prefixes (session) WHERE is_tip = 1",
    ],
    [
        # A subagent's tree shares one budget.
        "ALTER TABLE sessions ADD COLUMN root TEXT",
        "ALTER TABLE sessions ADD COLUMN tokens BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE sessions ADD COLUMN usd DOUBLE PRECISION DEFAULT 0",
        "ALTER TABLE sessions ADD COLUMN held_tokens BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE sessions ADD COLUMN held_usd DOUBLE PRECISION NOT NULL DEFAULT 0",
        "CREATE INDEX sessions_by_root ON sessions (root) WHERE root IS NOT NULL",
    ],
    [
        """CREATE TABLE memories (
            scope TEXT NOT NULL,
            path TEXT NOT NULL,
            bytes BIGINT NOT NULL,
            text TEXT NOT NULL,
            PRIMARY KEY (scope, path)
        )""",
        # Each session's latest write, so that a crash before its result is recorded cannot apply it twice.
        "CREATE TABLE memory_writes (session TEXT PRIMARY KEY, call TEXT NOT NULL)",
    ],
    [
        "CREATE TABLE jobs (name TEXT PRIMARY KEY, fingerprint TEXT NOT NULL)",
        """CREATE TABLE job_items (
            job TEXT NOT NULL,
            n BIGINT NOT NULL,
            id TEXT NOT NULL,
            kind TEXT NOT NULL,
            hash TEXT NOT NULL,
            text TEXT,
            path TEXT,
            state TEXT NOT NULL DEFAULT 'queued',
            submission TEXT,
            attempts INTEGER NOT NULL DEFAULT 0,
            resends INTEGER NOT NULL DEFAULT 0,
            cut_offs INTEGER NOT NULL DEFAULT 0,
            model TEXT,
            error TEXT,
            answer TEXT,
            PRIMARY KEY (job, n)
        )""",
        "CREATE UNIQUE INDEX job_items_by_id ON job_items (job, id)",
        "CREATE INDEX job_items_by_state ON job_items (job, state, n)",
        """CREATE TABLE job_submissions (
            key TEXT PRIMARY KEY,
            job TEXT NOT NULL,
            size BIGINT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL,
            batch TEXT, -- NULL until the API is known to have it
            is_open INTEGER NOT NULL DEFAULT 1
        )""",
        """CREATE TABLE job_costs (
            job TEXT NOT NULL,
            model TEXT NOT NULL,
            route TEXT NOT NULL,
            calls BIGINT NOT NULL,
            spend TEXT NOT NULL,
            PRIMARY KEY (job, model, route)
        )""",
    ],
    [
        "ALTER TABLE inbox ADD COLUMN claimed_by TEXT",
        "CREATE INDEX inbox_decided ON inbox (decided_at) WHERE state <> 'open'",
        # Both change once a run. An index on a column that changes at each step would slow every commit.
        "ALTER TABLE sessions ADD COLUMN listed_at DOUBLE PRECISION NOT NULL DEFAULT 0",
        "ALTER TABLE sessions ADD COLUMN uncounted INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE sessions ADD COLUMN counted_seq BIGINT NOT NULL DEFAULT 0",
        "ALTER TABLE sessions ADD COLUMN count_position TEXT NOT NULL DEFAULT '{}'",
        "UPDATE sessions SET listed_at = updated_at, uncounted = CASE last_seq WHEN 0 THEN 0 ELSE 1 END",
        "CREATE INDEX sessions_listed ON sessions (listed_at)",
        "CREATE INDEX sessions_uncounted ON sessions (id) WHERE uncounted = 1",
        """CREATE TABLE tallies (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            hour BIGINT NOT NULL,
            model TEXT NOT NULL,
            version TEXT NOT NULL,
            counts TEXT NOT NULL
        )""",
        "CREATE INDEX tallies_by_hour ON tallies (hour)",
        """CREATE TABLE silences (
            session TEXT NOT NULL,
            seq BIGINT NOT NULL,
            hour BIGINT NOT NULL,
            model TEXT NOT NULL,
            version TEXT NOT NULL,
            clause TEXT NOT NULL
        )""",
        "CREATE INDEX silences_by_session ON silences (session)",
        "CREATE INDEX silences_by_hour ON silences (hour, model, version, clause)",
        """CREATE TABLE verdicts (
            session TEXT NOT NULL,
            seq BIGINT NOT NULL,
            verdict TEXT NOT NULL,
            given_by TEXT NOT NULL,
            given_at DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (session, seq)
        )""",
    ],
    [
        "ALTER TABLE jobs ADD COLUMN form TEXT",  # the schema that reviewers' corrections are checked against
        """CREATE TABLE reviews (
            id TEXT PRIMARY KEY,
            source TEXT NOT NULL, -- a job's name, or a routed file's
            is_job INTEGER NOT NULL,
            position BIGINT NOT NULL,
            field TEXT NOT NULL,
            item TEXT NOT NULL,
            kind TEXT NOT NULL,
            value TEXT NOT NULL,
            confidence DOUBLE PRECISION,
            score DOUBLE PRECISION,
            excerpt TEXT,
            page INTEGER,
            reason TEXT NOT NULL,
            weight DOUBLE PRECISION,
            place DOUBLE PRECISION NOT NULL,
            filling TEXT NOT NULL, -- the last queueing that chose it
            state TEXT NOT NULL DEFAULT 'open',
            correction TEXT,
            decided_by TEXT,
            decided_at DOUBLE PRECISION
        )""",
        "CREATE UNIQUE INDEX reviews_by_field ON reviews (source, position, field)",
        "CREATE INDEX reviews_by_source ON reviews (source, state, reason, place, id)",
        "CREATE INDEX reviews_open ON reviews (reason, place, id) WHERE state = 'open'",
    ],
    [
        # Only for the sessions that Temporal's workers run. Temporal knows a session by its life, never by its id.
        "ALTER TABLE sessions ADD COLUMN task_queue TEXT",
        "ALTER TABLE sessions ADD COLUMN reported_seq BIGINT NOT NULL DEFAULT 0",  # turns up to here have outcomes
        "ALTER TABLE sessions ADD COLUMN reports BIGINT NOT NULL DEFAULT 0",  # what waiting clients watch
        "CREATE INDEX sessions_by_life ON sessions (life) WHERE task_queue IS NOT NULL",
        """CREATE TABLE wakes (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            session TEXT NOT NULL,
            life TEXT NOT NULL,
            task_queue TEXT NOT NULL,
            due_at DOUBLE PRECISION NOT NULL
        )""",
        "CREATE INDEX wakes_by_session ON wakes (session)",
        """CREATE TABLE requests (
            session TEXT NOT NULL,
            id TEXT NOT NULL,
            checksum BIGINT, -- of the message; NULL asks to resume
            after_seq BIGINT NOT NULL,
            outcome BIGINT,
            PRIMARY KEY (session, id)
        )""",
        """CREATE TABLE outcomes (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            session TEXT NOT NULL,
            asked INTEGER NOT NULL,
            unsent INTEGER NOT NULL, -- to the worker's callback
            data BLOB NOT NULL
        )""",
        "CREATE INDEX outcomes_by_session ON outcomes (session, id)",
    ],
]
