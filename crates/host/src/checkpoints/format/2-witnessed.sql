-- A turn takes a snapshot only once it has an effect that no witness hears of, if ever. So snapshots have
-- numbers of their own, which are what `folders` counts in.
ALTER TABLE turns ADD COLUMN snapshot INTEGER;
UPDATE turns SET snapshot = number WHERE uncovered IS NULL;

-- The changes that need one of the large files beside the database.
CREATE INDEX large_changes ON changes (turn) WHERE substr(before, 1, 1) = x'06';
