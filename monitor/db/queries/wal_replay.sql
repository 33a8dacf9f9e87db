SELECT (pg_last_wal_replay_lsn() - '0/0')::float8 AS written,
       (pg_last_wal_receive_lsn() - '0/0')::float8 AS received,
       coalesce(nullif(pg_get_wal_replay_pause_state(), 'not paused'),
                (SELECT wait_event FROM pg_stat_activity WHERE backend_type = 'startup'), 'replaying') AS replay_state,
       EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming') AS is_streaming
WHERE current_setting('in_hot_standby')::bool
