-- A sequence ends where it does, or where the narrowest column that stores its values does, foreign keys included.
WITH fed AS (
    SELECT objid AS sequence, refobjid AS relation, refobjsubid AS number
    FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjsubid > 0 AND deptype IN ('a', 'i')
      AND objid IN (SELECT seqrelid FROM pg_sequence)
    UNION
    SELECT d.refobjid, a.adrelid, a.adnum
    FROM pg_depend AS d JOIN pg_attrdef AS a ON a.oid = d.objid
    WHERE d.classid = 'pg_attrdef'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjsubid = 0
), stored AS (
    SELECT * FROM fed
    UNION
    SELECT f.sequence, k.conrelid, k.conkey[array_position(k.confkey, f.number::int2)]
    FROM fed AS f JOIN pg_constraint AS k ON k.confrelid = f.relation AND f.number = ANY (k.confkey)
), columns AS (
    SELECT s.sequence,
           min(w.highest) AS highest,
           array_agg(format('%%I.%%I.%%I', n.nspname, c.relname, a.attname) ORDER BY w.highest, c.oid) AS names
    FROM stored AS s
    JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (s.relation, s.number) AND a.attnum > 0
    JOIN pg_class AS c ON c.oid = s.relation AND NOT c.relispartition
    JOIN pg_namespace AS n ON n.oid = c.relnamespace
    JOIN pg_type AS t ON t.oid = a.atttypid
    CROSS JOIN LATERAL (
        SELECT CASE coalesce(nullif(t.typbasetype, 0), t.oid)
                   WHEN 'int2'::regtype THEN 32767 WHEN 'int4'::regtype THEN 2147483647 ELSE 9223372036854775807
               END::numeric AS highest
    ) AS w
    GROUP BY 1
), uses AS (
    SELECT format('%%I.%%I', n.nspname, c.relname) AS name, format_type(q.seqtypid, NULL) AS type,
           CASE WHEN has_sequence_privilege(c.oid, 'SELECT, USAGE') THEN pg_sequence_last_value(c.oid) END::numeric AS last_value,
           q.seqcycle, coalesce(k.names, '{}') AS columns,
           CASE WHEN q.seqincrement > 0 THEN greatest(q.seqmin, 0) ELSE least(q.seqmax, 0) END::numeric AS origin,
           CASE WHEN q.seqincrement > 0 THEN q.seqmax ELSE q.seqmin END::numeric AS own_end,
           CASE WHEN q.seqincrement > 0 THEN least(q.seqmax, k.highest) ELSE greatest(q.seqmin, -k.highest - 1) END AS real_end
    FROM pg_sequence AS q
    JOIN pg_class AS c ON c.oid = q.seqrelid
    JOIN pg_namespace AS n ON n.oid = c.relnamespace
    LEFT JOIN columns AS k ON k.sequence = c.oid
    WHERE c.relpersistence = 'p' OR c.relpersistence = 'u' AND NOT pg_is_in_recovery()
    -- Each sequence read takes a lock until the transaction ends.
    ORDER BY least(q.seqmax, k.highest)
    LIMIT 2000
)
SELECT name, type, last_value::float8, real_end::float8 AS limit, ratio::float8 AS used_ratio,
       CASE WHEN real_end <> own_end THEN columns[1] END AS narrow_column, columns
FROM uses, LATERAL (SELECT (last_value - origin) / nullif(real_end - origin, 0) AS ratio) AS r
WHERE ratio >= %(notable)s AND (NOT seqcycle OR real_end <> own_end)
ORDER BY ratio DESC
LIMIT 20
