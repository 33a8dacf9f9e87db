SELECT (pg_current_wal_lsn() - '0/0')::float8 AS written, NULL::float8 AS received, NULL AS replay_state, false AS is_streaming
WHERE NOT current_setting('in_hot_standby')::bool
