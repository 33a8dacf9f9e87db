SELECT format('%%I.%%I', n.nspname, c.relname) AS name,
       c.relname AS bare_name,
       i.indrelid::bigint AS table_oid,
       am.amname AS method,
       ARRAY(SELECT pg_get_indexdef(i.indexrelid, k, false) FROM generate_series(1, i.indnkeyatts) AS k) AS keys,
       ARRAY(SELECT o.opcname::text
             FROM unnest(i.indclass::oid[]) WITH ORDINALITY AS k(oid, place) JOIN pg_opclass AS o USING (oid)
             ORDER BY k.place) AS operator_classes,
       pg_get_expr(i.indpred, i.indrelid) AS predicate,
       i.indisvalid AS is_valid,
       i.indisunique AS is_unique
FROM pg_index AS i
JOIN pg_class AS c ON c.oid = i.indexrelid
JOIN pg_namespace AS n ON n.oid = c.relnamespace
JOIN pg_am AS am ON am.oid = c.relam
WHERE i.indrelid = ANY (%(oids)s::oid[])
ORDER BY 1
