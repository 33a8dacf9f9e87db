SELECT 'WAL' AS content, sum(size)::float8 AS bytes FROM pg_ls_waldir()
UNION ALL
SELECT 'temporary files', coalesce(sum(size), 0) FROM pg_ls_tmpdir()
UNION ALL
SELECT 'log', CASE WHEN current_setting('logging_collector')::bool THEN (SELECT coalesce(sum(size), 0) FROM pg_ls_logdir()) ELSE 0 END
UNION ALL
SELECT CASE spcname WHEN 'pg_default' THEN 'data' ELSE 'tablespace ' || spcname END, coalesce(pg_tablespace_size(oid), 0)
FROM pg_tablespace
WHERE spcname <> 'pg_global'
