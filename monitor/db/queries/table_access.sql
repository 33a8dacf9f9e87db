-- Row security would show no rows, and raise no error.
SELECT has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(c.relnamespace, 'USAGE')
           AND NOT row_security_active(c.oid) AS may_read,
       pg_stat_get_tuples_deleted(c.oid) AS deleted
FROM pg_class AS c
WHERE c.oid = %(oid)s::oid
