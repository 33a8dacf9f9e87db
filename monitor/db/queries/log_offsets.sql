-- Each abbreviation that the session's time zone has within half a year, and its offset in seconds. Today's comes last.
SELECT to_char(moment, 'TZ'), extract(timezone FROM moment)::int::text
FROM generate_series(now() - interval '6 months', now() + interval '6 months', interval '1 month') AS moment
ORDER BY abs(extract(epoch FROM moment - now())) DESC
