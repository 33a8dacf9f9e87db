SELECT attname AS bare_name, null_frac::float8 AS null_share, avg_width AS width, n_distinct::float8 AS n_distinct,
       coalesce(most_common_freqs::float8[], '{}') AS common_shares, correlation::float8 AS correlation
FROM pgmedic.column_statistics(%(oid)s::oid)
