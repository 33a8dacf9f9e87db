import json
import os
import re
import subprocess
import tempfile
import tomllib
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from daemon.config import Config, TargetSection, validate_config
from daemon.notifications.config import NotificationConfig
from daemon.silences.selectors import Expected
from monitor.db import credentials
from monitor.db.connection import Server
from monitor.errors import Unreachable
from tests import faults
from tests.harness import command, diagnose, named

ROOT = Path(__file__).parents[3]


def doctor(*options):
    done = command("doctor", "--json", *options)
    return done.returncode, {(one["topic"], one["status"]): one for one in json.loads(done.stdout)["checks"]}


@pytest.mark.slow
def test_init_finds_a_server_and_doctor_leads_from_its_role_to_full_sight(own_cluster, stack, tmp_path):
    sockets = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
    Path(sockets).chmod(0o777)
    cluster = own_cluster(unix_socket_directories=sockets, shared_preload_libraries="auto_explain")
    admin = stack.enter_context(cluster.connect())
    admin.execute("DROP ROLE pgmedic")

    written = command("init", "--port", cluster.port, cwd=tmp_path)

    folder = tmp_path / "pgmedic-setup"
    assert "sudo sh pgmedic-setup/install.sh" in written.stdout
    assert "uninstall" in written.stdout
    (target,) = tomllib.loads((folder / "pgmedic.toml").read_text())["targets"]
    assert conninfo_to_dict(target["dsn"])["host"] == sockets
    for script in ("install.sh", "uninstall.sh"):
        subprocess.run(["sh", "-n", folder / script], check=True)
    for name in ("role.sql", "role.sql", "fixing-role.sql"):
        admin.execute((folder / name).read_text())
    admin.execute(f"ALTER ROLE pgmedic PASSWORD '{cluster.password}'")
    options = ["--dsn", f"{target['dsn']} password={cluster.password}", "--state-dir", tmp_path]
    status, found = doctor(*options)
    assert (status, found["grants", "gap"]["cure"]) == (1, "GRANT pg_read_all_data TO pgmedic;")

    admin.execute((folder / "read-data.sql").read_text())
    preload, create = re.findall(r"run ([A-Z].*?);", found["extensions", "gap"]["cure"])
    admin.execute(preload)
    cluster.stop()
    cluster.start()
    with cluster.connect() as restarted:
        restarted.execute(create)
        assert restarted.execute("SHOW shared_preload_libraries").fetchone() == ("auto_explain, pg_stat_statements",)
    assert doctor(*options)[0] == 0

    (folder / "pgmedic.toml").write_text("# mine")
    assert command("init", "--port", cluster.port, cwd=tmp_path).returncode == 2
    assert (folder / "pgmedic.toml").read_text() == "# mine"


def test_every_example_in_the_configuration_is_valid():
    text = re.sub(r"(?m)^#(?=\S)", "", (ROOT / "deploy/pgmedic.toml").read_text())
    raw = tomllib.loads(text)

    config = validate_config(raw, "the example")

    assert (config.expected[0].application, config.targets[0].checks[0].database) == (("nightly-export",), "shop")


def test_every_key_is_in_the_manual():
    sections = [field.annotation for field in Config.model_fields.values()]
    sections = [
        Config,
        TargetSection,
        NotificationConfig,
        Expected,
        *filter(lambda one: hasattr(one, "model_fields"), sections),
    ]
    manual = "".join((ROOT / "docs" / name).read_text() for name in ("configuration.md", "fixes.md"))

    keys = {key for section in sections for key in section.model_fields}

    assert [key for key in keys if not re.search(rf"[`.\[]{key}[`.\]]", manual)] == []


