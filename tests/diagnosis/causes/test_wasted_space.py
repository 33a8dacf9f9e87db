"""The space sum, and space that only a rewrite gives back."""

import time
from dataclasses import replace

import pytest

from diagnosis.tools.resources import space
from monitor.alerting.alerts import parse_body
from monitor.collectors.disks import Mount
from monitor.collectors.relation_files import read_file_facts
from monitor.collectors.sizes import DATA_SIZES, FileCollector, SizeCollector
from profiler.space.measurement import measured_files
from profiler.space.sources import logging_setting
from profiler.sums.space import space_sums
from profiler.symptoms.alert_scope import is_about_space
from profiler.window import Window
from tests.harness import alert_body, diagnose, named, wait_for

MEGABYTE = 2**20
BLOBS = 'public."Old Blobs"'
PADDED = "SELECT n, repeat(md5(n::text), 30) FROM generate_series(1, 14000) n"


@pytest.fixture
def db(db):
    """So that the other tests' databases are no part of the sums."""
    db.only = {"include_databases": [db.name]}
    return db


def run_counted(db, *statements):
    """A session hands in its counters as it ends."""
    for statement in statements:
        db.run(statement)
        wait_for(lambda: not db.ask("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app' AND state = 'idle'"))


def fill_blobs(db, rows=4000):
    db.run(f"CREATE TABLE {BLOBS} (id int PRIMARY KEY, data text); ALTER TABLE {BLOBS} ALTER data SET STORAGE EXTERNAL")
    run_counted(db, f"INSERT INTO {BLOBS} SELECT n, repeat(md5(n::text), 240) FROM generate_series(1, {rows}) n")


def purge_blobs(db):
    fill_blobs(db)
    run_counted(db, f"DELETE FROM {BLOBS} WHERE id <= 3600", f"VACUUM ANALYZE {BLOBS}")


def find(parts, *path):
    part = next(one for one in parts if one.name.startswith(path[0]))
    return find(part.parts, *path[1:]) if path[1:] else part


def sums_of(watcher):
    return space_sums(Window(watcher.target.history, time.time() - 60, time.time()))


def measured(watcher, table):
    with watcher.target.server.read() as reader:
        files = list(measured_files(reader, read_file_facts(reader, table)))
    return {file.part: file for file in reversed(files)}  # The largest of each.


def after_alert(runtime, name):
    return diagnose(runtime, watch=0, alerts=parse_body(alert_body(name)))


@pytest.mark.parametrize(
    ("words", "is_about"),
    [
        ("DiskWillFillIn24h", True),
        ("RDSFreeStorageSpaceLow", True),
        ("PostgresDatabaseSizeHigh", True),
        ("we deleted the old rows and ran vacuum, and the disk is still full", True),
        ("HostDiskSlow", False),
        ("DiskIOUsageHigh", False),
        ("RedisDiskFull", False),
        ("PoolSizeReached", False),
    ],
)
def test_which_words_ask_about_space(words, is_about):
    assert is_about_space(words) is is_about


def test_the_sum_goes_down_to_free_bytes_and_shows_growth_with_no_wait_for_a_lock(db, watch):
    watcher = watch(db, **db.only)
    purge_blobs(db)
    watcher.collect(FileCollector, SizeCollector)

    sums = sums_of(watcher)
    toast = find(sums, "The server's files", f"database {db.name}", BLOBS, "TOAST")
    assert toast.amount == db.ask("SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE relname = 'Old Blobs'")
    assert (find(toast.parts, "free").share, toast.detail) == (pytest.approx(0.9, abs=0.02), "the split is estimated")
    assert find(sums, "Growth", BLOBS).amount == pytest.approx(toast.amount, rel=0.05)
    assert find(sums, "The server's files", "WAL").amount >= 16 * MEGABYTE

    db.session("BEGIN", f"SELECT FROM {BLOBS} LIMIT 1")
    db.running(f"VACUUM FULL {BLOBS}")
    watcher.collect(SizeCollector)
    assert not watcher.collector(SizeCollector).blind_spots
    assert find(sums_of(watcher), "The server's files", f"database {db.name}", BLOBS, "TOAST").amount == toast.amount


def test_partitions_views_and_large_objects_count(db, watch):
    db.run("CREATE TABLE events (id int, note text) PARTITION BY HASH (id)")
    for n in range(16):
        db.run(f"CREATE TABLE events_{n} PARTITION OF events FOR VALUES WITH (MODULUS 16, REMAINDER {n})")
    db.run(f"INSERT INTO events {PADDED}; CREATE MATERIALIZED VIEW recent AS SELECT * FROM events LIMIT 3000")
    noise = "SELECT string_agg(sha512(n::text::bytea), '') FROM generate_series(1, 30000) n"
    run_counted(db, f"SELECT lo_from_bytea(0, ({noise}))", "ANALYZE events")

    tables = find(sums_of(watch(db, **db.only)), "The server's files", f"database {db.name}").parts

    size = db.ask("SELECT sum(pg_relation_size(relid))::float8 FROM pg_partition_tree('events')")
    assert find(tables, "public.events").amount == pytest.approx(size, rel=0.01)
    assert find(tables, "public.recent").amount == db.ask("SELECT pg_relation_size('recent')")
    assert find(tables, "large objects").amount == db.ask("SELECT pg_relation_size('pg_largeobject')")


def test_deletes_that_are_reported_after_their_own_vacuum_do_not_count_as_dead(db, watch):
    fill_blobs(db, 1500)
    db.session("SELECT FROM pg_class", f"DELETE FROM {BLOBS} WHERE id <= 1350", f"VACUUM ANALYZE {BLOBS}").close()
    run_counted(db, "SELECT")

    toast = measured(watch(db), BLOBS)["TOAST"]

    assert (toast.dead_bytes, toast.free_bytes / toast.size_bytes) == (0, pytest.approx(0.9, abs=0.02))


