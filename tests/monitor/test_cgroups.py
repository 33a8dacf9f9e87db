"""Version 2 of cgroups, on files laid out as the kernel documents them. The faults run on real ones of version 1."""

import os
import shutil
import time
from types import SimpleNamespace

import pytest

from monitor.collectors.shortages import ShortageCollector
from monitor.host import system_limits
from monitor.host.cgroup_limits import cpu_quotas, memory_level, oom_kills, process_level
from monitor.host.cgroups import cgroups_of
from monitor.host.samples import Delay
from monitor.host.shortages import NEAR_LIMIT, SHORTAGES, lacking_in
from monitor.host.system_limits import system_files
from monitor.host.throttling import Counters, throttled_cpu, throttled_io
from monitor.signals import Metric

PID, MB = 812, 2**20
POD, OWN = "/kubepods.slice/pod one", "/kubepods.slice/pod one/postgres"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def mount_line(root, point, kind="cgroup2 cgroup2 rw,nsdelegate"):
    return f"35 24 0:30 {root} {point} rw,nosuid shared:9 - {kind}"


@pytest.fixture
def host(tmp_path):
    """Gives the server's groups, after writing the files of its own and of its pod."""
    write(tmp_path, {f"proc/{PID}/cgroup": f"0::{OWN}", "proc/self/mountinfo": mount_line("/", tmp_path / "cgroup")})

    def lay_out(own=(), pod=()):
        write(tmp_path / f"cgroup{OWN}", {"cpu.max": "max 100000", "memory.max": "max", "pids.max": "max", **dict(own)})
        write(tmp_path / f"cgroup{POD}", dict(pod))
        return cgroups_of(PID, tmp_path / "proc")

    return lay_out


def cpu_stat(periods, throttled, seconds):
    stat = f"usage_usec 9\nnr_periods {periods}\nnr_throttled {throttled}\nthrottled_usec {round(seconds * 1e6)}"
    return {"cpu.max": "50000 100000", "cpu.stat": stat}


def memory(limit, anon, shmem, cached):
    stat = f"anon {anon * MB}\nfile {(shmem + cached) * MB}\nshmem {shmem * MB}\nactive_file {cached * MB}"
    return {"memory.max": limit * MB, "memory.current": (anon + shmem + cached) * MB, "memory.stat": stat}


@pytest.mark.parametrize(
    ("throttled", "seconds", "delay", "is_found"),
    [
        (90, 12, Delay(3, 0.5), True),
        (4, 0.3, Delay(3, 0.5), False),
        (90, 12, Delay(), False),
        (25, 0.05, Delay(0.5, 0.5), False),
    ],
    ids=["sessions wait", "rarely reached", "only background work", "the waits are for a busy host"],
)
def test_a_pods_quota_counts_only_where_it_delays_sessions(host, throttled, seconds, delay, is_found):
    before = Counters.read(host(pod=cpu_stat(1000, 500, 50)), 0)
    after = Counters.read(host(pod=cpu_stat(1100, 500 + throttled, 50 + seconds)), 10)

    found = [(one.subject.id, one.limit, one.is_inherited) for one in throttled_cpu(before, after, delay)]

    assert found == [(f"cgroup:{POD}", 0.5, True)] * is_found


@pytest.mark.parametrize(
    ("written", "delay", "files"),
    [(99, Delay(2, 0.1), ["wbps on device 8:16"]), (99, Delay(), []), (30, Delay(2, 0.1), [])],
)
def test_an_io_limit_counts_only_at_its_rate_and_with_waits(host, written, delay, files):
    def read(total, at):
        stat = f"8:0 rbytes=1 wbytes={at * 99 * MB}\n8:16 rbytes=1 wbytes={total * MB} rios=1 wios=1 dbytes=0"
        return Counters.read(host({"io.max": f"8:16 rbps=max wbps={10 * MB} riops=max wiops=120", "io.stat": stat}), at)

    assert [one.file for one in throttled_io(read(0, 0), read(written, 10), delay)] == files


def test_shared_memory_is_use_the_page_cache_is_not_and_the_nearest_limit_counts(host):
    cached = memory_level(host(memory(1000, 100, 200, 700)))
    in_a_full_pod = memory_level(host(memory(1000, 100, 200, 700), memory(2000, 1700, 200, 100)))
    held_back = memory_level(host(memory(1000, 100, 200, 0) | {"memory.high": 300 * MB}))

    assert (cached.group.name, cached.ratio) == (OWN, 0.3)
    assert (in_a_full_pod.group.name, in_a_full_pod.ratio) == (POD, 0.95)
    assert (held_back.file, held_back.ratio) == ("memory.high", 1)


def test_kills_and_processes_are_counted_and_what_is_missing_is_not_zero(host):
    unlimited = host()
    assert (oom_kills(unlimited.memory[0]), process_level(unlimited), memory_level(unlimited)) == (None, None, None)

    groups = host({"memory.events": "low 0\nhigh 0\nmax 7\noom 3\noom_kill 2"}, {"pids.max": 100, "pids.current": 96})
    assert (oom_kills(groups.memory[0]), process_level(groups).ratio) == (2, 0.96)


