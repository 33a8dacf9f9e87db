SELECT format('%%I.%%I', n.nspname, c.relname) AS name, c.oid::bigint AS oid, pg_stat_get_numscans(c.oid) AS scans,
       pg_stat_get_tuples_returned(c.oid) AS rows_read, i.indrelid::bigint AS table_oid, i.indisunique AS is_unique
FROM pg_index AS i JOIN pg_class AS c ON c.oid = i.indexrelid JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE i.indexrelid = ANY (%(oids)s::text::oid[])
