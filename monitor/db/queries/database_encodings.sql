SELECT datname::text, pg_encoding_to_char(encoding)::text FROM pg_database WHERE datallowconn AND NOT datistemplate
