SELECT name, boot_val AS default_value, unit
FROM pg_settings
WHERE name = %(name)s
