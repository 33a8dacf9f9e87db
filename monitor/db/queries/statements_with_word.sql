SELECT s.queryid::text AS key, s.query AS text
FROM {schema}.pg_stat_statements(true) AS s JOIN pg_database AS d ON d.oid = s.dbid
WHERE d.datname = %(database)s AND s.userid <> (SELECT oid FROM pg_roles WHERE rolname = current_user)
  AND strpos(lower(s.query), %(word)s) > 0 AND s.query !~* '^\s*(alter|create|comment)\M'
LIMIT 500
