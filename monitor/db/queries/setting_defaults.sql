SELECT name, boot_val AS default_value, unit, reset_val AS value, context, source, sourcefile AS file
FROM pg_settings
WHERE name = %(name)s
