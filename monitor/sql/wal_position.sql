SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0')::float8 AS written,
       CASE WHEN pg_is_in_recovery() THEN (pg_last_wal_receive_lsn() - '0/0')::float8 END AS received,
       CASE WHEN pg_is_in_recovery() THEN coalesce(
           nullif(pg_get_wal_replay_pause_state(), 'not paused'),
           (SELECT wait_event FROM pg_stat_activity WHERE backend_type = 'startup'), 'replaying') END AS replay_state,
       EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming') AS is_streaming,
       pg_is_in_recovery() AS is_standby,
       CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END AS timeline
