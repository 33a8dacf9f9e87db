SELECT c.oid::bigint AS oid, has_sequence_privilege(q.seqrelid, 'SELECT, USAGE') AS is_readable,
       {fetches} AS fetches
FROM pg_sequence AS q JOIN pg_class AS c ON c.oid = q.seqrelid
WHERE c.relpersistence = 'p' OR c.relpersistence = 'u' AND NOT current_setting('in_hot_standby')::bool
