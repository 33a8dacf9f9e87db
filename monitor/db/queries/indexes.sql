SELECT format('%%I.%%I', n.nspname, c.relname) AS name,
       c.relname AS bare_name,
       c.oid::bigint AS oid,
       i.indrelid::bigint AS table_oid,
       am.amname AS method,
       ARRAY(SELECT pg_get_indexdef(i.indexrelid, k, false) FROM generate_series(1, i.indnkeyatts) AS k) AS keys,
       ARRAY(SELECT o.opcname::text
             FROM unnest(i.indclass::oid[]) WITH ORDINALITY AS k(oid, place) JOIN pg_opclass AS o USING (oid)
             ORDER BY k.place) AS operator_classes,
       pg_get_expr(i.indpred, i.indrelid) AS predicate,
       i.indisvalid AS is_valid,
       i.indisunique AS is_unique,
       i.indisunique OR i.indisexclusion OR i.indisreplident AS enforces_something,
       pg_stat_get_numscans(i.indexrelid) AS scans,
       pg_get_indexdef(i.indexrelid) AS definition,
       (SELECT format('%%I.%%I', rn.nspname, r.relname)
        FROM pg_class AS r JOIN pg_namespace AS rn ON rn.oid = r.relnamespace
        WHERE r.oid = coalesce(pg_partition_root(c.oid), c.oid)) AS root_name
FROM pg_index AS i
JOIN pg_class AS c ON c.oid = i.indexrelid
JOIN pg_namespace AS n ON n.oid = c.relnamespace
JOIN pg_am AS am ON am.oid = c.relam
WHERE i.indrelid = ANY (%(oids)s::oid[])
ORDER BY 1
