-- Optional: this lets the watching role read every table.
-- Without it pgmedic judges a slow statement by its text, the catalog and the counters. With it, it also
-- plans statements, samples rows, and runs data checks. Rows never leave the host.
GRANT pg_read_all_data TO pgmedic;
