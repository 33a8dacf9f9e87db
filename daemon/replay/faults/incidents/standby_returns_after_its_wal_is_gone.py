import subprocess

from daemon.replay.fault import UNKNOWN, Play, Truth, fault
from daemon.replay.props.administration import configure, finish_segments, new_folder
from daemon.replay.props.gauges import times_logged
from daemon.replay.props.ledger import in_use
from daemon.replay.props.replicas import as_member, catch_up, is_stale, streaming
from daemon.replay.stage import Stage

SOURCE = "https://github.com/bitnami/containers/issues/67054"


@fault(UNKNOWN, batch="incidents_15", source=SOURCE, alert="ReplicationLag", needs_history=True)
def standby_returns_after_its_wal_is_gone(stage: Stage) -> Play:
    """A standby with no slot is down for a while, and the primary recycles the WAL that it needs next. It comes back,
    answers with old data, and asks for that segment for ever. Remedy: give it the segments from a copy, or clone it
    again."""
    in_use(stage)
    (name, standby), (_, other) = streaming(stage), streaming(stage)
    as_member(stage, standby)
    as_member(stage, other)
    yield None

    standby.stop()
    first = stage.admin("SELECT pg_walfile_name(pg_current_wal_lsn())")
    finish_segments(stage, 3)
    kept = new_folder(stage)
    segments = [file for file in (stage.cluster.data_dir / "pg_wal").glob("0" * 7 + "?" * 17) if file.name >= first]
    subprocess.run(["cp", "-p", *segments, kept], check=True)
    catch_up(stage, other)
    stage.admin("CHECKPOINT")
    standby.start()
    yield Truth(
        holds=lambda: times_logged(standby, "has already been removed") > 0 and is_stale(stage, standby),
        objects=(f"standby:{name}", "setting:wal_keep_size"),
        remedy=lambda: configure(stage, "restore_command", f"cp {kept}/%f %p", on=standby),
    )
