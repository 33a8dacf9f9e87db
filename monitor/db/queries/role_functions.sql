-- Whether role.sql has been run here. Functions that an application has made under those names are never called.
SELECT count(*) = 2 AND bool_and(
           p.prosecdef AND has_function_privilege(p.oid, 'EXECUTE') AND has_schema_privilege(n.oid, 'USAGE')
           AND (SELECT bool_and(rolsuper OR rolcreaterole) FROM pg_roles WHERE oid IN (p.proowner, n.nspowner))
       ) AS are_there
FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
WHERE n.nspname = 'pgmedic' AND p.proname IN ('sequence_positions', 'column_statistics')
