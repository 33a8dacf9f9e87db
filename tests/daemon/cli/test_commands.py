import json
import re
import shlex
import socket

import pytest

from daemon.replay.servers.cluster import free_port
from tests import faults
from tests.harness import alert_body, command, wait_for


def one_sentence(result, status, *, secret=None):
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    assert secret is None or secret not in result.stdout + result.stderr
    return result.stderr.strip().splitlines()[-1]


def test_a_healthy_server_exits_0_with_the_incident_alone_on_stdout(db):
    result = command("diagnose", "--dsn", db.dsn, "--watch", 0.5, "--json")

    incident = json.loads(result.stdout)
    assert (result.returncode, incident["status"], incident["causes"]) == (0, "healthy", [])
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", incident["opened_at"])


def test_a_dsn_alone_is_enough(db):
    incident = json.loads(command("diagnose", "--dsn", db.dsn, "--watch", 0.5, "--json", on_any_host=False).stdout)

    assert (incident["target"], incident["could_see"]) == (f"127.0.0.1:{db.cluster.port}", True)


def test_a_symptom_that_nothing_explains_exits_4(db):
    result = command("diagnose", "--dsn", db.dsn, "--watch", 0.5, "--symptom", "checkout hangs")

    assert result.returncode == 4
    assert "could not tell" in result.stdout
    assert "Check next" in result.stdout


@pytest.mark.slow
def test_the_reports_own_commands_apply_and_undo_the_fix(db, state_dir, monkeypatch):
    faults.missing_index(db)
    monkeypatch.setenv("PGPASSWORD", db.cluster.password)
    found = command("diagnose", "--dsn", db.dsn, "--admin-dsn", db.admin_dsn, "--state-dir", state_dir, "--watch", 1.5)
    assert found.returncode == 1

    approved = command(*shlex.split(re.search(r"`daemon (approve .*)`", found.stdout)[1]))
    assert (approved.returncode, approved.stdout[:9], len(db.indexes())) == (0, "Verified:", 1)
    assert re.search(r"1 .* resolved +Queries on public.orders", command("incidents", "--state-dir", state_dir).stdout)

    report = command("incidents", 1, "--state-dir", state_dir).stdout
    undone = command(*shlex.split(re.search(r"`daemon (undo .*)`", report)[1]))
    assert (undone.returncode, db.indexes()) == (0, [])
    stored = b"".join(path.read_bytes() for path in state_dir.rglob("*") if path.is_file())
    assert db.cluster.password not in found.stdout + found.stderr + report + stored.decode("latin1")


@pytest.mark.slow
def test_a_running_service_does_the_other_commands_work(db, state_dir, run_service):
    queue = faults.lock_queue(db)
    faults.let_queue_age(db)
    service = run_service("--dsn", db.dsn, "--admin-dsn", db.admin_dsn)

    found = command("diagnose", "--dsn", db.dsn, "--state-dir", state_dir, "--watch", 0.5, "--json")
    assert f"service (pid {service.pid})" in found.stderr
    approved = command("approve", json.loads(found.stdout)["id"], "--state-dir", state_dir)
    assert (approved.returncode, db.is_connected(queue.holder_pid)) == (0, False)

    second = command("run", "--dsn", db.dsn, "--state-dir", state_dir, "--listen", "127.0.0.1:0")
    assert f"(pid {service.pid}) is already using" in one_sentence(second, 2)
    service.terminate()
    assert service.wait() == 0
    assert db.cluster.password not in service.log.read_text()


def test_an_acknowledged_alert_outlives_a_kill(db, run_service):
    service = run_service("--dsn", db.dsn)
    (incident_id,) = service.http("/webhook", alert_body())[1]["incidents"]
    service.kill()
    service.wait()

    service, path = run_service("--dsn", db.dsn), f"/api/v1/incidents/{incident_id}"

    wait_for(lambda: service.http(path)[1]["status"] == "healthy")
    assert [alert["name"] for alert in service.http(path)[1]["alerts"]] == ["DatabaseSlow"]


@pytest.mark.parametrize(
    ("dsn", "status", "advice"),
    [
        ("postgresql://pgmedic:hunter2@127.0.0.1:{port}/postgres", 3, "rejected the password"),
        ("postgresql://pgmedic:{password}@127.0.0.1:{port}/nowhere", 3, "correct the database name"),
        ("postgresql://pgmedic:hunter2@127.0.0.1:{closed}/postgres", 3, "start it, or correct the host and port"),
        ("postgresql://pgmedic:a@hunter2@127.0.0.1:{port}/postgres", 2, "percent-encode"),
        ("pgmedic:hunter2@127.0.0.1/postgres", 2, "not a valid DSN"),
    ],
    ids=["password", "database", "down", "unencoded", "no scheme"],
)
def test_a_wrong_dsn_gets_advice(cluster, dsn, status, advice):
    dsn = dsn.format(port=cluster.port, password=cluster.password, closed=free_port())

    assert advice in one_sentence(command("diagnose", "--dsn", dsn, "--watch", 0), status, secret="hunter2")


def test_the_service_stops_at_a_wrong_password_but_waits_for_a_server_that_is_down(cluster, run_service):
    wrong = cluster.dsn(role="pgmedic").replace(cluster.password, "hunter2")
    refused = command("run", "--dsn", wrong, "--listen", "127.0.0.1:0")
    assert "rejected the password" in one_sentence(refused, 3, secret="hunter2")

    service = run_service("--dsn", f"postgresql://pgmedic:hunter2@127.0.0.1:{free_port()}/postgres")
    assert service.http("/readyz")[0] == 503
    assert "is not accepting connections" in service.log.read_text()


def test_a_missing_grant_is_never_called_healthy(db):
    result = command("diagnose", "--dsn", db.cluster.dsn(db.name, "app"), "--watch", 0)

    assert "GRANT pg_monitor TO app;" in one_sentence(result, 3)


def test_a_port_in_use_gets_advice(db):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("run", "--dsn", db.dsn, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")

    assert "is in use: choose another with --listen" in one_sentence(result, 2)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("diagnose", "give --dsn"),
        ("diagnose --config absent.toml", "Cannot read absent.toml"),
        ("incidents 7", "There is no incident 7"),
        ("approve x", "There is no incident x"),
        ("run --dsn {dsn} --apply everything", "'none', 'safe' or 'all'"),
        ("run --dsn {dsn} --listen 0.0.0.0:0", "needs a token"),
        ("diagnose --dsn {dsn} --alert {not_json}", "The alert body is malformed"),
        ("diagnose --dsn {dsn} --model m", "llm.base_url is missing"),
    ],
)
def test_bad_usage_exits_2(cluster, arguments, advice):
    words = [word.format(dsn=cluster.dsn(), not_json=__file__) for word in arguments.split()]

    assert advice in one_sentence(command(*words), 2)
