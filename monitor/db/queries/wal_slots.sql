SELECT 'slot' AS type, slot_name AS name, (restart_lsn - '0/0')::float8 AS position, NULL::float8 AS received,
       slot_type AS state, active_pid AS pid, 0::float8 AS reported_delay
FROM pg_replication_slots
WHERE restart_lsn IS NOT NULL
