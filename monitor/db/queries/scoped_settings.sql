SELECT d.datname AS database, r.rolname AS role,
       split_part(entry, '=', 1) AS name, substr(entry, strpos(entry, '=') + 1) AS value
FROM pg_db_role_setting AS s
LEFT JOIN pg_database AS d ON d.oid = s.setdatabase
LEFT JOIN pg_roles AS r ON r.oid = s.setrole
CROSS JOIN unnest(s.setconfig) AS entry
-- From the weakest scope to the strongest.
ORDER BY s.setrole <> 0, s.setdatabase <> 0
