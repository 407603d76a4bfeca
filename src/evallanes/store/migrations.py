"""The store's schema. `user_version` counts the applied migrations; never edit a released migration."""

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            selection TEXT NOT NULL,  -- digest of which trials were asked for
            setup TEXT NOT NULL,      -- JSON: what a resume must find unchanged
            summary TEXT NOT NULL     -- JSON: RunSummary
        )""",
        """CREATE TABLE attempts (
            id INTEGER PRIMARY KEY,
            run INTEGER NOT NULL REFERENCES runs,
            position INTEGER NOT NULL,  -- of the trial in the run's plan
            result BLOB NOT NULL,       -- JSON: TrialResult
            transcript BLOB             -- JSON: Transcript; null on CI
        )""",
        "CREATE INDEX attempts_of_run ON attempts (run, position)",
        """CREATE TABLE ledger (
            run INTEGER NOT NULL REFERENCES runs,
            call INTEGER NOT NULL,
            purpose TEXT NOT NULL,      -- 'agent' or 'judge'
            reserved INTEGER NOT NULL,  -- picodollars
            settled INTEGER,            -- null while the cost is unknown
            PRIMARY KEY (run, call)
        ) WITHOUT ROWID""",
        """CREATE TABLE records (
            run INTEGER PRIMARY KEY REFERENCES runs,
            body BLOB NOT NULL  -- JSON: what an experiment or a sampling evaluation came to
        )""",
    ),
    (
        """CREATE TABLE replies (
            id INTEGER PRIMARY KEY,
            run INTEGER NOT NULL REFERENCES runs,
            position INTEGER NOT NULL,    -- of the trial in the run's plan; 0 in a command without trials
            created_at INTEGER NOT NULL,  -- seconds since the epoch
            reply BLOB NOT NULL           -- MessagePack: StoredReply
        )""",
        "CREATE INDEX replies_of_run ON replies (run, position)",
    ),
    (
        # Existing transcripts are not rewritten, so this takes constant time and space. See store/transcripts.py.
        """CREATE TABLE texts (
            id INTEGER PRIMARY KEY,
            digest BLOB NOT NULL UNIQUE,
            packed BLOB,  -- like a packed transcript
            content BLOB  -- null if packed
        )""",
    ),
)