@pytest.mark.slow
def test_doctor_tries_the_model_the_fixing_role_and_each_destination(db, config_file, receiver, scripted_model):
    chat, broken, pager = receiver(), receiver(), receiver()
    broken.status = 404
    model = scripted_model(intercept=lambda request: (401, {"error": {"message": "no"}}))
    db.run("CREATE TABLE theirs ()", role="postgres")
    more = "".join(f'[[notifications]]\nurl = "{one.url}"\n' for one in (chat, broken, pager)) + 'severity = "critical"'
    model_options = ["--base-url", model.config["base_url"], "--model", "scripted"]

    status, found = doctor("--config", config_file(more), *model_options)

    assert (status, chat.titles, pager.attempts) == (1, ["A test of pgmedic"], 0)
    assert {topic for topic, status in found if status == "gap"} == {"notifications", "model", "fixing role"}
    assert found["notifications", "gap"]["finding"].startswith("notifications[2]")
    assert "GRANT postgres TO fixer" in found["fixing role", "gap"]["cure"]


def test_doctor_names_a_wrong_password_without_showing_it(db, state_dir):
    done = command("doctor", "--dsn", db.dsn.replace(db.cluster.password, "hunter2"), "--state-dir", state_dir)

    assert (done.returncode, "rejected the password" in done.stdout) == (3, True)
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.slow
def test_a_managed_server_is_diagnosed_with_a_token_that_changes(
    own_cluster, new_database, open_runtime, tmp_path, monkeypatch
):
    """It has no superuser for us, no log, and no processes here."""
    monkeypatch.setattr("monitor.collectors.server._local_postmaster", lambda backend: None)
    monkeypatch.setattr(credentials, "RETRY_SECONDS", 0)
    cluster = own_cluster()
    db, token = new_database(on=cluster), tmp_path / "token"
    db.run("CREATE ROLE rds_superuser", role="postgres")
    token.write_text(f"{cluster.password}\n")
    target = {"dsn": db.dsn.replace(f":{cluster.password}", ""), "password_command": f"cat {token}"}
    runtime = open_runtime(db, target=target)
    server = Server(runtime.config.targets[0].login())
    faults.missing_index(db)
    diagnose(runtime, watch=0)
    db.run("ALTER ROLE pgmedic PASSWORD 'next: @/%'", role="postgres")
    db.ask("SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity WHERE usename = 'pgmedic'")
    token.write_text("next: @/%")

    incident = diagnose(runtime)

    assert named(incident) == [("missing_index", "table:public.orders")]
    assert incident.description.server.managed_by == "rds"
    assert ["prometheus_url" in spot or "log_path" in spot for spot in incident.blind_spots] == [True, True]
    token.unlink()
    with pytest.raises(Unreachable, match="password_command exited with status 1"), server.read():
        pass


@pytest.mark.slow
@pytest.mark.parametrize("way", ["variables", "name", "service"])
def test_libpqs_own_places_name_the_server(db, state_dir, tmp_path, way):
    passwords, services = tmp_path / "pgpass", tmp_path / "services"
    passwords.touch(0o600)
    passwords.write_text(f"127.0.0.1:{db.cluster.port}:*:pgmedic:{db.cluster.password}\n")
    services.write_text(f"[shop]\nhost=127.0.0.1\nport={db.cluster.port}\nuser=pgmedic\ndbname={db.name}\n")
    env = os.environ | {"PGPASSFILE": str(passwords), "PGSERVICEFILE": str(services)}
    env |= {"PGHOST": "127.0.0.1", "PGPORT": str(db.cluster.port), "PGUSER": "pgmedic"}
    env |= {"PGDATABASE": db.name if way == "variables" else "postgres"}
    naming = {"variables": [], "name": ["--dsn", db.name], "service": ["--dsn", "service=shop"]}
    options = [*naming[way], "--state-dir", state_dir]

    done = command("diagnose", "--watch", 0, "--json", *options, env=env)

    assert json.loads(done.stdout)["description"]["server"]["database"] == db.name


def test_the_version_and_completion():
    asking = {"_DAEMON_COMPLETE": "complete_bash", "COMP_WORDS": "daemon mute --app", "COMP_CWORD": "2"}

    assert re.fullmatch(r"pgmedic \d+\.\d+\.\d+\n", command("--version").stdout)
    assert command(env=os.environ | asking).stdout.split() == ["--application"]
