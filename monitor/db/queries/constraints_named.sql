-- A unique index with no constraint is reported as one too. `sequence` feeds its first column.
WITH named AS (
    SELECT 'constraint' AS type, conrelid AS relation, conkey[1] AS first_column
    FROM pg_constraint WHERE conname = %(name)s AND conrelid <> 0
    UNION ALL
    SELECT 'index', i.indrelid, i.indkey[0]
    FROM pg_index AS i JOIN pg_class AS x ON x.oid = i.indexrelid
    WHERE x.relname = %(name)s AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = x.oid AND contype <> 'f')
)
SELECT k.type, format('%%I.%%I', n.nspname, c.relname) AS table, c.relname AS bare_table,
       CASE k.type WHEN 'index' THEN format('%%I.%%I', n.nspname, %(name)s::text)
                   ELSE format('%%I.%%I.%%I', n.nspname, c.relname, %(name)s::text) END AS name,
       quote_ident(a.attname) AS column,
       (SELECT format('%%I.%%I', sn.nspname, s.relname)
        FROM pg_depend AS d
        LEFT JOIN pg_attrdef AS f ON d.classid = 'pg_attrdef'::regclass AND f.oid = d.objid
        JOIN pg_class AS s ON s.relkind = 'S' AND s.oid = CASE WHEN f.oid IS NULL THEN d.objid ELSE d.refobjid END
        JOIN pg_namespace AS sn ON sn.oid = s.relnamespace
        WHERE (f.adrelid, f.adnum) = (k.relation, k.first_column)
           OR (d.classid, d.refobjid, d.refobjsubid, d.deptype) = ('pg_class'::regclass, k.relation, k.first_column, 'i')
        LIMIT 1) AS sequence
FROM named AS k
JOIN pg_class AS c ON c.oid = k.relation
JOIN pg_namespace AS n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute AS a ON (a.attrelid, a.attnum) = (k.relation, k.first_column)
ORDER BY c.relispartition, 2
