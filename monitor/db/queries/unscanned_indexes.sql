SELECT indexrelid::text AS oid, indrelid::text AS table_oid
FROM pg_index
WHERE indisvalid AND NOT indisunique AND pg_stat_get_numscans(indexrelid) = 0
