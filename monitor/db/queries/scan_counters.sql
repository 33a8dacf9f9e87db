-- Resetting one index's counters dates the database's too. A crash resets every shared counter.
SELECT extract(epoch FROM now() - (SELECT stats_reset FROM pg_stat_database WHERE datname = current_database()))::float8
           AS reset_seconds_ago,
       extract(epoch FROM now() - least((SELECT stats_reset FROM pg_stat_bgwriter), (SELECT stats_reset FROM pg_stat_archiver)))::float8
           AS begun_seconds_ago,
       current_setting('track_counts')::bool AS is_counting,
       current_setting('in_hot_standby')::bool AS is_standby,
       EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary)
       OR EXISTS (SELECT FROM pg_stat_replication AS r
                  WHERE state IS DISTINCT FROM 'backup'
                    AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = r.pid AND slot_type = 'logical'))
           AS has_standbys
