SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END - '0/0')::float8 AS written,
       CASE WHEN pg_is_in_recovery() THEN (pg_last_wal_receive_lsn() - '0/0')::float8 END AS received
