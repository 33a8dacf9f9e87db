"""Vacuum, WAL and replication that fall behind."""

import subprocess
from pathlib import Path

from daemon.replay.binaries import as_server_user
from daemon.replay.cluster import SUPERUSER
from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import MEGABYTE, configure, finish_segments, new_folder
from daemon.replay.props.harms import TABLE_REWRITE
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.replicas import catch_up, is_stale, streaming
from daemon.replay.props.sample_tables import AMOUNT, MOMENT, NO_AUTOVACUUM, Table, long_ago, one_of, scattered
from daemon.replay.props.traffic import Meter, Traffic
from daemon.replay.stage import Stage, through_plan, wait_for


def dead_rows(stage: Stage, table: Table) -> int:
    return int(stage.admin(f"SELECT n_dead_tup FROM pg_stat_user_tables WHERE relid = '{table}'::regclass"))


def keep_switching(stage: Stage) -> None:
    """Stands in for a server that fills a segment every few seconds."""
    stage.load("SELECT pg_switch_wal()", clients=1, pause=3, role=SUPERUSER)


def archive_to_folder(stage: Stage) -> Path:
    """With the usual guard against overwriting. Returns once a segment has arrived."""
    folder = new_folder(stage)
    configure(stage, "archive_command", f"test ! -f {folder}/%f && cp %p {folder}/%f")

    def has_arrived() -> bool:
        if stage.admin("SELECT current_setting('archive_command') <> 'true'") and not unarchived(stage):
            if any(folder.iterdir()):
                return True
            finish_segments(stage, 1)
        return False

    wait_for(has_arrived)
    return folder


def unarchived(stage: Stage) -> int:
    return len(list((stage.cluster.data_dir / "pg_wal" / "archive_status").glob("*.ready")))


def leave_half_copied(stage: Stage, folder: Path) -> Path:
    """What a copy of the current segment would leave if it were cut short."""
    stub: Path = folder / stage.admin("SELECT pg_walfile_name(pg_logical_emit_message(true, '', ''))")
    subprocess.run(["truncate", "--size=3M", stub], check=True, **as_server_user())
    return stub


@fault("table_bloat", is_fixable=True)
def autovacuum_left_off_after_import(stage: Stage) -> Play:
    """A job table keeps the option that an import gave it, and the room of every job that has passed through since."""
    jobs = Table(stage, 800, queue=scattered(6), at=MOMENT, payload="text = repeat(md5(n::text), 10)")
    depth = f"SELECT {jobs.queue}, count(*), min({jobs.at}) FROM {jobs} GROUP BY {jobs.queue} /* scheduler */"
    query = Traffic(stage, depth, clients=3, pause=0.01).query()
    stage.load(f"UPDATE {jobs} SET {jobs.at} = now() WHERE {jobs.key} = %s", one_of(jobs.rows), clients=1, pause=0.1)
    meter = Meter(stage, query)
    yield None

    long_ago(
        stage,
        f"ALTER TABLE {jobs} SET ({NO_AUTOVACUUM})",
        f"{jobs.insertion(jobs.rows + 1, stage.about(180_000))}; DELETE FROM {jobs} WHERE {jobs.key} > {jobs.rows}",
    )
    yield Truth(
        lambda: meter.blocks_per_call() > 2000 and dead_rows(stage, jobs) > 20 * jobs.rows,
        (jobs.artifact,),
        through_plan(query),
        (TABLE_REWRITE,),
    )


