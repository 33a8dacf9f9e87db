"""An ordinary server, set up with each provider's roles and marks as its documentation gives them."""

import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from psycopg.conninfo import make_conninfo

from daemon.replay.servers.cluster import Cluster
from daemon.setup.doctor import check_target
from monitor.collectors.sizes import SERVER_FILES
from monitor.signals import Metric
from tests import faults
from tests.checkups import look, of_kind
from tests.harness import act, configure, diagnose, named

pytestmark = pytest.mark.slow
DEPLOY = Path(__file__).parents[1] / "deploy"
AURORA = """
    CREATE FUNCTION pg_catalog.aurora_version() RETURNS text LANGUAGE sql RETURN '15.4.1';
    CREATE FUNCTION pg_catalog.aurora_replica_status()
    RETURNS TABLE (server_id text, session_id text, replica_lag_in_msec real)
    LANGUAGE sql AS $$ VALUES ('writer', 'MASTER_SESSION_ID', NULL::real), ('reader-1', 'a1b2', 1500) $$"""
# The group of its administrators, its own superuser, what else marks it, and part of how a setting is changed.
PROVIDERS = {
    "rds": ("rds_superuser", "rdsadmin", "", "modify-db-parameter-group"),
    "aurora": ("rds_superuser", "rdsadmin", AURORA, "ParameterName=enable_indexscan,ParameterValue=1,"),
    "cloudsql": ("cloudsqlsuperuser", "cloudsqladmin", "", "--database-flags=EXISTING_FLAGS,enable_indexscan=on"),
    "azure": ("azure_pg_admin", "azuresu", "", "flexible-server parameter set"),
    "supabase": (
        "supabase_privileged_role",
        "supabase_admin",
        "ALTER DATABASE shop SET supautils.reserved_roles = 'supabase_admin'",
        "ALTER DATABASE DATABASE_NAME SET enable_indexscan",
    ),
    "neon": (
        "neon_superuser",
        "cloud_admin",
        "ALTER DATABASE shop SET neon.timeline_id = 'de20'",
        "ALTER DATABASE DATABASE_NAME SET enable_indexscan",
    ),
}


@pytest.fixture(scope="module")
def server(bin_dir):
    with Cluster(bin_dir, {"enable_indexscan": "off", "log_statement": "all"}) as server:
        yield server


@pytest.fixture
def managed(server, stack, new_database, monkeypatch):
    monkeypatch.setattr("monitor.collectors.server._local_postmaster", lambda backend: None)

    def drop(*roles):
        with server.connect() as connection:
            connection.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
            connection.execute(f"DROP OWNED BY {', '.join(roles)}; DROP ROLE {', '.join(roles)}")

    def create(name):
        group, superuser, mark, _ = PROVIDERS[name]
        stack.callback(drop, "admin", group, superuser)
        db = new_database("shop", on=server)
        db.run(f"CREATE ROLE {group} CREATEROLE; {mark}", role="postgres")
        db.run(f"GRANT pg_monitor, pg_signal_backend, pg_read_all_data TO {group} WITH ADMIN OPTION", role="postgres")
        server.add_role(superuser, "SUPERUSER")
        server.add_role("admin", f"CREATEROLE CREATEDB IN ROLE {group}, app")
        return db

    return create


def metrics_of(watcher):
    watcher.collect()
    return {
        (one.metric, one.subject and one.subject.id): one.value for s in watcher.states.values() for one in s.readings
    }


@pytest.mark.parametrize("name", PROVIDERS)
def test_its_administrator_can_set_pgmedic_up_and_gets_only_findings_to_act_on(managed, stack, name):
    db = managed(name)
    db.run("DROP SCHEMA pgmedic CASCADE", role="postgres")
    # The test server has a role pgmedic already, so the scripts make roles of other names.
    for script in ("role.sql", "role.sql", "read-data.sql", "fixing-role.sql", "fixing-role.sql"):
        text = (DEPLOY / script).read_text().replace("pgmedic_fixer", "mender")
        for old in ("'pgmedic') IS NULL THEN\n        CREATE ROLE pgmedic", "role('pgmedic'", "TO pgmedic;"):
            text = text.replace(old, old.replace("pgmedic", "watcher"))
        db.run(text, role="admin")
    db.callback(db.run, "DROP OWNED BY watcher, mender; DROP ROLE watcher, mender", role="postgres")
    db.run(f"ALTER ROLE watcher PASSWORD '{db.cluster.password}'", role="admin")

    found = look(db, dsn=db.cluster.dsn("shop", "watcher"))

    assert db.ask("SELECT pg_has_role('mender', 'pg_signal_backend', 'USAGE')")
    (setting,) = [one for one in of_kind(found, "bad_setting") if one.subject.name == "enable_indexscan"]
    assert (setting.fixes[0].action.statements(), PROVIDERS[name][3] in setting.fixes[0].command) == ([], True)
    assert PROVIDERS[name][1] not in str([one.subject for one in found.findings])
    assert bool(of_kind(found, "unsafe_setting")) == (name not in ("aurora", "neon"))  # The test server's fsync is off.
    assert not [spot for spot in found.blind_spots if "superuser" in spot]


