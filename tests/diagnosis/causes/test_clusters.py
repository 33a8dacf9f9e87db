"""Members of a cluster are recognised, and a cause is followed from one to another."""

import json
import signal
import time
from contextlib import closing

import psutil
import pytest

from diagnosis.tools.replication.lag import stage_of
from monitor.alerting.alerts import parse_body
from monitor.cluster.streaming import Receiver, Sender
from monitor.collectors import replication
from profiler.cluster import cluster_of
from reports.markdown import render_report
from tests.clusters import PROMPT, Wire, ask, follow, standby_of, targets
from tests.harness import ANY_HOST, alert_body, command, diagnose, frozen, named, wait_for

MB = 2**20
ANY_LAG = {"ReplicationLag": {"above": 0.5}}
ORDERS = "CREATE TABLE orders (id int PRIMARY KEY, note text) WITH (autovacuum_enabled = off)"


@pytest.fixture
def primary(own_cluster, new_database):
    db = new_database(on=own_cluster(wal_level="logical", **PROMPT))
    db.run(ORDERS)
    return db


def roles(runtime):
    for _ in range(2):
        for handler in runtime.handlers.values():
            handler.watcher.collect()
    fleet = runtime.handlers["prod"].watcher.target.fleet
    for target in fleet.values():
        replication.note_upstreams(target, time.time())
    return {name: found.role_of(name) for name, one in fleet.items() if (found := cluster_of(one, time.time()))}


def fall_behind(db):
    db.run("INSERT INTO orders SELECT n, repeat('x', 900) FROM generate_series(1, 20000) n")


@pytest.mark.slow
def test_a_restored_copy_is_no_member_and_one_that_is_down_still_is(primary, stack, open_runtime, monkeypatch):
    copy = standby_of(stack, primary.cluster)
    ask(copy, "SELECT pg_promote()")
    standby, of_the_copy = standby_of(stack, primary.cluster), standby_of(stack, copy)
    servers = {"prod": primary.cluster, "db2": standby, "staging": copy, "staging2": of_the_copy}
    runtime = open_runtime(primary, targets=targets(**servers))
    expected = {
        "prod": "primary of db2",
        "db2": "standby of prod",
        "staging": "primary of staging2",
        "staging2": "standby of staging",
    }

    assert roles(runtime) == expected
    assert len({handler.watcher.target.facts.system_id for handler in runtime.handlers.values()}) == 1

    standby.stop()
    ask(of_the_copy, "SELECT pg_promote()")
    assert roles(open_runtime(primary, targets=targets(**servers))) == expected | {
        "staging": "was the primary before staging2",
        "staging2": "primary, promoted in place of staging",
    }

    monkeypatch.setattr(replication, "RECENT_PROMOTION_SECONDS", 0)
    assert roles(runtime) == {"prod": "primary of db2", "db2": "standby of prod"}


@pytest.mark.slow
def test_doctor_and_the_front_page_show_the_members(primary, stack, start_service, tmp_path):
    both = targets(primary.name, prod=primary.cluster, db2=standby_of(stack, primary.cluster))
    tables = ("[[targets]]\n" + "".join(f"{key} = {json.dumps(one[key])}\n" for key in one) for one in both)
    (file := tmp_path / "pgmedic.toml").write_text(f'state_dir = "unused"\n{ANY_HOST.read_text()}{"".join(tables)}')

    said = command("doctor", "--config", file).stdout
    service = start_service(primary, targets=both, monitor={"counters_interval": 0.5})

    assert said.index("cluster: Primary of db2.") < said.index("Target db2") < said.index("cluster: Standby of prod.")
    wait_for(lambda: "standby of prod" in service.http("/")[1])


