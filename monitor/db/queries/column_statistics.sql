-- Silently empty without SELECT on the column, or under row security.
SELECT coalesce(most_common_vals::text::text[], '{}') AS common_values,
       coalesce(most_common_freqs::float8[], '{}') AS common_shares,
       (histogram_bounds::text::text[])[cardinality(histogram_bounds::text::text[])] AS highest
FROM pg_stats
WHERE schemaname = %(schema_name)s AND tablename = %(table)s AND attname = %(column)s AND NOT inherited
