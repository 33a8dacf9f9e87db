SELECT n.nspname AS schema, quote_ident(n.nspname) AS quoted_schema
FROM pg_extension AS e JOIN pg_namespace AS n ON n.oid = e.extnamespace
WHERE e.extname = %(name)s
