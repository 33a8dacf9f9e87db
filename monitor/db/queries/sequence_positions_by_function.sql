SELECT sequence_id::bigint AS oid, last_value FROM pgmedic.sequence_positions(%(oids)s::text::oid[])
