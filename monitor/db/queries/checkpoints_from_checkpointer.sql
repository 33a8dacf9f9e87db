SELECT num_timed AS timed, num_requested AS forced, buffers_written AS buffers FROM pg_stat_checkpointer
