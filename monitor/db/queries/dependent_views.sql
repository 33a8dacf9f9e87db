SELECT DISTINCT r.ev_class::regclass::text AS value
FROM pg_depend AS d JOIN pg_rewrite AS r ON r.oid = d.objid AND r.ev_type = '1'
WHERE (d.classid, d.refclassid) = ('pg_rewrite'::regclass, 'pg_class'::regclass)
  AND d.refobjid = to_regclass(%(name)s) AND r.ev_class <> d.refobjid
ORDER BY 1
