SELECT seqrelid::bigint AS oid, pg_sequence_last_value(seqrelid) AS last_value
FROM pg_sequence WHERE seqrelid = ANY (%(oids)s::text::oid[])