@pytest.mark.parametrize("has_died", [True, False])
def test_a_kill_that_only_the_pod_counts_is_the_servers_if_it_has_died(host, db, open_runtime, has_died):
    target = open_runtime(db).handlers["prod"].watcher.target
    collector, now = ShortageCollector(target), time.time()
    target.postmaster_pid = os.getpid()
    target.cgroups = host(memory(1000, 100, 200, 0) | {"memory.events": "oom_kill 0"}, {"memory.events": "oom_kill 4"})
    collector.collect(now)

    host(pod={"memory.events": "oom_kill 5"})
    if has_died:
        shutil.rmtree(target.cgroups.memory[0].folder)
        target.postmaster_pid = 2**22 + 1

    kills = [one.subject.name for one in collector.collect(now + 10) if one.metric is Metric.OOM_KILLED and one.value]
    assert kills == [OWN] * has_died


@pytest.mark.parametrize("times_at_limit", [0, 1])
def test_a_kill_is_blamed_on_the_limit_only_if_that_was_reached(host, db, open_runtime, times_at_limit):
    target = open_runtime(db).handlers["prod"].watcher.target
    collector, now = ShortageCollector(target), time.time()
    target.postmaster_pid = os.getpid()
    target.cgroups = host(memory(1000, 100, 200, 0) | {"memory.events": "oom 0\noom_kill 0"})
    collector.collect(now)

    host(memory(1000, 100, 200, 0) | {"memory.events": f"oom {times_at_limit}\noom_kill 1"})
    collector.collect(now + 10)

    _, shortages = target.history.latest(SHORTAGES, now + 10)
    assert [one.is_reached for one in shortages if one.resource == "oom_kill"] == [bool(times_at_limit)]


@pytest.mark.parametrize(("free_blocks", "is_short"), [(5, False), (50_000, True)], ids=["a full XFS", "no inodes"])
def test_a_full_disk_does_not_lack_inodes(monkeypatch, free_blocks, is_short):
    usage = SimpleNamespace(f_files=4040, f_favail=40, f_bavail=free_blocks)
    monkeypatch.setattr(system_limits, "usage_of", lambda pid, mount: usage)

    (found,) = system_limits.inodes(PID, [SimpleNamespace(point="/data")])

    assert (found.reading > NEAR_LIMIT) == is_short


def test_a_sidecar_goes_through_the_servers_own_mounts_and_never_reads_its_own_group(tmp_path):
    proc = tmp_path / "proc"
    write(tmp_path / "cgroup", {"cpu.max": "10000 100000"})
    write(proc, {"self/mountinfo": mount_line("/", tmp_path / "cgroup"), f"{PID}/cgroup": "0::/../postgres.scope"})
    write(proc, {f"{PID}/mountinfo": mount_line("/../postgres.scope", "/sys/fs/cgroup")})
    shut_out = cgroups_of(PID, proc)
    write(proc / f"{PID}/root/sys/fs/cgroup", {"cpu.max": "200000 100000"})
    let_in = cgroups_of(PID, proc)

    assert (shut_out.is_hidden, list(cpu_quotas(shut_out))) == (True, [])
    assert (let_in.is_hidden, [quota.cores for quota in cpu_quotas(let_in)]) == (False, [2])


def test_a_container_of_version_1_mounts_only_its_own_group(tmp_path):
    folder = tmp_path / "cpu and cpuacct"
    write(folder, {"cpu.cfs_quota_us": 150000, "cpu.cfs_period_us": 100000})
    line = mount_line("/docker/abc", str(folder).replace(" ", "\\040"), "cgroup cgroup rw,cpu,cpuacct")
    write(tmp_path / "proc", {"self/mountinfo": line, f"{PID}/cgroup": "4:cpu,cpuacct:/docker/abc\n0::/"})

    (quota,) = cpu_quotas(cgroups_of(PID, tmp_path / "proc"))

    assert (quota.group.name, quota.cores) == ("/docker/abc", 1.5)


def test_the_hosts_file_handles_are_counted(tmp_path):
    assert system_files(tmp_path).used is None
    write(tmp_path, {"sys/fs/file-nr": "9800\t0\t10000"})
    assert (system_files(tmp_path).used, system_files(tmp_path).limit) == (9800, 10000)


@pytest.mark.parametrize(
    ("message", "resource"),
    [
        ('could not open file "base/5/1259": Too many open files in system', "system_files"),
        ("out of file descriptors: Too many open files; release and retry", "process_files"),
        ("epoll_create1 failed: Too many open files", "process_files"),
        ("could not fork new process for connection: Resource temporarily unavailable", "processes"),
        ('could not extend file "base/5/16384": No space left on device', None),
        ('invalid input syntax for type integer: "could not open: Too many open files"', None),
    ],
)
def test_the_log_says_what_ran_out(message, resource):
    assert lacking_in(message) == resource
