SELECT 'standby' AS type, coalesce(nullif(application_name, ''), host(client_addr), 'local') AS name,
       (replay_lsn - '0/0')::float8 AS position
FROM pg_stat_replication
WHERE replay_lsn IS NOT NULL
UNION ALL
SELECT 'slot', slot_name, (restart_lsn - '0/0')::float8
FROM pg_replication_slots
WHERE restart_lsn IS NOT NULL
