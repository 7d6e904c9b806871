-- Orders the sessions by their last use, whatever the clock does. See `recency.rs`.
ALTER TABLE sessions ADD COLUMN recency INTEGER NOT NULL DEFAULT 0;
UPDATE sessions SET recency = updated_at;
DROP INDEX sessions_by_time;
CREATE INDEX sessions_by_recency ON sessions (recency);

-- How many events a fork or an import brought along. It is 0 in those of format 1.
ALTER TABLE sessions ADD COLUMN copied INTEGER NOT NULL DEFAULT 0;

-- The events that are a prompt or input during a turn, archived ones too. Imported ones are left out.
DROP INDEX prompts;
CREATE TABLE prompts (
    key     INTEGER PRIMARY KEY,
    recency INTEGER NOT NULL
) STRICT;
CREATE INDEX prompts_by_recency ON prompts (recency);

CREATE TRIGGER forget_prompts AFTER DELETE ON sessions BEGIN
    DELETE FROM prompts WHERE key BETWEEN old.number << 32 AND (old.number << 32) | 0xffffffff;
END;
