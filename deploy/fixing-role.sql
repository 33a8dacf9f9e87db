-- The optional fixing role, for admin_dsn. Nothing runs this file for you.
-- Give it a password in psql with \password pgmedic_fixer, and put that in admin_password_file.
DO $$
BEGIN
    IF to_regrole('pgmedic_fixer') IS NULL THEN
        CREATE ROLE pgmedic_fixer LOGIN;
    END IF;
END $$;

-- A reload reads every configuration file. This function lists the files with edits that are not loaded yet, so that
-- a fix does not activate them by accident. It does not show their contents.
-- Run this file as a superuser in admin_dsn's database.
DO $do$
BEGIN
    IF current_setting('is_superuser') = 'off' THEN
        RETURN;
    END IF;
    PERFORM set_config('search_path', 'pg_catalog, pg_temp', true);
    CREATE SCHEMA IF NOT EXISTS pgmedic_fixes;
    IF NOT (SELECT rolsuper FROM pg_namespace JOIN pg_roles AS r ON r.oid = nspowner WHERE nspname = 'pgmedic_fixes') THEN
        RAISE 'The schema pgmedic_fixes belongs to another role: rename or drop it.';
    END IF;
    DROP FUNCTION IF EXISTS pgmedic_fixes.edited_config_files();
    CREATE FUNCTION pgmedic_fixes.edited_config_files() RETURNS SETOF text
    LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
    AS $body$
        WITH /* pgmedic */ RECURSIVE files (path, kind, depth) AS (
            SELECT setting, CASE WHEN name = 'config_file' THEN 'settings' WHEN name ~ '^ssl' THEN 'other' ELSE 'rules' END COLLATE "C", 0
            FROM (SELECT name, setting COLLATE "C" FROM pg_settings) AS s
            WHERE name IN ('config_file', 'hba_file', 'ident_file')
               OR name ~ '^ssl_.*_(file|dir)$' AND setting <> '' AND current_setting('ssl')::bool
            UNION ALL
            SELECT CASE WHEN next.name ~ '^/' THEN '' WHEN f.kind ~ 'folder' THEN f.path || '/'
                        ELSE regexp_replace(f.path, '[^/]*$', '') END || next.name,
                   CASE WHEN next.is_folder THEN f.kind || ' folder' ELSE replace(f.kind, ' folder', '') END, f.depth + 1
            FROM files AS f,
                 LATERAL (SELECT CASE WHEN f.kind IN ('settings', 'rules')
                                      THEN encode(pg_read_binary_file(f.path, 0, 16777216, true), 'escape') END) AS t (content),
                 LATERAL (
                     SELECT coalesce(m[2], m[3], m[4]) AS name, coalesce(lower(m[1]) = '_dir', false) AS is_folder
                     FROM regexp_matches(content, '^\s*include(_dir|_if_exists)?[ \t=]+(?:''([^'']+)''|"([^"]+)"|([^\s#''"]+))', 'gin') AS m
                     UNION ALL
                     SELECT coalesce(m[1], m[2]), false
                     FROM regexp_matches(regexp_replace(content, '#.*', '', 'gn'), '(?:^|[\s,])@(?:"([^"]+)"|([^\s,"]+))', 'gn') AS m
                     WHERE f.kind = 'rules'
                     UNION ALL
                     SELECT name, false FROM pg_ls_dir(CASE WHEN f.kind ~ 'folder' THEN f.path END, true, false) AS name
                     WHERE name ~ '^[^.].*\.conf$'
                 ) AS next
            WHERE f.depth < 20
        ), loaded (path) AS (
            SELECT sourcefile FROM pg_settings WHERE sourcefile IS NOT NULL
        )
        SELECT DISTINCT path
        FROM (SELECT path FROM files UNION SELECT path FROM loaded UNION SELECT sourcefile FROM pg_file_settings
              UNION SELECT current_setting('data_directory') || '/postgresql.auto.conf') AS named,
             LATERAL pg_stat_file(path, true) AS stat
        WHERE CASE WHEN stat.modification IS NULL THEN path IN (SELECT path FROM loaded)
                   ELSE greatest(stat.modification, stat.change) > pg_conf_load_time() END
        ORDER BY 1
    $body$;
    REVOKE ALL ON FUNCTION pgmedic_fixes.edited_config_files() FROM PUBLIC;
    GRANT USAGE ON SCHEMA pgmedic_fixes TO pgmedic_fixer;
    GRANT EXECUTE ON FUNCTION pgmedic_fixes.edited_config_files() TO pgmedic_fixer;
END $do$;

-- Grant only what you want it to do. If a fix needs a grant that is missing, it is refused and names the grant.

-- To cancel or terminate sessions, except those of superusers.
GRANT pg_signal_backend TO pgmedic_fixer;

-- For ANALYZE, VACUUM, indexes and repairs, it must be a member of the role that owns the tables.
--GRANT the_owner_of_your_tables TO pgmedic_fixer;

-- To change these settings, from PostgreSQL 15 on. Run the second grant in admin_dsn's database.
--GRANT ALTER SYSTEM ON PARAMETER work_mem, max_wal_size TO pgmedic_fixer;
--GRANT EXECUTE ON FUNCTION pg_reload_conf() TO pgmedic_fixer;
