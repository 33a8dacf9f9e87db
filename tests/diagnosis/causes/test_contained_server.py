"""A server with its own process ids, as in a container, is watched from the host."""

import os
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from daemon.replay.props.containers import Container
from daemon.replay.servers.binaries import as_server_user
from daemon.replay.stage import DidNotHold
from monitor.host.samples import HOST
from tests.harness import diagnose, named, wait_for

pytestmark = pytest.mark.slow

OWN_PIDS = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def answers(cluster):
    return not subprocess.run([cluster.bin_dir / "pg_isready", "-qh", "127.0.0.1", "-p", str(cluster.port)]).returncode


def restart_contained(cluster, stack):
    """Returns the host's pid of its postmaster."""
    if os.geteuid() or subprocess.run([*OWN_PIDS, "true"], capture_output=True).returncode:
        pytest.skip("it needs root, and the right to make a pid namespace")
    become = "setpriv --reuid={user} --regid={group} --clear-groups".format(**as_server_user()).split()
    cluster.stop()
    server = [cluster.bin_dir / "postgres", "-D", cluster.data_dir, "-p", str(cluster.port)]
    started = stack.enter_context(subprocess.Popen([*OWN_PIDS, *(cluster.launcher or become), *server], cwd="/"))
    (postmaster,) = wait_for(psutil.Process(started.pid).children)
    stack.callback(postmaster.send_signal, 3)
    wait_for(lambda: answers(cluster))
    return postmaster.pid


def test_of_two_containers_each_target_finds_its_own_and_none_of_their_paths_is_read(
    own_cluster, new_database, stack, watch
):
    dbs = [new_database(on=own_cluster()) for _ in range(2)]
    postmasters = [restart_contained(db.cluster, stack) for db in dbs]

    watchers = [watch(db) for db in dbs]

    assert [(one.target.contained_pid, one.target.postmaster_pid) for one in watchers] == [
        (pid, None) for pid in postmasters
    ]
    assert "free space of the server's disks cannot be measured" in " ".join(watchers[0].blind_spots())


@pytest.fixture
def in_a_cpu_cgroup(own_cluster, new_database, stack):
    cluster = own_cluster()
    db, cleanup = new_database(on=cluster), stack.enter_context(ExitStack())
    try:
        return db, Container(SimpleNamespace(cluster=cluster, callback=cleanup.callback), "cpu")
    except DidNotHold as refusal:
        pytest.skip(str(refusal))


@pytest.mark.needs_idle_machine
def test_its_cpu_quota_is_the_cause_and_its_backends_have_their_sessions_pids(in_a_cpu_cgroup, stack, open_runtime):
    db, container = in_a_cpu_cgroup
    restart_contained(db.cluster, stack)
    runtime = open_runtime(db)
    load = db.load("SELECT md5(repeat('x', 20000))", clients=6)
    stack.callback(load.stop)
    group = container.limit({"cpu.cfs_period_us": 100_000, "cpu.cfs_quota_us": 10_000})

    incident = diagnose(runtime, watch=4)

    container.limit({"cpu.cfs_quota_us": -1})
    assert named(incident) == [("resource_limit", group)]
    _, sample = runtime.handlers["prod"].watcher.target.history.latest(HOST)
    clients = {pid for (pid,) in db.run("SELECT pid FROM pg_stat_activity WHERE usename = 'app'", role="postgres")}
    assert clients & {use.pid for use in sample.processes if use.is_backend}


@pytest.mark.needs_idle_machine
def test_a_quota_that_another_program_uses_up_is_not_blamed_on_a_query(in_a_cpu_cgroup, stack, open_runtime):
    db, container = in_a_cpu_cgroup
    runtime = open_runtime(db)
    stack.callback(db.load("SELECT md5(repeat('x', 20000))", clients=3, pause=0.02).stop)
    neighbour = stack.enter_context(subprocess.Popen(["sh", "-c", "while :; do :; done"]))
    stack.callback(neighbour.kill)
    (container.own.folder / "cgroup.procs").write_text(str(neighbour.pid))
    group = container.limit({"cpu.cfs_period_us": 100_000, "cpu.cfs_quota_us": 20_000})

    incident = diagnose(runtime, watch=4)

    container.limit({"cpu.cfs_quota_us": -1})
    assert named(incident) == [("resource_limit", group)]
    assert incident.causes[0].summary.endswith("Other programs in it use the rest.")
