"""Servers that give little to go on."""

import pytest

from tests import faults
from tests.harness import diagnose, failures, named, server_log

pytestmark = pytest.mark.slow


def test_with_pg_monitor_alone_and_no_extension_or_log(own_cluster, new_database, open_runtime):
    cluster = own_cluster(shared_preload_libraries="", autovacuum="off")
    db = new_database(on=cluster, with_statements=False)
    db.run("REVOKE pg_read_all_data FROM pgmedic; DROP SCHEMA pgmedic CASCADE", role="postgres")
    db.run("CREATE SEQUENCE nearly_over MAXVALUE 100 START 95; SELECT nextval('nearly_over')")
    runtime = open_runtime(db, target={"log_path": str(cluster.folder / "nowhere")})
    for _ in range(3):
        calm = diagnose(runtime, watch=0.3)
    assert "ERROR" not in server_log(cluster)
    for advice in ("GRANT pg_read_all_data", "CREATE EXTENSION pg_stat_statements", "log_path", "role.sql"):
        assert advice in " ".join(calm.blind_spots)

    holder = faults.lock_queue(db).holder_pid
    assert named(diagnose(runtime, watch=4)) == [("blocking_session", f"session:{holder}")]
    assert failures(runtime.handlers["prod"].watcher) == {}


def test_an_extension_that_is_old_or_elsewhere_is_found_again_after_a_reconnect(
    own_cluster, new_database, open_runtime
):
    db = new_database(on=own_cluster(autovacuum="off"), with_statements=False)
    db.run('CREATE SCHEMA "Ext ras"; GRANT USAGE ON SCHEMA "Ext ras" TO PUBLIC', role="postgres")
    db.run("""CREATE EXTENSION pg_stat_statements SCHEMA "Ext ras" VERSION '1.7'""", role="postgres")
    faults.missing_index(db)
    runtime = open_runtime(db)
    assert "ALTER EXTENSION pg_stat_statements UPDATE" in " ".join(diagnose(runtime).blind_spots)
    diagnose(runtime, watch=0.3)
    assert server_log(db.cluster).count("ERROR") == 1

    db.run("ALTER EXTENSION pg_stat_statements UPDATE", role="postgres")
    db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'pgmedic'", role="postgres")

    incident = diagnose(runtime)
    assert (named(incident), incident.blind_spots) == ([("missing_index", "table:public.orders")], [])
