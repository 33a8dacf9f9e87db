-- Nothing is watched without this, so whatever a provider may have removed or closed is asked for apart.
SELECT current_setting('server_version') AS version,
       current_setting('server_version_num')::int AS version_number,
       current_setting('in_hot_standby')::bool AS is_standby,
       host(inet_server_addr()) AS address,
       current_database() AS database,
       quote_ident(current_user) AS role,
       current_user::text AS bare_role,
       current_setting('max_connections')::int AS max_connections,
       to_regclass('pg_stat_checkpointer') IS NOT NULL AS has_checkpointer_view
