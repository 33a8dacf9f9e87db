-- A promotion writes the new timeline's history file.
SELECT extract(epoch FROM modification)::float8 AS at FROM pg_ls_waldir() WHERE name = %(timeline)s || '.history'
