-- Whether the session can become a role that may do more than read.
SELECT EXISTS (
    SELECT FROM pg_roles
    WHERE pg_has_role(session_user, oid, 'MEMBER')
      AND (rolsuper OR rolcreaterole OR rolreplication OR rolname = %(fixing_role)s
           OR rolname ~ '^pg_(signal_|write_|execute_server_program|read_server_files|checkpoint|maintain|create_subscription)')
) AS is_privileged
