-- The oldest tables, by transaction ids and by multixact ids. A TOAST table counts with its owner.
SELECT format('%%I.%%I', n.nspname, c.relname) AS table, n.nspname IN ('pg_catalog', 'information_schema') AS is_catalog,
       c.oid::bigint AS oid, k.counter, k.age, k.forced_at,
       c.oid IN (SELECT relid FROM pg_stat_progress_vacuum WHERE datname = current_database()) AS is_being_vacuumed
FROM pg_class AS c
JOIN pg_namespace AS n ON n.oid = c.relnamespace
LEFT JOIN pg_class AS toast ON toast.oid = c.reltoastrelid
CROSS JOIN LATERAL (VALUES
    ('transaction', greatest(age(c.relfrozenxid), age(toast.relfrozenxid)),
     (SELECT current_setting('autovacuum_freeze_max_age')::int)),
    ('multixact', greatest(mxid_age(c.relminmxid), mxid_age(toast.relminmxid)),
     (SELECT current_setting('autovacuum_multixact_freeze_max_age')::int))
) AS k (counter, age, forced_at)
WHERE c.relkind IN ('r', 'm') AND c.relfrozenxid <> '0' AND k.age > k.forced_at / 4
  -- No table is older than its database.
  AND (SELECT age(datfrozenxid) > current_setting('autovacuum_freeze_max_age')::int / 4
              OR mxid_age(datminmxid) > current_setting('autovacuum_multixact_freeze_max_age')::int / 4
       FROM pg_database WHERE datname = current_database())
ORDER BY k.age::float8 / k.forced_at DESC, 2, c.relpages DESC
LIMIT 10
