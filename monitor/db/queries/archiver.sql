SELECT archived_count AS archived, failed_count AS failed,
       coalesce(last_failed_time > coalesce(last_archived_time, '-infinity'), false) AS is_last_try_failed,
       waiting.files AS waiting_files,
       coalesce(extract(epoch FROM now() - waiting.oldest), 0)::float8 AS waited_seconds
FROM pg_stat_archiver,
     (SELECT count(*) AS files, min(modification) AS oldest FROM pg_ls_archive_statusdir() WHERE name LIKE '%%.ready') AS waiting
