SELECT checkpoints_timed AS timed, checkpoints_req AS forced, buffers_checkpoint AS buffers FROM pg_stat_bgwriter