@pytest.mark.slow
@pytest.mark.parametrize("way", ["feedback", "slot", "cascade"])
def test_dead_rows_are_traced_to_the_session_on_the_standby(primary, stack, open_runtime, way):
    primary.run("INSERT INTO orders SELECT n FROM generate_series(1, 30000) n; CREATE TABLE other AS SELECT 1 AS n")
    slot = {"primary_slot_name": "for_reports"} if way == "slot" else {}
    if slot:
        primary.ask("SELECT pg_create_physical_replication_slot('for_reports')")
    servers = {"prod": primary.cluster, "db2": standby_of(stack, primary.cluster, hot_standby_feedback="on", **slot)}
    if way == "cascade":
        servers["db3"] = standby_of(stack, servers["db2"])
    name, standby = list(servers.items())[-1]
    stack.enter_context(standby.connect(primary.name, "app", application_name="idle")).execute("BEGIN; SELECT 1")
    report = standby.connect(primary.name, "app", application_name="report")
    stack.callback(report.close)
    report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    report.execute("SELECT count(*) FROM other WHERE n <> 987654")
    wait_for(
        lambda: primary.ask(
            "SELECT count(backend_xmin) + (SELECT count(xmin) FROM pg_replication_slots) FROM pg_stat_replication"
        )
    )
    for _ in range(3):
        primary.run("UPDATE orders SET note = 'x'")
    wait_for(lambda: primary.ask("SELECT n_dead_tup > 80000 FROM pg_stat_user_tables WHERE relname = 'orders'"))

    incident = diagnose(
        open_runtime(primary, targets=targets(primary.name, **servers)),
        watch=2.5,
        apply="all",
        alerts=parse_body(alert_body(relname="orders", datname=primary.name)),
    )

    assert named(incident) == [("xmin_holder", "slot:for_reports" if slot else "standby:walreceiver")]
    text, pid, fix = render_report(incident), report.info.backend_pid, incident.causes[0].fix
    assert f"report (pid {pid} on {name})" in text
    assert "SELECT count(*) FROM other WHERE n <> ?" in text
    assert "987654" not in text
    assert f"session:{pid}" not in incident.inspected
    assert (fix.risk, fix.outcome) == ("manual", "proposed")
    assert ask(primary.cluster, fix.statements[0]) is None
    assert ask(standby, fix.statements[0]) is True


def _process(server, backend_type):
    return psutil.Process(ask(server, f"SELECT pid FROM pg_stat_activity WHERE backend_type = '{backend_type}'"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        ("sender", "the WAL sender is slow or stopped"),
        ("network", "the network is slow or cut: db2 waits for data"),
        ("paused", "replay is paused there"),
        ("delayed", "recovery_min_apply_delay is 60 min there"),
        ("lock", "replay waits for a lock that report (pid {pid} on db2) holds"),
        ("snapshot", "report (pid {pid} on db2) has the oldest snapshot"),
        ("two databases", "replay waits for queries there (RecoveryConflictSnapshot)"),
        ("slow", "replay does not keep up"),
    ],
)
def test_lag_is_placed_by_both_ends(primary, stack, open_runtime, trouble, reason):
    primary.run("CREATE TABLE other AS SELECT generate_series(1, 1000) AS n")
    delay = {"recovery_min_apply_delay": "1h"} if trouble == "delayed" else {}
    standby = standby_of(stack, primary.cluster, max_standby_streaming_delay="-1", **delay)
    report = stack.enter_context(closing(standby.connect(primary.name, "app", application_name="report")))
    match trouble:
        case "sender":
            wait_for(lambda: primary.ask("SELECT count(replay_lsn) FROM pg_stat_replication"))
            stack.enter_context(frozen(_process(primary.cluster, "walsender")))
        case "network":
            wire = stack.enter_context(closing(Wire(primary.cluster.port)))
            follow(standby, primary.cluster.dsn().replace(f":{primary.cluster.port}/", f":{wire.port}/"))
            wait_for(
                lambda: ask(
                    standby, f"SELECT sender_port = {wire.port} AND status = 'streaming' FROM pg_stat_wal_receiver"
                )
            )
            wait_for(lambda: primary.ask("SELECT count(replay_lsn) = 1 AND count(*) = 1 FROM pg_stat_replication"))
            wire.is_open.clear()
        case "paused":
            ask(standby, "SELECT pg_wal_replay_pause()")
        case "lock" | "snapshot" | "two databases":
            if trouble == "two databases":
                bystander = stack.enter_context(closing(standby.connect("postgres", "app")))
                bystander.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            report.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM other")
            primary.run("ALTER TABLE other ADD m int" if trouble == "lock" else "DELETE FROM other WHERE n % 2 = 0")
            primary.run("VACUUM (TRUNCATE off) other")
        case "slow":
            stack.enter_context(frozen(_process(standby, "startup")))
    fall_behind(primary)
    runtime = open_runtime(primary, targets=targets(primary.name, prod=primary.cluster, db2=standby), rules=ANY_LAG)

    incident = diagnose(runtime, watch=3.5)

    (cause,) = (cause for cause in incident.causes if cause.kind == "replication_lag")
    assert reason.format(pid=report.info.backend_pid) in cause.chain[-1]
    assert ("(pid" in cause.chain[-1]) == (trouble in ("lock", "snapshot"))
    assert "It is the target db2. By both ends" in cause.summary


