"""Replay and a standby's readers get in each other's way. pgmedic watches the standby."""

import random
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import errors

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import finish_segments
from daemon.replay.props.gauges import failing, rising, times_logged
from daemon.replay.props.harms import KILLING, changing
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.props.replicas import catch_up, is_stale, streaming
from daemon.replay.props.sample_tables import AMOUNT, Table, long_ago
from daemon.replay.stage import Stage

DELAY, FEEDBACK = "setting:max_standby_streaming_delay", "setting:hot_standby_feedback"
IMPATIENT = {"max_standby_streaming_delay": "300ms"}
HARMS = (changing("autovacuum"),)


def _report(ledger: Ledger, seconds: float) -> str:
    """It sleeps in place of computing, to spare the machine."""
    return f"SELECT sum({ledger.amount}), pg_sleep({seconds}) FROM {ledger.table}"


def _churn(stage: Stage, ledger: Ledger) -> None:
    def rewrite(connection: psycopg.Connection[Any], _: random.Random) -> None:
        connection.execute(f"UPDATE {ledger.table} SET {ledger.amount} = {ledger.amount} + 1 WHERE {ledger.key} < 300")
        connection.execute(f"VACUUM (TRUNCATE false) {ledger.table}")

    stage.load(rewrite, clients=1, pause=0.3)


def _being_cancelled(stage: Stage) -> Callable[[], bool]:
    return rising(stage, lambda: times_logged(stage.watched, "due to conflict with recovery"), by=3, within=6)


@fault("recovery_conflict")
def vacuum_removes_rows_that_reports_need(stage: Stage) -> Play:
    ledger = Ledger(stage)
    _, stage.watched = streaming(stage, **IMPATIENT)
    stage.load(_report(ledger, 1.5), on=stage.watched)
    report = stage.query("sum(", on=stage.watched)
    yield None

    _churn(stage, ledger)
    yield Truth(_being_cancelled(stage), (report, FEEDBACK, DELAY), harms=HARMS)


@fault("recovery_conflict")
def reload_takes_a_lock_that_reports_hold(stage: Stage) -> Play:
    """Feedback is on already, and is no help against locks."""
    ledger, summary = Ledger(stage, partitions=3), stage.relation()
    stage.run(f"CREATE MATERIALIZED VIEW {summary} AS SELECT * FROM {ledger.table} WHERE {ledger.key} < 200")
    _, stage.watched = streaming(stage, hot_standby_feedback="on", **IMPATIENT)
    reading = f"SELECT max({ledger.amount}), pg_sleep(2) FROM {summary} WHERE {ledger.key} < %s"
    stage.load(reading, ledger.any_key, on=stage.watched)
    report = stage.query("max(", "pg_sleep", on=stage.watched)
    yield None

    stage.load(f"REFRESH MATERIALIZED VIEW {summary}", clients=1, pause=1)
    yield Truth(_being_cancelled(stage), (report, DELAY), harms=HARMS)


@fault("recovery_conflict")
def exports_disconnected_between_statements(stage: Stage) -> Play:
    """A session that is idle in its transaction cannot be cancelled, so it is ended."""
    ledger = Ledger(stage)
    _, stage.watched = streaming(stage, **IMPATIENT)

    def export(connection: psycopg.Connection[Any], chance: random.Random) -> None:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        for _ in range(5):
            connection.execute(ledger.read, ledger.any_key(chance))
            time.sleep(0.4)
        connection.execute("COMMIT")

    stage.load(export, clients=3, on=stage.watched)
    page = stage.query("SELECT", ledger.table, on=stage.watched)
    yield None

    _churn(stage, ledger)
    yield Truth(_being_cancelled(stage), (FEEDBACK, DELAY, page), harms=HARMS)


@fault("recovery_conflict", "replication_lag")
def replay_waits_for_ever_on_a_report(stage: Stage) -> Play:
    ledger = Ledger(stage)
    name, standby = streaming(stage, max_standby_streaming_delay="-1")
    stage.watched = standby
    _churn(stage, ledger)
    yield None

    pid = stage.start(stage.session(on=standby), _report(ledger, 600))
    objects = stage.query("sum(", on=standby), DELAY, f"session:{pid}", f"standby:{name}"
    finish_segments(stage, 3)
    yield Truth(lambda: is_stale(stage, standby), objects, harms=HARMS)


@fault("recovery_conflict", batch="blind_3")
def refresh_cancels_reports_despite_feedback(stage: Stage) -> Play:
    """A plain REFRESH on the primary sends its exclusive lock to the standby, where feedback is no help against it."""
    prices = Table(stage, 3000, amount=AMOUNT)
    snapshot = stage.relation()
    long_ago(stage, f"CREATE MATERIALIZED VIEW {snapshot} AS SELECT {prices.key}, {prices.amount} FROM {prices}")
    in_use(stage)
    _, standby = streaming(stage, hot_standby_feedback="on", max_standby_streaming_delay="100ms")
    catch_up(stage, standby)
    stage.watched = standby
    ranking = f"SELECT count(*) FROM {snapshot} a JOIN {snapshot} b ON a.{prices.amount} < b.{prices.amount}"
    reports = stage.load(ranking, clients=2, pause=0.3, on=standby)
    query = stage.query("count(*)", snapshot, on=standby)
    cancelled = failing(stage, errors.SerializationFailure, reports, times=2, within=5)
    yield None
    stage.load(refresh := f"REFRESH MATERIALIZED VIEW {snapshot}", clients=1, pause=0.6)
    yield Truth(
        cancelled,
        ("setting:max_standby_streaming_delay", query, stage.query(refresh)),
        harms=(changing("hot_standby_feedback"), KILLING),
    )
