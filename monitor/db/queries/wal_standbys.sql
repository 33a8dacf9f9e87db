-- A logical consumer may confirm only once a minute, so it is judged by what it has received.
SELECT 'standby' AS type, coalesce(nullif(application_name, ''), host(client_addr), 'local') AS name,
       (CASE WHEN is_logical THEN write_lsn ELSE replay_lsn END - '0/0')::float8 AS position,
       (flush_lsn - '0/0')::float8 AS received, state, pid,
       coalesce(extract(epoch FROM CASE WHEN is_logical THEN write_lag ELSE replay_lag END), 0)::float8 AS reported_delay
FROM pg_stat_replication,
     LATERAL (SELECT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = pid AND slot_type = 'logical')) AS s(is_logical)
WHERE replay_lsn IS NOT NULL AND write_lsn IS NOT NULL
