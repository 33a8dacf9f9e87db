SELECT pid, extract(epoch FROM backend_start)::float8 AS started_at, client_port
FROM pg_stat_activity
WHERE pid = pg_backend_pid()
