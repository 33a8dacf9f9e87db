SELECT datname AS database, stats_reset::text AS reset_at,
       xact_commit AS commits, xact_rollback AS rollbacks,
       tup_returned AS rows_read, tup_inserted AS rows_inserted, tup_updated AS rows_updated, tup_deleted AS rows_deleted,
       blks_read AS blocks_read, temp_bytes, deadlocks, conflicts, sessions
FROM pg_stat_database
WHERE datname IS NOT NULL
