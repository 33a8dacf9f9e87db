-- Takes no lock on the relations. An index or a TOAST table is given the name of the table that it serves.
SELECT c.oid::bigint AS oid, format('%%I.%%I', n.nspname, t.relname) AS name
FROM pg_class AS c
LEFT JOIN pg_index AS i ON i.indexrelid = c.oid
LEFT JOIN pg_class AS owner ON c.relkind = 't' AND owner.reltoastrelid = c.oid
JOIN pg_class AS t ON t.oid = coalesce(i.indrelid, owner.oid, c.oid)
JOIN pg_namespace AS n ON n.oid = t.relnamespace
WHERE c.oid = ANY (%(oids)s::oid[])
