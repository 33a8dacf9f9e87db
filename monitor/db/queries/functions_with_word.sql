SELECT format('%%I.%%I', n.nspname, p.proname) AS key, p.prosrc AS text
FROM pg_proc AS p JOIN pg_namespace AS n ON n.oid = p.pronamespace
WHERE n.nspname NOT IN ('pg_catalog', 'information_schema') AND strpos(lower(p.prosrc), %(word)s) > 0
LIMIT 500
