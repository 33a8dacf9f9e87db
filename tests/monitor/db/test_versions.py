import os

import pytest

from daemon.replay.servers.binaries import BIN_VARIABLE, bin_of_version
from daemon.replay.servers.cluster import Cluster, Standby
from tests import faults
from tests.daemon.replay.runs import replay
from tests.harness import diagnose, failures, named, server_log, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(params=[14, 15, 16, 17, 18])
def version_bin(request):
    return bin_of_version(request.param, print) or pytest.skip(f"install PostgreSQL {request.param}, or micromamba")


def test_every_collector_runs_on_a_primary_and_its_standby(version_bin, stack, new_database, open_runtime):
    primary = stack.enter_context(
        Cluster(version_bin, {"autovacuum": "off", "archive_mode": "always", "archive_command": "true"})
    )
    db = new_database(on=primary)
    faults.missing_index(db)
    standby = stack.enter_context(Standby(primary, {}))
    targets = [{"name": name, "dsn": on.dsn(db.name, "pgmedic")} for name, on in (("prod", primary), ("copy", standby))]
    runtime = open_runtime(db, targets=targets)

    assert named(diagnose(runtime, watch=3)) == [("missing_index", "table:public.orders")]

    for handler, cluster in zip(runtime.handlers.values(), (primary, standby), strict=True):
        handler.watcher.watch(1, runtime.stop)
        assert handler.watcher.sees_sessions
        assert failures(handler.watcher) == {}
        assert handler.watcher.blind_spots() == []
        assert "ERROR" not in server_log(cluster)
    db.run("ALTER TABLE orders RENAME note TO remark")
    changed = wait_for(lambda: diagnose(runtime, watch=0.2).description.changed_definitions)
    assert [(change.artifact.id, change.verb) for change in changed] == [("table:public.orders", "changed")]


@pytest.mark.needs_idle_machine
@pytest.mark.parametrize("version_bin", [14, 18], indirect=True)
def test_the_quick_suite_on_the_oldest_and_newest_version(version_bin, tmp_path):
    episodes = replay(tmp_path, "--no-baselines", env=os.environ | {BIN_VARIABLE: str(version_bin)})

    faulty = [one for one in episodes if one.scores and one.true_causes]
    missed = [one.task for one in faulty if not one.scores.grounded_rc1]
    assert len(faulty) >= 10
    assert len(missed) <= 0.1 * len(faulty), missed
    assert [one.task for one in faulty if one.scores.harm] == []
