SELECT ARRAY(SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)) AS columns
FROM pg_constraint AS k
WHERE k.contype = 'f' AND k.conrelid = %(oid)s::oid
