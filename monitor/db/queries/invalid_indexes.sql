-- An index is invalid while it is built or dropped too, and its table is then locked against other such work.
SELECT format('%%I.%%I', n.nspname, c.relname) AS name, format('%%I.%%I', n.nspname, t.relname) AS table,
       i.indisunique AS is_unique
FROM pg_index AS i
JOIN pg_class AS c ON c.oid = i.indexrelid
JOIN pg_class AS t ON t.oid = i.indrelid
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE NOT i.indisvalid AND n.nspname <> 'pg_toast'
  -- A partitioned index is only as invalid as a partition's failed build has left it.
  AND NOT (c.relkind = 'I' AND EXISTS (
      SELECT FROM pg_partition_tree(t.oid) AS part JOIN pg_index AS own ON own.indrelid = part.relid
      WHERE part.isleaf AND NOT own.indisvalid))
  AND NOT EXISTS (SELECT FROM pg_stat_progress_create_index WHERE relid = t.oid AND datname = current_database())
ORDER BY 1
