-- The functions that writing, analysing or refreshing some relations can call, each with the role that chose the call.
-- pg_depend leaves out what is built in, so they are taken from the stored expression trees.
WITH RECURSIVE reached (class, oid) AS (
    SELECT 'relation', unnest(%(relations)s::oid[])
    UNION
    SELECT 'type', unnest(%(types)s::oid[])
    UNION
    SELECT next.class, next.oid
    FROM reached AS r, LATERAL (
        SELECT 'relation' AS class, inhrelid AS oid FROM pg_inherits WHERE r.class = 'relation' AND inhparent = r.oid
        UNION ALL
        SELECT 'type', atttypid FROM pg_attribute
        WHERE attrelid = CASE r.class WHEN 'relation' THEN r.oid ELSE (SELECT typrelid FROM pg_type AS t WHERE t.oid = r.oid) END
        UNION ALL
        SELECT 'type', part
        FROM pg_type AS t LEFT JOIN pg_range AS g ON t.oid IN (g.rngtypid, g.rngmultitypid),
             unnest(ARRAY[t.typbasetype, t.typelem, g.rngsubtype]) AS part
        WHERE r.class = 'type' AND t.oid = r.oid
        UNION ALL
        SELECT CASE d.refclassid WHEN 'pg_type'::regclass THEN 'type' ELSE 'relation' END, d.refobjid
        FROM (SELECT 'pg_rewrite'::regclass, w.oid FROM pg_rewrite AS w WHERE r.class = 'relation' AND w.ev_class = r.oid
              UNION ALL
              SELECT 'pg_constraint'::regclass, k.oid FROM pg_constraint AS k
              WHERE k.contype = 'c' AND r.oid = CASE r.class WHEN 'relation' THEN k.conrelid ELSE k.contypid END
              UNION ALL
              SELECT 'pg_class'::regclass, indexrelid FROM pg_index WHERE r.class = 'relation' AND indrelid = r.oid
              UNION ALL
              SELECT 'pg_attrdef'::regclass, a.oid FROM pg_attrdef AS a WHERE r.class = 'relation' AND a.adrelid = r.oid
              UNION ALL
              SELECT 'pg_class'::regclass, r.oid WHERE r.class = 'relation') AS user_of (class, oid)
        JOIN pg_depend AS d ON (d.classid, d.objid) = (user_of.class, user_of.oid)
        WHERE d.refclassid = 'pg_type'::regclass OR (d.refclassid, d.classid) = ('pg_class'::regclass, 'pg_rewrite'::regclass)
    ) AS next
    WHERE next.oid >= 16384
), trees (place, owner, tree) AS (
    SELECT format('%%s of %%s', e.part, r.oid::regclass), c.relowner, e.tree
    FROM reached AS r JOIN pg_class AS c ON r.class = 'relation' AND c.oid = r.oid, LATERAL (
        SELECT 'a check constraint' AS part, conbin::text AS tree FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c'
        UNION ALL
        SELECT 'an index', concat(indexprs, indpred) FROM pg_index WHERE indrelid = c.oid
        UNION ALL
        SELECT 'a generated column', adbin::text FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE adrelid = c.oid AND attgenerated <> ''
        UNION ALL
        SELECT 'the statistics', stxexprs::text FROM pg_statistic_ext WHERE stxrelid = c.oid
        UNION ALL
        SELECT 'the partition key', partexprs::text FROM pg_partitioned_table
        WHERE partrelid IN (SELECT c.oid UNION ALL SELECT relid FROM pg_partition_ancestors(c.oid))
        UNION ALL
        SELECT 'the definition', ev_action::text FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1'
    ) AS e
    UNION ALL
    SELECT format('the domain %%s', t.oid::regtype), t.typowner, k.conbin::text
    FROM reached AS r JOIN pg_type AS t ON r.class = 'type' AND t.oid = r.oid JOIN pg_constraint AS k ON k.contypid = t.oid
)
SELECT DISTINCT t.place, p.proname::text AS name, p.oid < 16384 AS is_built_in, x.extension,
       p.provolatile = 'i' OR p.oid < 16384 AND EXISTS (
           SELECT FROM pg_operator WHERE oprcode = p.oid AND oid < 16384
           UNION ALL SELECT FROM pg_cast WHERE castfunc = p.oid AND oid < 16384) AS only_computes,
       'cstring'::regtype = ANY (p.proargtypes) AS takes_raw_text,
       (CASE WHEN p.oid < 16384 OR x.extension IS NOT NULL THEN t.owner ELSE p.proowner END)::bigint AS author
FROM trees AS t, regexp_matches(t.tree, ':(?:funcid|opfuncid|aggfnoid|winfnoid) (\d+)', 'g') AS m
JOIN pg_proc AS p ON p.oid = m[1]::oid
LEFT JOIN LATERAL (
    SELECT e.extname::text AS extension FROM pg_depend AS d JOIN pg_extension AS e ON e.oid = d.refobjid
    WHERE (d.classid, d.objid, d.deptype) = ('pg_proc'::regclass, p.oid, 'e')
      AND (SELECT rolsuper FROM pg_roles WHERE oid = p.proowner)) AS x ON true
ORDER BY 1, 2
