-- Contents by their SHA-256, in parts of a megabyte.
CREATE TABLE contents (hash BLOB NOT NULL, part INTEGER NOT NULL, bytes BLOB NOT NULL, UNIQUE (hash, part));

-- The root as turns found it. Turn n saw the rows with since <= n < until; the newest have no until.
CREATE TABLE folders (path BLOB NOT NULL, since INTEGER NOT NULL, until INTEGER, listing BLOB NOT NULL);
CREATE UNIQUE INDEX newest_folders ON folders (path) WHERE until IS NULL;
CREATE INDEX older_folders ON folders (until) WHERE until IS NOT NULL;

CREATE TABLE turns (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL,
    id TEXT NOT NULL,
    area BLOB NOT NULL,
    state TEXT NOT NULL,
    -- The limit for which the turn has no snapshot, or has lost it.
    uncovered TEXT,
    -- Whether a command ran without one.
    blind INTEGER NOT NULL DEFAULT 0,
    -- Orders the undos and redos.
    acted INTEGER
);
CREATE INDEX turns_by_session ON turns (session);

-- The forks that share a turn with its session.
CREATE TABLE heirs (session TEXT NOT NULL, turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE, UNIQUE (session, turn));
CREATE INDEX heirs_by_turn ON heirs (turn);

-- A path's rows are in the order of their row ids.
CREATE TABLE changes (
    turn INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    path BLOB NOT NULL,
    cause TEXT NOT NULL,
    before BLOB NOT NULL,
    after BLOB NOT NULL
);
CREATE INDEX changes_by_path ON changes (turn, path);

-- The size of the file, in pages, when unused contents were last deleted.
CREATE TABLE swept (pages INTEGER NOT NULL);
INSERT INTO swept VALUES (0);
