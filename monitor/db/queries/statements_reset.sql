SELECT stats_reset::text AS reset_at FROM {schema}.pg_stat_statements_info
