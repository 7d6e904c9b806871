-- The Controller's tables. Records are JSON, in the shapes of the `tasks` crate.

CREATE TABLE projects (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE tasks (
    number INTEGER PRIMARY KEY,
    -- These two follow from the records, and are here to be indexed.
    status TEXT NOT NULL,
    busy   INTEGER NOT NULL,
    body   TEXT NOT NULL
) STRICT;

CREATE INDEX tasks_by_status ON tasks (status);
CREATE INDEX busy_tasks ON tasks (number) WHERE busy;

-- A task's records, and under the kind `event` its log.
CREATE TABLE task_records (
    task   INTEGER NOT NULL,
    kind   TEXT NOT NULL,
    number INTEGER NOT NULL,
    body   TEXT NOT NULL,
    PRIMARY KEY (task, kind, number)
) STRICT;

-- The answers to changes that came with a request id.
CREATE TABLE requests (
    id          TEXT PRIMARY KEY,
    at          INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    answer      TEXT NOT NULL
) STRICT;

-- What the user is to hear of, from all tasks in one order.
CREATE TABLE bulletins (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    body   TEXT NOT NULL
) STRICT;
