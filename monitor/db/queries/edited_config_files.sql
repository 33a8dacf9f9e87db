-- The configuration files that were changed or removed after the server last read them.
WITH RECURSIVE files (path, kind, depth) AS (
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
             -- A list of roles or databases in a file of its own.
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
-- A file that is moved into place keeps its time of modification, but not that of its last change.
WHERE CASE WHEN stat.modification IS NULL THEN path IN (SELECT path FROM loaded)
           ELSE greatest(stat.modification, stat.change) > pg_conf_load_time() END
ORDER BY 1
