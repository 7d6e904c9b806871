-- A passage is the text of a run of events, and starts at the event with this key. The terms refer to it
-- by a small number, since a key in each entry would take a third of the index.
CREATE TABLE starts (
    passage INTEGER PRIMARY KEY AUTOINCREMENT,
    key     INTEGER NOT NULL UNIQUE,
    -- The revision of its last event.
    last    INTEGER NOT NULL
) STRICT;

-- Neither table keeps the text. The second has what trigrams cannot find (one or two characters), and
-- what they find slowly (the seams between words).
CREATE VIRTUAL TABLE passages USING fts5 (
    text, content = '', contentless_delete = 1, tokenize = 'trigram case_sensitive 1'
);
CREATE VIRTUAL TABLE terms USING fts5 (
    text, content = '', contentless_delete = 1, tokenize = 'ascii', detail = none
);

-- How far each session is indexed.
CREATE TABLE progress (
    number     INTEGER PRIMARY KEY,
    revision   INTEGER NOT NULL,
    digest     TEXT NOT NULL,
    -- The session's recency, if it had no owner: while that stands, nothing has been added.
    settled_at INTEGER
) STRICT;
