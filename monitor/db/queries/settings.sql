-- Our own session's overrides hide the server's values, so those are read from reset_val or left out.
SELECT name, reset_val AS value, unit, boot_val AS default_value, source
FROM pg_settings
WHERE source NOT IN ('client', 'user', 'database', 'database user') AND name NOT LIKE 'transaction\_%%'
