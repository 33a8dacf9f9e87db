SELECT CASE WHEN current_setting('cnpg.config_sha256', true) <> '' THEN 'cloudnativepg'
            -- Patroni moves the user's own file aside, and writes postgresql.conf itself.
            WHEN EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'Patroni%%')
              OR EXISTS (SELECT FROM pg_settings WHERE sourcefile LIKE '%%/postgresql.base.conf') THEN 'patroni'
            WHEN to_regrole('rds_superuser') IS NOT NULL THEN 'rds'
            WHEN to_regrole('cloudsqlsuperuser') IS NOT NULL THEN 'cloudsql'
            WHEN to_regrole('azure_pg_admin') IS NOT NULL THEN 'azure'
            WHEN current_setting('allow_alter_system', true) = 'off'
              OR coalesce(to_regrole('alloydbsuperuser'), to_regrole('neon_superuser'), to_regrole('supabase_admin')) IS NOT NULL
              THEN 'other'
            ELSE 'none' END
