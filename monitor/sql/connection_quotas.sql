WITH clients AS (SELECT usesysid, datid FROM pg_stat_activity WHERE backend_type = 'client backend')
SELECT 'role' AS scope, rolname AS name, rolconnlimit AS allowed, (SELECT count(*) FROM clients WHERE usesysid = r.oid) AS used
FROM pg_roles AS r
WHERE rolconnlimit > 0 AND NOT rolsuper AND rolname <> current_user
UNION ALL
SELECT 'database', datname, datconnlimit, (SELECT count(*) FROM clients WHERE datid = d.oid)
FROM pg_database AS d
WHERE datconnlimit > 0