@pytest.mark.parametrize(
    ("ends", "is_busy", "stage"),
    [
        ({"written": 96, "flushed": 96}, True, "writing"),
        ({"written": 96, "flushed": 96}, False, "network"),
        (None, False, "network_or_writing"),
        ({"written": 100, "flushed": 96}, False, "sending"),
    ],
)
def test_a_full_socket_is_the_networks_doing_only_while_the_receiver_waits(ends, is_busy, stage):
    sender = Sender("db2", None, False, 9, 900 * MB, 100 * MB, 96 * MB, 96 * MB, 96 * MB, 1)
    receiver = ends and Receiver("db2", None, 5432, 9, ends["written"] * MB, ends["flushed"] * MB, 96 * MB, None)

    assert stage_of(sender, receiver, is_receiver_busy=is_busy).stage == stage


@pytest.mark.slow
@pytest.mark.parametrize("was_seen_working", [True, False])
def test_a_growing_slot_is_traced_to_its_stuck_subscription(
    primary, own_cluster, new_database, open_runtime, was_seen_working
):
    subscriber = new_database(primary.name, on=own_cluster(**PROMPT))
    subscriber.run(ORDERS)
    primary.run("CREATE PUBLICATION orders FOR TABLE orders")
    source = f"CONNECTION '{primary.cluster.dsn(primary.name)}' PUBLICATION orders"
    subscriber.run(f"CREATE SUBSCRIPTION from_shop {source}", role="postgres")
    subscriber.callback(subscriber.cluster.stop, signal.SIGQUIT)
    primary.callback(primary.cluster.stop, signal.SIGQUIT)
    wait_for(lambda: subscriber.ask("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"))
    both = targets(primary.name, prod=primary.cluster, warehouse=subscriber.cluster)
    if was_seen_working:
        assert roles(open_runtime(primary, targets=both)) == {
            "prod": "publishes to warehouse",
            "warehouse": "subscribes to prod",
        }
    subscriber.run("INSERT INTO orders VALUES (7, 'private')")
    primary.run("INSERT INTO orders VALUES (7, 'private')")
    wait_for(lambda: subscriber.ask("SELECT apply_error_count > 2 FROM pg_stat_subscription_stats"))
    ask(primary.cluster, "ALTER SYSTEM SET max_wal_size = '32MB'")
    for _ in range(5):
        primary.ask("SELECT pg_reload_conf(), pg_current_xact_id(), pg_switch_wal()")

    incident = diagnose(open_runtime(primary, targets=both))

    (cause,) = (cause for cause in incident.causes if cause.kind == "wal_retention")
    assert cause.object == "slot:from_shop"
    assert "the subscription from_shop on warehouse does not replicate" in cause.chain
    assert "public.orders already has a row with the same key (id)" in cause.chain[-1]
    assert ("delete it on warehouse" in cause.fix.title, cause.fix.statements) == (True, [])
    assert not was_seen_working or "going by the slot's name" not in cause.summary
