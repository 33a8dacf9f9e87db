-- Without pg_monitor the type of another role's backend is hidden, but only clients have a role and a database.
WITH clients AS (
    SELECT usesysid, datid FROM pg_stat_activity
    WHERE coalesce(backend_type = 'client backend', usesysid IS NOT NULL AND datid IS NOT NULL)
)
SELECT 'role' AS scope, rolname AS name, rolconnlimit AS allowed, (SELECT count(*) FROM clients WHERE usesysid = r.oid) AS used
FROM pg_roles AS r
WHERE rolconnlimit > 0 AND NOT rolsuper AND rolname <> current_user
UNION ALL
SELECT 'database', datname, datconnlimit, (SELECT count(*) FROM clients WHERE datid = d.oid)
FROM pg_database AS d
WHERE datconnlimit > 0
