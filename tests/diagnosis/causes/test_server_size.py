"""The same load is a problem on a small server, and routine on a large one."""

import time

import pytest

from diagnosis.causes.statements.temp_spill import largest_work_mem
from diagnosis.tools.statements.costs import StatementCost
from monitor.alerting.rules import RuleEngine, configured_rules
from monitor.artifacts import Artifact, ArtifactType
from monitor.config import HistoryConfig, RuleConfig
from monitor.history.store import SETTINGS, HistoryFile
from monitor.host.samples import HOST, HostSample, is_disk_saturated
from monitor.host.server_size import ServerSize
from monitor.signals import Metric, Reading
from monitor.workload.pressure import Pressure
from monitor.workload.statements import CallCost, StatementLoad
from profiler.symptoms.detection import HINTS

MB, GB = 2**20, 2**30
TINY, SMALL = ServerSize(1, GB, 128 * MB), ServerSize(2, 8 * GB, 128 * MB)
LARGE = ServerSize(64, 256 * GB, 64 * GB, 32 * GB)
MANAGED = ServerSize(buffer_bytes=4 * GB)


def query(*, load, seconds_each, text="SELECT 1", blocks=5, misses=0, rows=1, **more):
    calls = 10 * load / seconds_each
    counters = {"calls": calls, "counted_seconds": 10 * load, "blocks": blocks * calls, "blocks_read": misses * calls}
    artifact = Artifact(ArtifactType.QUERY, "1")
    return StatementLoad(artifact, text, **counters, rows=rows * calls, seconds=10, load=load, share=0.1, **more)


def pressure(statement, size):
    return Pressure([statement], (), size, cpu_ratio=0.1, commit_rate=1)


@pytest.mark.parametrize(
    ("host", "buffer_bytes", "cores", "load_scale"),
    [
        (HostSample(1, GB, (), 0, ()), 128 * MB, 1, 1),
        (HostSample(64, 256 * GB, (), 0, ()), 128 * MB, 64, 4),
        (None, 128 * MB, 16, 1),
        (None, 64 * GB, 64, 4),
    ],
)
def test_cores_are_measured_or_else_estimated_from_shared_buffers(tmp_path, host, buffer_bytes, cores, load_scale):
    history, now = HistoryFile(tmp_path / "history.db", HistoryConfig()).of("prod"), time.time()
    history.keep_versions(SETTINGS, now, [("shared_buffers", str(buffer_bytes // 8192)), ("max_wal_size", "8192")])
    if host:
        history.append(HOST, now, host)

    size = ServerSize.read(history, now)

    assert (size.cores, size.load_scale, size.buffer_bytes, size.wal_scale) == (cores, load_scale, buffer_bytes, 8)


@pytest.mark.parametrize(
    ("size", "above", "fires"),
    [(TINY, None, True), (MANAGED, None, True), (LARGE, None, False), (LARGE, 60, True), (TINY, 120, False)],
)
def test_a_default_threshold_scales_and_a_users_does_not(size, above, fires):
    engine = RuleEngine(
        "prod",
        configured_rules({"ConnectionChurn": RuleConfig.model_validate({"above": above, "for": 0})}),
        lambda: size,
    )

    alerts = engine.observe([Metric.NEW_SESSIONS], [Reading(Metric.NEW_SESSIONS, 100)], now=1)

    assert [alert.name for alert in alerts] == ["ConnectionChurn"] * fires


@pytest.mark.parametrize(("size", "threshold"), [(TINY, 64 * MB), (LARGE, 2 * GB)])
def test_replica_lag_in_bytes_is_relative_to_max_wal_size(size, threshold):
    assert [hint.sized_for(size).above for hint in HINTS if hint.metric is Metric.REPLICATION_LAG] == [threshold]


@pytest.mark.parametrize(("size", "matters"), [(TINY, True), (SMALL, True), (MANAGED, True), (LARGE, False)])
@pytest.mark.parametrize(
    "statement",
    [query(load=0.3, seconds_each=0.3), query(load=1.5, seconds_each=0.025, blocks=500, rows=100)],
    ids=["a report", "a frequent query"],
)
def test_a_slow_query_is_weighed_against_the_cores(statement, size, matters):
    assert pressure(statement, size).slow() == [statement] * matters
    assert StatementCost(statement.artifact, statement, None, size.load_scale).is_heavy == matters


def test_a_query_that_used_to_be_fast_matters_on_any_server():
    usual = CallCost(0.001, 5, 1)
    statement = query(load=0.3, seconds_each=0.3, past=usual)

    assert pressure(statement, LARGE).slow() == [statement]
    assert StatementCost(statement.artifact, statement, usual, LARGE.load_scale).is_heavy


@pytest.mark.parametrize(
    ("size", "sessions", "hurts"),
    [
        (TINY, 1, False),
        (TINY, 2, True),
        (MANAGED, 8, False),
        (MANAGED, 14, True),
        (LARGE, 14, False),
        (LARGE, 50, True),
    ],
)
def test_writers_are_weighed_against_the_cores(size, sessions, hurts):
    inserts = query(load=sessions, seconds_each=0.001, text="INSERT INTO t VALUES ($1)")

    assert bool(pressure(inserts, size).floods()) == hurts


@pytest.mark.parametrize(
    ("buffer_bytes", "is_too_small"), [(16 * MB, True), (128 * MB, True), (GB, True), (64 * GB, False)]
)
def test_cache_misses_are_weighed_against_shared_buffers(buffer_bytes, is_too_small):
    lookups = query(load=10, seconds_each=0.0001, misses=3)

    assert bool(pressure(lookups, ServerSize(64, 256 * GB, buffer_bytes)).buffer_churn()) == is_too_small


@pytest.mark.parametrize(
    ("cores", "io_wait", "is_saturated"), [(2, 0.02, False), (2, 0.3, True), (64, 1 / 64, True), (64, 0.002, False)]
)
def test_one_saturated_disk_shows_on_a_large_host(cores, io_wait, is_saturated):
    assert is_disk_saturated(io_wait, cores) == is_saturated


@pytest.mark.parametrize(
    ("size", "sorts", "megabytes"),
    [(TINY, 1, 256), (SMALL, 1, 1024), (SMALL, 8, 256), (LARGE, 1, 8192), (LARGE, 64, 1024), (MANAGED, 1, 1024)],
)
def test_work_mem_is_bounded_by_the_memory(size, sorts, megabytes):
    assert largest_work_mem(size, sorts) == megabytes