def test_empty_toast_answers_a_disk_alert_and_is_otherwise_advice(db, open_runtime, monkeypatch):
    purge_blobs(db)
    runtime = open_runtime(db, target=db.only)
    # The cluster's WAL and other databases depend on the tests before this one.
    usage_in = space.usage_in
    monkeypatch.setattr(
        space, "usage_in", lambda w: replace(u := usage_in(w), uses=tuple(one for one in u.uses if one.table))
    )

    calm = after_alert(runtime, "PostgresqlTooManyConnections")
    assert (calm.status, "VACUUM (FULL, ANALYZE)" in " ".join(calm.advice)) == ("healthy", True)

    (cause,) = (incident := after_alert(runtime, "HostOutOfDiskSpace")).causes
    assert (named(incident), cause.certainty) == ([("wasted_space", f"table:{BLOBS}")], "confirmed")
    assert "The TOAST of" in cause.summary and cause.explains == pytest.approx(0.9, abs=0.05)
    assert "blocks all reads and writes" in cause.fix.cost

    monkeypatch.setattr(space, "mounts_of", lambda _: [Mount("/data", ("data",), 2**30, MEGABYTE)])
    cramped = after_alert(runtime, "DatabaseSizeHigh").causes[0].fix
    assert (cramped.title.startswith("add or free"), cramped.statements) == (True, [])

    with db.session() as session:
        for statement in cause.fix.statements:
            session.execute(statement)
    assert db.ask("SELECT pg_total_relation_size(%s)", BLOBS) < 4 * MEGABYTE


@pytest.mark.parametrize(
    ("extension", "how"),
    [(None, "a sample of its rows"), ("pgstattuple", "pgstattuple_approx"), ("pg_freespacemap", "the free space map")],
)
def test_a_heap_is_measured_by_what_the_role_may_use(db, watch, extension, how):
    run_counted(db, f"CREATE TABLE notes AS {PADDED}", "DELETE FROM notes WHERE n % 5 > 0", "VACUUM ANALYZE notes")
    if extension:
        db.run(f"CREATE EXTENSION {extension}; ALTER TABLE notes ENABLE ROW LEVEL SECURITY", role="postgres")

    heap = measured(watch(db), "public.notes")["heap"]

    assert (heap.measured_by, heap.free_bytes / heap.size_bytes) == (how, pytest.approx(0.8, abs=0.04))


@pytest.mark.parametrize("how", ["its count of entries and a sample of keys", "pgstatindex"])
def test_an_index_is_measured(db, watch, how):
    rows = "SELECT n, repeat(md5(n::text), 12) AS code FROM generate_series(1, 24000) n"
    run_counted(db, f"CREATE TABLE codes AS {rows}; CREATE INDEX ON codes (code)", "DELETE FROM codes WHERE n % 10 > 0")
    db.run("VACUUM ANALYZE codes")
    if how == "pgstatindex":
        db.run("CREATE EXTENSION pgstattuple", role="postgres")

    index = measured(watch(db), "public.codes")["index"]

    assert (index.measured_by, index.wasted_bytes / index.size_bytes) == (how, pytest.approx(0.84, abs=0.07))


def test_a_dropped_columns_toast_is_waste(db, watch):
    fill_blobs(db, 1500)
    run_counted(db, f"ALTER TABLE {BLOBS} DROP data", f"VACUUM ANALYZE {BLOBS}")

    toast = measured(watch(db), BLOBS)["TOAST"]

    assert toast.is_mostly_waste and "dropped column" in toast.measured_by


@pytest.mark.parametrize(
    "steps",
    [
        (f"CREATE TABLE t WITH (fillfactor = 25) AS {PADDED} LIMIT 4000", "VACUUM ANALYZE t"),
        (f"CREATE TABLE t AS {PADDED}", "VACUUM ANALYZE t", "SELECT pg_stat_reset()"),
        (f"CREATE TABLE t AS {PADDED} LIMIT 10", "VACUUM ANALYZE t", f"BEGIN; INSERT INTO t {PADDED}"),
    ],
    ids=["a low fillfactor", "reset counters", "a load that is not committed"],
)
def test_what_only_looks_empty_is_not(db, watch, steps):
    db.session(*steps, role="postgres")
    watcher = watch(db, **db.only)

    database = watcher.target.history.latest(DATA_SIZES)[1].databases[0]

    (estimated,) = (file for file in database.files if file.name == "public.t")
    assert estimated.size_bytes > 10 * MEGABYTE
    assert not estimated.is_mostly_waste and not measured(watcher, "public.t")["heap"].is_mostly_waste


def test_a_queue_that_reuses_its_space_is_no_cause(db, open_runtime):
    db.run("CREATE TABLE jobs (n int, payload text)")
    for _ in range(3):
        run_counted(db, f"INSERT INTO jobs {PADDED}", "DELETE FROM jobs WHERE n < 14000", "VACUUM ANALYZE jobs")

    incident = after_alert(open_runtime(db, target=db.only), "DatabaseSizeHigh")

    assert (named(incident), "keep reusing that space" in " ".join(incident.advice)) == ([], True)


def test_the_setting_that_fills_the_log_is_named(db, watch):
    watcher, since = watch(db), time.time() - 1
    session = db.session("SET log_min_duration_statement = 0", role="postgres")
    for n in range(50):
        session.execute(f"SELECT {n}")

    def setting():
        watcher.collect()
        source = logging_setting(Window(watcher.target.history, since, time.time()), {})
        return source and source.culprit.name

    assert wait_for(setting) == "log_min_duration_statement"