@fault("xmin_holder", settings={"max_prepared_transactions": "10", "autovacuum_naptime": "5s"})
def coordinator_forgot_a_branch(stage: Stage) -> Play:
    """One branch of a distributed transaction is never finished. It locks nothing that anybody wants."""
    transfers = Ledger(stage)
    positions = Table(stage, 2000, book=scattered(20), price=AMOUNT, at=MOMENT)
    exposure = f"SELECT {positions.book}, sum({positions.price}) FROM {positions} GROUP BY {positions.book}"
    reprice = f"UPDATE {positions} SET {positions.price} = {positions.price} + 1, {positions.at} = now()"
    query = Traffic(stage, exposure).query()
    yield None

    branch = f"{stage.about(131_000)}_{stage.names.plain()}"
    stage.session("BEGIN", transfers.insert.replace("%s", "250"), f"PREPARE TRANSACTION '{branch}'").close()
    # Hours of repricing, and of other transactions.
    long_ago(
        stage,
        f"DO $$ BEGIN FOR i IN 1..50 LOOP {reprice}; COMMIT; END LOOP; END $$",
        "DO $$ BEGIN FOR i IN 1..20000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$",
        f"VACUUM ANALYZE {positions}",
    )
    stage.load(f"{reprice} WHERE {positions.book} = %s", one_of(20), clients=1, pause=0.02)

    def holds() -> bool:
        is_held = stage.admin("SELECT count(*) > 0 FROM pg_prepared_xacts")
        return bool(is_held) and dead_rows(stage, positions) > 20 * positions.rows

    yield Truth(holds, (f"prepared:{branch}",), (query, positions.artifact), (TABLE_REWRITE,))


@fault("wal_retention", settings={"wal_level": "logical", "max_wal_size": "96MB", "min_wal_size": "32MB"})
def one_of_two_connectors_retired(stage: Stage) -> Play:
    """Both connectors poll, so neither slot is active for long. Only one of them still moves."""
    ledger, role = in_use(stage), stage.role("REPLICATION")
    stage.run(f"CREATE PUBLICATION {stage.names.plain()} FOR TABLE {ledger.table}")
    kept, retired = stage.names.plain(), stage.names.plain()
    advance = "SELECT pg_replication_slot_advance(%s, pg_current_wal_lsn())"
    for slot in (kept, retired):
        stage.admin(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    stage.load(advance, lambda _: [kept], clients=1, pause=0.5, role=role)
    connector = stage.load(advance, lambda _: [retired], clients=1, pause=0.5, role=role)
    wait_for(lambda: connector.latencies)
    yield None

    connector.stop()
    finish_segments(stage, stage.about(40))
    keep_switching(stage)
    behind = f"""SELECT pg_current_wal_lsn() - restart_lsn > {400 * MEGABYTE}
        FROM pg_replication_slots WHERE slot_name = '{retired}'"""
    yield Truth(lambda: bool(stage.admin(behind)), (f"slot:{retired}",))


@fault("archive_failure", settings={"archive_mode": "on", "archive_command": "true", "max_wal_size": "96MB"})
def half_copied_segment_in_the_archive(stage: Stage) -> Play:
    """The guard against overwriting refuses the same segment for ever, and prints nothing."""
    in_use(stage)
    folder = archive_to_folder(stage)
    yield None

    leave_half_copied(stage, folder)
    finish_segments(stage, stage.about(20))
    keep_switching(stage)
    is_failing = "SELECT last_failed_time > last_archived_time FROM pg_stat_archiver"
    yield Truth(
        lambda: unarchived(stage) >= 10 and bool(stage.admin(is_failing)),
        ("setting:archive_command",),
    )


@fault("replication_lag")
def replay_waits_for_a_report(stage: Stage) -> Play:
    """The standby receives everything, but may not cancel the reader whose lock a replayed migration needs."""
    ledger = in_use(stage)
    name, standby = streaming(stage, max_standby_streaming_delay="-1")
    other = Ledger(stage)
    catch_up(stage, standby)
    ledger.traffic(ledger.read, on=standby)
    yield None

    stage.session("BEGIN", f"SELECT sum({other.amount}) FROM {other.table}", on=standby)
    stage.run(f"ALTER TABLE {other.table} ADD COLUMN {stage.names.identifier()} text")
    other.add(stage.about(90_000), 400)
    stage.load(lambda *_: other.add(300, 400), clients=1, pause=0.3)
    yield Truth(lambda: is_stale(stage, standby), (f"standby:{name}",))
