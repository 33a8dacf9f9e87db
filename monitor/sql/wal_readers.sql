SELECT 'standby' AS type, coalesce(nullif(application_name, ''), host(client_addr), 'local') AS name,
       (replay_lsn - '0/0')::float8 AS position, (flush_lsn - '0/0')::float8 AS received, state, pid,
       coalesce(extract(epoch FROM replay_lag), 0)::float8 AS reported_delay
FROM pg_stat_replication
WHERE replay_lsn IS NOT NULL
UNION ALL
SELECT 'slot', slot_name, (restart_lsn - '0/0')::float8, NULL, slot_type, active_pid, 0
FROM pg_replication_slots
WHERE restart_lsn IS NOT NULL
