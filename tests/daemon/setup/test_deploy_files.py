"""The files of deploy/, with the programs that they are for."""

import json
import math
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from daemon.incidents.requests import Diagnose
from monitor.collectors import prometheus_api as figures
from monitor.signals import Metric
from profiler.window import read_metrics
from reports.markdown import render_report
from tests.harness import ANY_HOST, assert_grounded, diagnose, http, wait_for
from tests.prometheus_stack import PrometheusStack, ask, program

DEPLOY = Path(__file__).parents[3] / "deploy"
pytestmark = pytest.mark.slow


@pytest.fixture
def peers(stack, tmp_path):
    return PrometheusStack(stack, tmp_path)


def run(*arguments):
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_promtool_and_amtool_accept_the_files():
    routes = [program("amtool"), "config", "routes", "test", f"--config.file={DEPLOY}/alertmanager.yml"]

    assert "8 rules found" in run(program("promtool"), "check", "config", DEPLOY / "prometheus.yml")
    assert "3 receivers" in run(program("amtool"), "check-config", DEPLOY / "alertmanager.yml")
    assert run(*routes, "alertname=Slow", "instance=db2:9100").split()[0] == "pgmedic-db2,people"
    assert run(*routes, "alertname=PgmedicDown", "instance=db2:9876").split()[0] == "people"


def test_systemd_accepts_the_unit_and_finds_it_little_exposed(tmp_path):
    unit = tmp_path / "pgmedic.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/usr/local/bin/pgmedic", sys.executable))

    assert unit.name not in run(program("systemd-analyze"), "verify", unit)
    assert "Overall exposure" in run(program("systemd-analyze"), "security", "--offline=yes", "--threshold=25", unit)


def test_a_fault_fires_a_rule_reaches_its_own_daemon_once_and_resolves(
    own_cluster, new_database, run_service, peers, tmp_path
):
    databases = {name: new_database(on=own_cluster(max_connections="50")) for name in ("db1", "db2")}
    daemons, routing = {}, (DEPLOY / "alertmanager.yml").read_text().replace("10s", "1s")
    for name, db in databases.items():
        (tmp_path / f"pgmedic-{name}-token").write_text(f"{name}-alerts")
        (config := tmp_path / f"{name}.toml").write_text(
            f'{ANY_HOST.read_text()}\nConnectionsNearLimit.for = "1h"\n[monitor]\ncounters_interval = 1\n'
            f'[server]\ntoken = "{name}-secret"\nwebhook_token_file = "pgmedic-{name}-token"\n'
            f'[[targets]]\nname = "{name}"\ndsn = "{db.dsn}"'
        )
        daemons[name] = run_service("--config", config, "--state-dir", tmp_path / name).url
        routing = routing.replace(f"http://{name}:9876", daemons[name])
    pair = [peers.alertmanager(yaml.safe_load(routing.replace("/etc/alertmanager", str(tmp_path)))) for _ in range(2)]
    (rules := tmp_path / "rules.yml").write_text(
        (DEPLOY / "prometheus-rules.yml").read_text().replace("for: 2m", "for: 2s")
    )
    jobs = {
        "postgres": {f"{name}:9187": peers.postgres_exporter(db.dsn) for name, db in databases.items()},
        "pgmedic": {f"{name}:9876": url.removeprefix("http://") for name, url in daemons.items()},
    }
    alerting = {"alertmanagers": [{"static_configs": [{"targets": pair}]}]}
    prometheus = peers.prometheus(jobs, rule_files=[str(rules)], alerting=alerting)

    def incidents(name):
        return http(f"{daemons[name]}/api/v1/incidents", headers={"Authorization": f"Bearer {name}-secret"})[1][
            "incidents"
        ]

    leaked = [databases["db2"].session(application="leaky") for _ in range(38)]
    (incident,) = wait_for(lambda: [one for one in incidents("db2") if one["causes"]])
    wait_for(lambda: ask(prometheus, 'pgmedic_alerts_received_total{instance="db2:9876"} >= 2'))
    for session in leaked:
        session.close()
    wait_for(lambda: [(one["status"], one["alerts"][0]["status"]) for one in incidents("db2")] == [("resolved",) * 2])

    (cause,) = incident["causes"]
    assert (cause["kind"], cause["object"]) == ("connection_exhaustion", "client:leaky")
    assert cause["evidence"][0] == "alert:PostgresConnectionsRunningOut"
    assert (len(incidents("db2")[0]["alerts"]), incidents("db1")) == (1, [])
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    empty = [one["title"] for one in panels if not ask(prometheus, re.sub(r"\$\w+", ".*", one["targets"][0]["expr"]))]
    assert empty == ["Rules firing"]


def test_prometheus_shows_a_remote_host_and_the_time_before_we_ran(db, open_runtime, peers, monkeypatch):
    monkeypatch.setattr("monitor.collectors.server._local_postmaster", lambda backend: None)
    monkeypatch.setattr("monitor.collectors.prometheus.STEP_SECONDS", 1)
    monkeypatch.setattr("monitor.collectors.prometheus.MAX_STEPS", 4000)  # The hour of baseline, at that step.
    exporter = peers.postgres_exporter(db.dsn)
    jobs = {"postgres": {"db1:9187": exporter, "db2:9187": exporter}, "node": {"db1:9100": peers.node_exporter()}}
    prometheus = peers.prometheus(jobs)
    wait_for(lambda: len(ask(prometheus, "count_over_time(up[1m]) > 2")) == 3)
    since = time.time()
    crowd = [db.session() for _ in range(85)]
    is_crowded = 'sum(pg_stat_database_numbackends{instance="db1:9187"}) > 85'
    wait_for(lambda: ask(prometheus, f"count_over_time(({is_crowded})[1m:1s]) > 3"))
    until = time.time()
    for session in crowd:
        session.close()
    target = {"prometheus_url": f"http://{prometheus}", "match": {"instance": "db1:9187"}}
    runtime = open_runtime(db, target=target)

    past = runtime.store.get(runtime.handle(Diagnose(target="prod", watch=0, past=(since, until)), print))
    now = diagnose(runtime)

    assert_grounded(past, db.name)
    assert (past.status, [symptom.rule for symptom in past.description.symptoms]) == (
        "unexplained",
        ["ConnectionsNearLimit"],
    )
    assert "| From Prometheus |" in render_report(past)
    assert next(series.peak for series in past.charts if series.metric is Metric.CONNECTIONS_USED) > 0.85
    assert 0 < now.description.levels[Metric.HOST_MEMORY] < 1
    assert Metric.DISK_USED in [
        reading.metric for _, reading in read_metrics(runtime.history.of("prod"), until, math.inf, 9)
    ]
    _, newest = figures.read_figures(runtime.config.targets[0], until, until, 1, server=True).popitem()
    assert {name for name, _ in newest} == {*figures.OF_THE_SERVER, *figures.OF_THE_HOST}


def test_labels_that_fit_two_servers_give_no_figures(db, open_runtime, peers):
    exporter = peers.postgres_exporter(db.dsn)
    prometheus = peers.prometheus({"postgres": {"db1:9187": exporter, "db2:9187": exporter}})
    wait_for(lambda: len(ask(prometheus, "count_over_time(pg_up[1m]) > 16")) == 2)
    target = {"prometheus_url": f"http://{prometheus}", "prometheus_labels": {"job": "postgres"}}

    incident = diagnose(open_runtime(db, target=target), watch=0, past=(time.time() - 60, time.time()))

    assert not incident.review.from_prometheus
    assert "has 2 postgres_exporters" in " ".join(incident.blind_spots)
