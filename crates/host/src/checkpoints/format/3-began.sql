-- When the turn's first effect began, in seconds since 1970.
ALTER TABLE turns ADD COLUMN began INTEGER;
