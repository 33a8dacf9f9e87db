SELECT sum(avg_width * (1 - null_frac))::float8 AS bytes
FROM pg_stats
WHERE schemaname = %(schema_name)s AND tablename = %(table)s AND NOT inherited
