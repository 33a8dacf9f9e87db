-- Over every function of each name, since the text does not say which one is meant.
SELECT proname AS name,
       bool_and(pronamespace = 'pg_catalog'::regnamespace) AS is_built_in,
       bool_or(provolatile = 'v') AS may_be_volatile,
       bool_or(provolatile = 'i') AS may_be_immutable
FROM pg_proc
WHERE proname = ANY (%(names)s::name[])
GROUP BY proname
