SELECT name, boot_val AS default_value, unit, context = 'postmaster' AS needs_restart
FROM pg_settings
WHERE name = %(name)s
