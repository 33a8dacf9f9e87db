-- pg_stats is silently empty without SELECT on the column, or under row security.
SELECT attname AS bare_name, null_frac::float8 AS null_share, avg_width AS width, n_distinct::float8 AS n_distinct,
       coalesce(most_common_freqs::float8[], '{}') AS common_shares, correlation::float8 AS correlation
FROM pg_stats
WHERE NOT inherited AND tablename = (SELECT relname FROM pg_class WHERE oid = %(oid)s::oid)
  AND schemaname = (SELECT nspname FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace WHERE c.oid = %(oid)s::oid)
