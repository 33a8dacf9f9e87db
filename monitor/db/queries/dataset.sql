-- One table or view, with what it is made of. Spelling a definition out waits for locks.
WITH columns AS (
    SELECT a.attnum, a.attname, a.attnotnull, a.attgenerated <> '' AS is_generated,
           format_type(a.atttypid, a.atttypmod) AS type, t.typcategory,
           coalesce(nullif(t.typbasetype, 0), t.oid)::regtype::text AS base
    FROM pg_attribute AS a JOIN pg_type AS t ON t.oid = a.atttypid
    WHERE a.attrelid = to_regclass(%(name)s) AND a.attnum > 0 AND NOT a.attisdropped
), operators AS (
    -- Every use of one. The text of USING, NULLIF, IS DISTINCT FROM and CASE x WHEN does not say which it is.
    SELECT o.oid, o.oprnamespace
    FROM pg_rewrite AS r, regexp_matches(r.ev_action::text, ':opnos? (?:\(o )?(\d+(?: \d+)*)', 'g') AS m,
         unnest(string_to_array(m[1], ' ')::oid[]) AS used (oid) JOIN pg_operator AS o ON o.oid = used.oid
    WHERE r.ev_class = to_regclass(%(name)s) AND r.ev_type = '1'
)
SELECT jsonb_build_object(
    'oid', c.oid::bigint, 'name', format('%%I.%%I', n.nspname, c.relname), 'schema', n.nspname, 'bare_name', c.relname,
    'kind', c.relkind, 'options', coalesce(c.reloptions, '{}'),
    'definition', CASE WHEN c.relkind IN ('v', 'm') THEN rtrim(pg_get_viewdef(c.oid, true), ';') END,
    'rule_digest', (SELECT hashtextextended(ev_action, 0)::text FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1'),
    'bindings', ARRAY(
        SELECT oid::regoperator::text COLLATE "C" FROM operators
        UNION ALL
        SELECT DISTINCT d.refobjid::regprocedure::text
        FROM pg_rewrite AS r
        JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_proc'::regclass)
        WHERE r.ev_class = c.oid AND r.ev_type = '1' ORDER BY 1),
    'operator_schemas', ARRAY(
        SELECT DISTINCT oprnamespace::regnamespace::text FROM operators
        WHERE oprnamespace <> 'pg_catalog'::regnamespace ORDER BY 1),
    'has_side_effects', c.relhassubclass AND c.relkind = 'r'
        OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type IN ('2', '4'))
        OR EXISTS (SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D'
                   AND (tgrelid = c.oid OR tgrelid IN (SELECT relid FROM pg_partition_tree(c.oid)))),
    'referenced', ARRAY(
        SELECT DISTINCT attname FROM pg_constraint JOIN columns ON attnum = ANY (confkey) WHERE confrelid = c.oid),
    'fields', ARRAY(
        SELECT jsonb_build_object(
            'name', attname, 'quoted', quote_ident(attname), 'number', attnum, 'type', type,
            'is_nullable', NOT attnotnull, 'is_generated', is_generated,
            'family', CASE WHEN base IN ('smallint', 'integer', 'bigint') THEN 'integer'
                           WHEN base IN ('numeric', 'real', 'double precision') THEN 'number'
                           WHEN base = 'date' OR base LIKE 'timestamp%%' THEN 'time'
                           WHEN typcategory IN ('S', 'E') OR base = 'uuid' THEN 'text'
                           WHEN base = 'boolean' THEN 'flag'
                           WHEN base IN ('json', 'jsonb') THEN 'json' ELSE 'other' END)
        FROM columns ORDER BY attnum),
    'keys', ARRAY(
        SELECT jsonb_build_object(
            'name', quote_ident(k.conname), 'kind', k.contype, 'is_valid', k.convalidated,
            'definition', pg_get_constraintdef(k.oid),
            'columns', ARRAY(SELECT attname FROM columns WHERE attnum = ANY (k.conkey)
                             ORDER BY array_position(k.conkey, attnum)),
            'parent', nullif(k.confrelid, 0)::regclass::text,
            'parent_columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = k.confrelid
                                    AND attnum = ANY (k.confkey) ORDER BY array_position(k.confkey, attnum)))
        FROM pg_constraint AS k WHERE k.conrelid = c.oid AND k.contype IN ('p', 'u', 'f') AND k.conparentid = 0
        UNION ALL
        SELECT jsonb_build_object(
            'name', quote_ident(x.relname), 'kind', 'i', 'is_valid', true, 'definition', pg_get_indexdef(i.indexrelid),
            'columns', ARRAY(SELECT attname FROM columns WHERE attnum = ANY (i.indkey[:i.indnkeyatts - 1])))
        FROM pg_index AS i JOIN pg_class AS x ON x.oid = i.indexrelid
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
          AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = i.indexrelid AND conrelid = c.oid AND contype <> 'f')),
    'depends_on', ARRAY(
        SELECT DISTINCT jsonb_build_array(d.refobjid::regclass::text, a.attname)
        FROM pg_rewrite AS r
        JOIN pg_depend AS d ON (d.classid, d.objid, d.refclassid) = ('pg_rewrite'::regclass, r.oid, 'pg_class'::regclass)
        JOIN pg_class AS used ON used.oid = d.refobjid AND used.relkind IN ('r', 'p', 'v', 'm', 'f')
        LEFT JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid) AND a.attnum > 0
        WHERE r.ev_class = c.oid AND r.ev_type = '1' AND d.refobjid <> c.oid ORDER BY 1)
) AS value
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.oid = to_regclass(%(name)s) AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
