-- Without text, which the server would have to read from a file. Nested statements are part of their caller's time.
SELECT s.queryid::text AS key, d.datname AS database, pg_get_userbyid(s.userid) AS role,
       s.calls, (s.total_exec_time + s.total_plan_time) / 1000 AS seconds, s.rows,
       s.shared_blks_hit + s.shared_blks_read + s.local_blks_hit + s.local_blks_read AS blocks,
       s.shared_blks_read AS blocks_read, s.temp_blks_written AS temp_blocks, s.wal_bytes::float8 AS wal_bytes,
       s.wal_records, NULL AS past
FROM {schema}.pg_stat_statements(false) AS s
JOIN pg_database AS d ON d.oid = s.dbid
WHERE s.queryid IS NOT NULL AND s.toplevel
