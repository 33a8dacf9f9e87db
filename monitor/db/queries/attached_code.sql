-- The triggers, checks, defaults and policies of some relations, and the functions of users that they or a view call.
WITH RECURSIVE reached AS (
    SELECT unnest(%(oids)s::oid[]) AS oid
    UNION
    SELECT d.refobjid
    FROM reached AS r
    JOIN pg_rewrite AS w ON w.ev_class = r.oid AND w.ev_type = '1'
    JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, w.oid, 'pg_class'::regclass)
), attached (type, relation, name, class, oid, has_subquery) AS (
    SELECT 'trigger', tgrelid, tgname, 'pg_trigger'::regclass, oid, false
    FROM pg_trigger
    WHERE tgrelid = %(written)s::oid AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & %(events)s <> 0
    UNION ALL
    SELECT 'constraint', conrelid, conname, 'pg_constraint'::regclass, oid, false
    FROM pg_constraint
    WHERE conrelid = %(written)s::oid AND contype = 'c' AND %(events)s & 20 <> 0
    UNION ALL
    SELECT 'column', adrelid, attname, 'pg_attrdef'::regclass, d.oid, false
    FROM pg_attrdef AS d JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    WHERE adrelid = %(written)s::oid AND %(events)s & 4 <> 0
    UNION ALL
    SELECT 'policy', polrelid, polname, 'pg_policy'::regclass, p.oid, concat(polqual, polwithcheck) LIKE '%%SUBLINK%%'
    FROM pg_policy AS p JOIN pg_class AS c ON c.oid = polrelid
    WHERE polrelid IN (SELECT oid FROM reached) AND c.relrowsecurity
    UNION ALL
    SELECT 'view', ev_class, NULL, 'pg_rewrite'::regclass, w.oid, false
    FROM pg_rewrite AS w JOIN pg_class AS c ON c.oid = ev_class
    WHERE ev_class IN (SELECT oid FROM reached) AND c.relkind = 'v'
)
SELECT DISTINCT a.type, format('%%I.%%I', n.nspname, c.relname) AS relation, quote_ident(a.name) AS name,
       quote_ident(fn.nspname) || '.' || quote_ident(f.proname) AS function
FROM attached AS a
JOIN pg_class AS c ON c.oid = a.relation
JOIN pg_namespace AS n ON n.oid = c.relnamespace
LEFT JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = (a.class, a.oid, 'pg_proc'::regclass)
LEFT JOIN pg_proc AS f ON f.oid = d.refobjid
LEFT JOIN pg_namespace AS fn ON fn.oid = f.pronamespace
WHERE f.oid IS NOT NULL OR a.has_subquery
ORDER BY 1, 2, 3, 4
