SELECT format('%%I.%%I', schemaname, indexrelname) AS name, indexrelid::bigint AS oid,
       idx_scan AS scans, idx_tup_read AS rows_read, relid::bigint AS table_oid, indisunique AS is_unique
FROM pg_stat_user_indexes JOIN pg_index USING (indexrelid)
