SELECT datname::text AS name, datallowconn AND NOT datistemplate AS is_in_use,
       has_database_privilege(oid, 'CONNECT') AS is_open
FROM pg_database
ORDER BY 1
