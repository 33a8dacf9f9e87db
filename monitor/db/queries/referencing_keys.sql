-- The foreign keys that point at a table. A partition's copies are left out.
SELECT format('%%I.%%I.%%I', n.nspname, c.relname, k.conname) AS name, n.nspname AS schema, c.relname AS table,
       ARRAY(SELECT quote_ident(a.attname) FROM unnest(k.conkey) WITH ORDINALITY AS u(attnum, place)
             JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (k.conrelid, u.attnum) ORDER BY u.place) AS columns,
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)) AS referenced,
       k.confdeltype = 'c' AS cascades
FROM pg_constraint AS k JOIN pg_class AS c ON c.oid = k.conrelid JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE k.contype = 'f' AND k.conparentid = 0 AND k.confrelid IN (%(oid)s::oid, pg_partition_root(%(oid)s::oid))
ORDER BY 1
