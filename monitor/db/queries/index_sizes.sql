-- An expression's width is in the statistics of the index itself.
SELECT pg_relation_size(c.oid) AS size_bytes, c.reltuples::float8 AS entries,
       (SELECT sum(s.avg_width)::float8 FROM pg_attribute AS a JOIN pg_stats AS s ON s.attname = a.attname
        WHERE a.attrelid = c.oid AND s.schemaname = n.nspname AND s.tablename IN (t.relname, c.relname) AND NOT s.inherited
       ) AS key_bytes
FROM pg_index AS i
JOIN pg_class AS c ON c.oid = i.indexrelid
JOIN pg_class AS t ON t.oid = i.indrelid
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE i.indrelid = %(oid)s::oid AND c.relname = %(name)s
