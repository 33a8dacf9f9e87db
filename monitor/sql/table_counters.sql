SELECT format('%%I.%%I', schemaname, s.relname) AS name, relid::bigint AS oid,
       seq_scan AS sequential_scans, seq_tup_read AS sequential_rows, coalesce(idx_scan, 0) AS index_scans,
       n_tup_ins AS inserted, n_tup_upd AS updated, n_tup_del AS deleted,
       n_dead_tup AS dead_rows, n_mod_since_analyze AS unanalyzed_rows, n_tup_hot_upd AS hot_updated,
       n_live_tup AS live_rows, extract(epoch FROM greatest(last_vacuum, last_autovacuum))::float8 AS vacuumed_at,
       coalesce(c.reloptions, '{}') AS options
FROM pg_stat_user_tables AS s JOIN pg_class AS c ON c.oid = s.relid
