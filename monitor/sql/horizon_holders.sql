-- Oldest first. A vacuum's own snapshot holds nothing back, and a statement of a moment does not matter.
SELECT 'session' AS type, pid::text AS name, datname::text AS database,
       greatest(age(backend_xmin), age(backend_xid)) AS age, extract(epoch FROM xact_start)::float8 AS began_at,
       false AS is_catalog_only, state = 'active' AS is_active
FROM pg_stat_activity
WHERE backend_type = 'client backend' AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
  AND xact_start < now() - interval '2 s' AND application_name <> %(own)s
  AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
UNION ALL
SELECT 'prepared', gid, database, age(transaction), extract(epoch FROM prepared)::float8, false, false
FROM pg_prepared_xacts
UNION ALL
SELECT 'slot', slot_name, NULL, age(coalesce(xmin, catalog_xmin)), NULL, xmin IS NULL, active
FROM pg_replication_slots
WHERE xmin IS NOT NULL OR catalog_xmin IS NOT NULL
UNION ALL
SELECT 'standby', coalesce(nullif(application_name, ''), host(client_addr), 'local'), NULL, age(backend_xmin), NULL, false, true
FROM pg_stat_replication
WHERE backend_xmin IS NOT NULL
ORDER BY age DESC, began_at
LIMIT 20
