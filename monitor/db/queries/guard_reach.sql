-- All functions and relations that some names can lead to, through views, policies, operators, casts and types.
-- A name stands for every object that has it, since the text does not say which is meant.
-- pg_depend leaves out what is built in, so functions and relations are taken from the stored expression trees.
-- An oid below 16384 came with the server.
-- "use" is how the object may be used: run, planned (folded where the planner can), or per_row (on a table's column).
WITH RECURSIVE named AS (
    SELECT x.sort, x.name, x.use, n.oid AS namespace
    FROM unnest(%(sorts)s::text[], %(schemas)s::name[], %(names)s::name[], %(uses)s::text[]) AS x (sort, schema, name, use)
    LEFT JOIN pg_namespace AS n ON n.nspname = x.schema
    WHERE x.schema IS NULL OR n.oid IS NOT NULL
), searched AS (
    SELECT array_agg(oid) AS namespaces FROM pg_namespace WHERE %(path)s::name[] IS NULL OR nspname = ANY (%(path)s::name[])
), reached (class, oid, use, is_from_system_view) AS (
    SELECT found.class, found.oid, CASE WHEN found.class IN ('function', 'relation') THEN x.use ELSE 'run' END, false
    FROM named AS x, searched, LATERAL (
        SELECT 'function' AS class, oid, pronamespace AS namespace FROM pg_proc
        WHERE proname = x.name AND CASE x.sort
            WHEN 'function' THEN true
            WHEN 'attribute' THEN pronargs > 0 AND pronargs - pronargdefaults <= 1
            WHEN 'column' THEN pronargs - pronargdefaults <= 1 AND EXISTS (
                SELECT FROM pg_type AS t
                WHERE t.oid IN (proargtypes[0], provariadic)
                  AND (t.typtype IN ('c', 'd', 'p') OR EXISTS (
                      SELECT FROM pg_cast JOIN pg_type AS s ON s.oid = castsource
                      WHERE casttarget = t.oid AND castcontext = 'i' AND s.typtype = 'c')))
            END
        UNION ALL
        -- A call can also be a cast to the type of that name.
        SELECT 'type', oid, typnamespace FROM pg_type
        WHERE typname = x.name AND (x.sort = 'type' OR x.sort IN ('function', 'attribute', 'column') AND typrelid = 0) AND oid >= 16384
        UNION ALL
        SELECT 'operator', oid, oprnamespace FROM pg_operator WHERE oprname = x.name AND x.sort = 'operator' AND oid >= 16384
        UNION ALL
        SELECT 'relation', oid, relnamespace FROM pg_class WHERE relname = x.name AND x.sort = 'relation'
    ) AS found
    WHERE coalesce(found.namespace = x.namespace, found.namespace = ANY (searched.namespaces))
    UNION
    SELECT next.class, next.oid, next.use, r.class = 'relation' AND r.oid < 16384
    FROM reached AS r, LATERAL (
        SELECT inside.*
        FROM (
            SELECT 'pg_rewrite'::regclass AS catalog, w.oid, w.ev_action::text AS tree, r.use, false AS is_of_one_row
            FROM pg_rewrite AS w JOIN pg_class AS c ON c.oid = w.ev_class
            WHERE r.class = 'relation' AND w.ev_class = r.oid AND c.relkind = 'v' AND w.ev_type = '1'
            UNION ALL
            SELECT 'pg_policy'::regclass, p.oid, p.polqual::text, r.use, false
            FROM pg_policy AS p JOIN pg_class AS c ON c.oid = p.polrelid
            WHERE r.class = 'relation' AND p.polrelid = r.oid AND c.relrowsecurity AND p.polcmd IN ('r', '*')
              AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user)
            UNION ALL
            SELECT 'pg_class'::regclass, indexrelid, concat(indexprs, indpred), 'planned', true FROM pg_index
            WHERE r.class = 'relation' AND indrelid = r.oid AND coalesce(indexprs, indpred) IS NOT NULL
            UNION ALL
            SELECT 'pg_constraint'::regclass, oid, conbin::text, 'planned', true FROM pg_constraint
            WHERE r.class = 'relation' AND conrelid = r.oid AND contype = 'c'
            UNION ALL
            SELECT 'pg_statistic_ext'::regclass, oid, stxexprs::text, 'planned', true FROM pg_statistic_ext
            WHERE r.class = 'relation' AND stxrelid = r.oid AND stxexprs IS NOT NULL
            UNION ALL
            SELECT 'pg_class'::regclass, partrelid, partexprs::text, 'planned', true FROM pg_partitioned_table
            WHERE r.class = 'relation' AND partexprs IS NOT NULL
              AND partrelid IN (SELECT r.oid UNION ALL SELECT relid FROM pg_partition_ancestors(r.oid))
            UNION ALL
            -- Reading a literal can already run a domain's checks.
            SELECT 'pg_constraint'::regclass, oid, conbin::text, 'run', false FROM pg_constraint
            WHERE r.class = 'type' AND contypid = r.oid
            UNION ALL
            SELECT 'pg_proc'::regclass, oid, proargdefaults::text, 'run', false FROM pg_proc
            WHERE r.class = 'function' AND pg_proc.oid = r.oid AND r.oid >= 16384
        ) AS e, LATERAL (
            SELECT CASE m[1] WHEN 'relid' THEN 'relation' ELSE 'function' END AS class, m[2]::oid AS oid,
                   CASE WHEN e.is_of_one_row AND m[3] IS NOT NULL THEN 'per_row' ELSE e.use END AS use
            FROM regexp_matches(
                e.tree,
                -- The third group is a first argument that is a column, or a built-in function of that column alone.
                ':(relid|funcid|aggfnoid|winfnoid|tsmhandler) (\d+)( :funcresulttype [^{}]*:args \((?:'
                '(?:\{RELABELTYPE :arg )?\{VAR'
                '|\{FUNCEXPR :funcid \d{1,4} [^{}]*:args \((?:\{RELABELTYPE :arg )?\{VAR[^{}]*\}(?:[^{}]*\})?\)))?',
                'g') AS m
            UNION
            SELECT CASE refclassid WHEN 'pg_type'::regclass THEN 'type' ELSE 'operator' END, refobjid, 'run' FROM pg_depend
            WHERE classid = e.catalog AND objid = e.oid AND refclassid IN ('pg_type'::regclass, 'pg_operator'::regclass)
        ) AS inside
        UNION ALL
        SELECT 'relation', inhrelid, r.use FROM pg_inherits WHERE r.class = 'relation' AND inhparent = r.oid
        UNION ALL
        SELECT 'type', reltype, 'run' FROM pg_class WHERE r.class = 'relation' AND pg_class.oid = r.oid AND reltype >= 16384
        UNION ALL
        SELECT 'type', atttypid, 'run' FROM pg_attribute
        WHERE r.class = 'type' AND attrelid = (SELECT typrelid FROM pg_type WHERE pg_type.oid = r.oid) AND atttypid >= 16384
        UNION ALL
        SELECT 'type', part, 'run'
        FROM pg_type AS t LEFT JOIN pg_range AS g ON t.oid IN (g.rngtypid, g.rngmultitypid),
             unnest(ARRAY[t.typbasetype, t.typelem, t.typarray, g.rngsubtype, g.rngtypid]) AS part
        WHERE r.class = 'type' AND t.oid = r.oid AND part >= 16384
        UNION ALL
        SELECT 'function', part, 'run' FROM pg_range, unnest(ARRAY[rngcanonical, rngsubdiff]::oid[]) AS part
        WHERE r.class = 'type' AND rngtypid = r.oid
        UNION ALL
        SELECT 'function', p.oid, 'run'
        FROM pg_depend AS d JOIN pg_cast AS k ON k.oid = d.objid JOIN pg_proc AS p ON p.oid = k.castfunc
        WHERE r.class = 'type' AND (d.refclassid, d.refobjid, d.classid) = ('pg_type'::regclass, r.oid, 'pg_cast'::regclass)
        UNION ALL
        -- The planner tries an operator on the values in the statistics, and may put its commutator or negator in its place.
        SELECT part.class, part.oid, 'run'
        FROM pg_operator AS o, LATERAL (VALUES ('function', o.oprcode::oid), ('operator', o.oprcom), ('operator', o.oprnegate),
                                               ('type', o.oprleft), ('type', o.oprright), ('type', o.oprresult)) AS part (class, oid)
        WHERE r.class = 'operator' AND o.oid = r.oid AND (part.oid >= 16384 OR part.class = 'function')
        UNION ALL
        SELECT 'type', part, 'run' FROM pg_proc AS p, unnest(coalesce(p.proallargtypes, p.proargtypes::oid[]) || p.prorettype) AS part
        WHERE r.class = 'function' AND p.oid = r.oid AND part >= 16384
        UNION ALL
        SELECT 'function', part, 'run'
        FROM pg_aggregate, unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[]) AS part
        WHERE r.class = 'function' AND aggfnoid = r.oid AND r.oid >= 16384
    ) AS next
    WHERE next.oid <> 0 AND (next.class, next.oid) <> (r.class, r.oid)
)
SELECT r.class AS sort, r.oid::bigint AS oid, coalesce(p.proname, c.relname)::text AS name, r.use, r.oid < 16384 AS is_built_in,
       coalesce(p.prokind, c.relkind)::text AS kind, r.is_from_system_view,
       c.oid < 16384 AND NOT has_table_privilege('public', c.oid, 'SELECT') AS is_closed,
       p.provolatile::text AS volatility, l.lanname::text AS language, l.lanpltrusted AS is_in_trusted_language,
       'cstring'::regtype = ANY (p.proargtypes) AS takes_raw_text,
       r.oid < 16384 AND EXISTS (SELECT FROM pg_operator WHERE oprcode = p.oid AND oid < 16384
                                 UNION ALL SELECT FROM pg_cast WHERE castfunc = p.oid AND oid < 16384) AS is_operator_or_cast,
       p.prosecdef OR EXISTS (SELECT FROM unnest(p.proconfig) AS setting WHERE setting NOT LIKE 'search_path=%%') AS changes_session,
       (SELECT x.extname::text FROM pg_depend AS d JOIN pg_extension AS x ON x.oid = d.refobjid
        WHERE (d.classid, d.objid, d.deptype) = ('pg_proc'::regclass, p.oid, 'e')
          AND (NOT l.lanpltrusted OR (SELECT rolsuper FROM pg_roles WHERE oid = p.proowner))) AS extension,
       CASE WHEN l.lanname = 'sql' AND r.oid >= 16384
            THEN coalesce('CREATE FUNCTION f() ' || pg_get_function_sqlbody(p.oid), p.prosrc) END AS body
FROM reached AS r
LEFT JOIN pg_proc AS p ON r.class = 'function' AND p.oid = r.oid
LEFT JOIN pg_language AS l ON l.oid = p.prolang
LEFT JOIN pg_class AS c ON r.class = 'relation' AND c.oid = r.oid
WHERE coalesce(p.oid, c.oid) IS NOT NULL
ORDER BY r.class DESC, 3, 2
