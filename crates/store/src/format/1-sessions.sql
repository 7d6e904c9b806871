CREATE TABLE sessions (
    number      INTEGER PRIMARY KEY AUTOINCREMENT,
    id          TEXT NOT NULL UNIQUE,
    root        TEXT NOT NULL,
    cwd         TEXT NOT NULL,
    -- Microseconds since 1970, as are all times.
    created_at  INTEGER NOT NULL,
    -- Its prompts come from a task, not from the user.
    for_task    INTEGER NOT NULL DEFAULT 0,
    forked_from TEXT,
    -- These follow from the events. They change when a turn starts or ends and at an owner's first
    -- commit, never at a step.
    updated_at  INTEGER NOT NULL,
    turns       INTEGER NOT NULL DEFAULT 0,
    turn_id     TEXT,
    model       TEXT,
    preview     TEXT,
    -- These are outside the hash chain.
    archived          INTEGER NOT NULL DEFAULT 0,
    title             TEXT,
    metadata_revision INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX sessions_by_time ON sessions (updated_at);

CREATE TABLE events (
    -- The session's number times 2^32, plus the event's revision, from 1. One tree thus holds the log
    -- in order, and a step writes one page.
    key    INTEGER PRIMARY KEY,
    at     INTEGER NOT NULL,
    digest TEXT NOT NULL,
    body   TEXT NOT NULL
) STRICT;

CREATE INDEX prompts ON events (at)
WHERE body GLOB '{"type":"turn_started"*' OR body GLOB '{"type":"steered"*';

-- Runs of an archived session's events, gzipped, under the key of the last one in each.
CREATE TABLE archives (
    key   INTEGER PRIMARY KEY,
    lines BLOB NOT NULL
) STRICT;
