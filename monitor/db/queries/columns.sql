SELECT quote_ident(attname) AS name, attname AS bare_name, format_type(atttypid, NULL) AS type
FROM pg_attribute
WHERE attrelid = %(oid)s::oid AND attnum > 0 AND NOT attisdropped
ORDER BY attnum