def test_supabases_own_schemas_raise_no_finding_and_a_fixed_setting_goes_to_its_support(managed):
    db = managed("supabase")
    for schema in ("auth", "billing"):
        db.run(
            f"CREATE SCHEMA {schema}; CREATE UNLOGGED TABLE {schema}.users AS SELECT 1 AS id; ANALYZE {schema}.users"
        )

    found = look(db)

    assert [one.subject.name for one in of_kind(found, "unlogged_table")] == ["billing.users"]
    (logging,) = [one for one in found.findings if one.subject.name == "log_statement"]
    assert (logging.fixes[0].title.startswith("ask Supabase's support to"), logging.fixes[0].command) == (True, None)


def test_a_providers_slot_is_watched_where_it_keeps_wal_on_the_customers_disk(managed, watch):
    db = managed("supabase")
    db.ask("SELECT pg_create_physical_replication_slot('supabase_realtime_messages', true)")

    assert (Metric.SLOT_RETAINED, "slot:supabase_realtime_messages") in metrics_of(watch(db))


def test_neons_own_slots_are_left_out_and_a_customers_are_not(managed, watch, tmp_path):
    db = managed("neon")
    for slot in ("wal_retention_slot", "debezium"):
        db.ask("SELECT pg_create_physical_replication_slot(%s, true)", slot)
    db.run("CREATE TABLE notes AS SELECT 1")

    slots = [subject for metric, subject in metrics_of(watch(db)) if metric is Metric.SLOT_RETAINED and subject]

    assert slots == [one.subject.id for one in of_kind(look(db), "wal_retention")] == ["slot:debezium"]
    config = configure(db, tmp_path)
    assert "scale to zero" in [result.topic for result in check_target(config, config.targets[0], tmp_path)]


def test_a_providers_session_that_blocks_is_named_and_never_signalled(managed, open_runtime):
    db = managed("rds")
    db.run("CREATE TABLE accounts (id int)")
    holder = db.session("BEGIN", "TABLE accounts", role="rdsadmin").info.backend_pid
    migration = db.running("ALTER TABLE accounts ADD tier int")
    db.running("TABLE accounts")
    faults.let_queue_age(db)

    (cause,) = [one for one in diagnose(open_runtime(db)).causes if one.object == f"session:{holder}"]

    cancel, ask = cause.fixes
    assert (f"pg_cancel_backend({migration})" in cancel.statements[0], ask.statements) == (True, [])
    assert "Amazon RDS's support" in ask.title


def test_on_aurora_the_readers_lag_and_the_other_files_are_read_without_any_wal_function(managed, watch):
    db = managed("aurora")
    db.run("REVOKE ALL ON FUNCTION pg_current_wal_lsn, pg_ls_waldir FROM PUBLIC, pg_monitor", role="postgres")
    watcher = watch(db)

    metrics = metrics_of(watcher)

    assert (metrics[Metric.REPLICATION_DELAY, "standby:reader-1"], metrics[Metric.SLOT_RETAINED, None]) == (1.5, 0)
    assert {one.kind for one in watcher.target.history.latest(SERVER_FILES)[1]} == {"log", "notification queue"}


@pytest.fixture
def proxy_port(db, stack):
    """As Neon's proxy does, it gives each client a backend of its own, under a made-up process id."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    stack.callback(listener.shutdown, socket.SHUT_RDWR)

    def relay(source, sink, key_data=None):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if key_data and (at := data.find(key_data)) >= 0:
                    data, key_data = data[: at + 5] + b"\x7f\0\0\1" + data[at + 9 :], None
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while client := listener.accept()[0]:
                backend = socket.create_connection(("127.0.0.1", db.cluster.port))
                for arguments in ((client, backend), (backend, client, b"K\0\0\0\x0c")):
                    threading.Thread(target=relay, args=arguments, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()[1]


@pytest.mark.parametrize(("endpoint", "outcome"), [("ep-cool-sun-1", "verified"), ("ep-cool-sun-1-pooler", "refused")])
def test_a_fix_runs_through_neons_proxy_but_not_through_its_pooler(db, proxy_port, open_runtime, endpoint, outcome):
    host = f"{endpoint}.us-east-2.aws.neon.tech"
    dsn = make_conninfo(db.admin_dsn, host=host, hostaddr="127.0.0.1", port=proxy_port)
    holder = faults.lock_queue(db).holder_pid
    faults.let_queue_age(db)
    runtime = open_runtime(db, target={"admin_dsn": dsn})
    incident = diagnose(runtime)
    number = 1 + named(incident).index(("blocking_session", f"session:{holder}"))

    assert act(runtime, "approve", incident, number).cause(number).fixes[0].outcome == outcome
