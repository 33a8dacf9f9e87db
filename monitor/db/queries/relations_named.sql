SELECT n.nspname AS schema, c.relname AS name, quote_ident(n.nspname) AS quoted_schema,
       format('%%I.%%I', n.nspname, c.relname) AS qualified_name, c.oid::bigint AS oid, c.relkind::text AS kind
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.relname = ANY (%(names)s::name[]) AND c.relpersistence <> 't'
