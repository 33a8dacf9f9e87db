SELECT s.queryid::text AS key, min(s.query) AS text, sum(s.calls)::bigint AS calls, sum(s.rows)::bigint AS rows
FROM {schema}.pg_stat_statements(true) AS s JOIN pg_database AS d ON d.oid = s.dbid
WHERE d.datname = %(database)s AND s.queryid IS NOT NULL AND length(s.query) < 50000
  AND s.query ~* '\minsert\s+into\M.*\mselect\M.*\mfrom\M'
GROUP BY s.queryid
ORDER BY 3 DESC, 1
LIMIT 500
