SELECT format('%%I.%%I', schemaname, indexrelname) AS name, indexrelid::bigint AS oid,
       idx_scan AS scans, idx_tup_read AS rows_read
FROM pg_stat_user_indexes
