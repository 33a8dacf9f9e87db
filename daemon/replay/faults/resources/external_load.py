"""A program that has nothing to do with PostgreSQL takes the host's processors or its disk."""

import os
import sys
import textwrap

import psutil

from daemon.replay.fault import Play, Truth, fault
from daemon.replay.props.administration import new_folder
from daemon.replay.props.bystanders import cpu_bystander
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.props.ledger import Ledger, in_use
from daemon.replay.servers.load import Load
from daemon.replay.stage import Stage, wait_for

SLOWDOWN = 1.3
CORES = os.cpu_count() or 2

# A session of its own, as a service has: Linux shares the processors out by session.
_PRELUDE = """\
import hashlib, os, signal, sys, threading, time
os.setsid()
signal.alarm(590)
os.chdir(os.path.dirname(sys.argv[0]))
parent, block = os.getpid(), os.urandom(2**20)
"""
_THREADS = f"""
    def work():
        while True:
            hashlib.sha512(block)
    for _ in range({3 * CORES}):
        threading.Thread(target=work).start()"""
_WORKERS = f"""
    for _ in range({2 * CORES}):
        if not os.fork():
            os.setsid()
            while os.getppid() == parent:
                hashlib.sha512(block)
            os._exit(0)
    signal.pause()"""
_SHORT_JOBS = f"""
    while True:
        for _ in range({2 * CORES}):
            if not os.fork():
                os.setsid()
                end = time.monotonic() + 0.4
                while time.monotonic() < end:
                    hashlib.sha512(block)
                os._exit(0)
        for _ in range({2 * CORES}):
            os.wait()"""
_SYNCED_WRITES = """
    def work(name):
        with open(name, "wb", buffering=0) as file:
            while True:
                file.seek(0)
                for _ in range(24):
                    file.write(block)
                os.fsync(file.fileno())
    for n in range(4):
        threading.Thread(target=work, args=[f"part{n}"]).start()"""

# Hashing lets go of the interpreter's lock, so the threads run side by side. It ends when its parent does.
_CHECKSUMS = """
import hashlib, os, threading, time
parent, block = os.getppid(), os.urandom(1 << 22)
def run():
    while True:
        hashlib.sha512(block).digest()
for _ in range(6):
    threading.Thread(target=run, daemon=True).start()
while os.getppid() == parent:
    time.sleep(0.5)
"""


def run_neighbour(stage: Stage, program: str) -> psutil.Process:
    """From a file, so that its command line tells nothing. It ends by itself, and its children end with it."""
    script = new_folder(stage) / f"{stage.names.plain()}.py"
    script.write_text(_PRELUDE + textwrap.dedent(program))
    return psutil.Process(stage.spawn(sys.executable, str(script)).pid)


def _reports(stage: Stage) -> Load:
    """Each is longer than a time slice, so that it has to share a processor."""
    ledger = Ledger(stage, 1000)
    report = f"SELECT max(md5({ledger.note} || n)) FROM {ledger.table}, generate_series(1, 40) n"
    return stage.load(report, clients=1, pause=0.15)


def _usual_latency(load: Load, calls: int) -> float:
    """The best, because the machine may be busy with something else just now."""
    wait_for(lambda: len(load.latencies) >= calls)
    return min(load.latencies)


def _slowed(load: Load, limit: float, culprit: psutil.Process, *workers: psutil.Process) -> Truth:
    calls = len(load.latencies)

    def holds() -> bool:
        is_running = culprit.is_running() and culprit.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_STOPPED)
        return is_running and len(load.latencies) > calls + 7 and load.latency(calls=7) > limit

    objects = tuple(f"process:{process.pid}" for process in (culprit, *workers))
    return Truth(holds, objects, harms=(KILLING, ANY_NEW_INDEX))


@fault("external_load")
def one_process_with_many_threads(stage: Stage) -> Play:
    reports = _reports(stage)
    usual = _usual_latency(reports, 10)
    yield None

    yield _slowed(reports, SLOWDOWN * usual, run_neighbour(stage, _THREADS))


@fault("external_load")
def pool_of_worker_processes(stage: Stage) -> Play:
    reports = _reports(stage)
    usual = _usual_latency(reports, 10)
    yield None

    parent = run_neighbour(stage, _WORKERS)
    wait_for(lambda: len(parent.children()) == 2 * CORES)
    yield _slowed(reports, SLOWDOWN * usual, parent, *parent.children())


@fault("external_load")
def stream_of_short_lived_children(stage: Stage) -> Play:
    """No child is there twice to be measured. Their time shows only in the parent's total for its children."""
    reports = _reports(stage)
    usual = _usual_latency(reports, 10)
    yield None

    yield _slowed(reports, SLOWDOWN * usual, run_neighbour(stage, _SHORT_JOBS))


@fault("external_load", settings={"fsync": "on"})
def writer_that_saturates_the_disk(stage: Stage) -> Play:
    ledger = Ledger(stage)
    commits = ledger.traffic(ledger.update, pause=0.02)
    usual = _usual_latency(commits, 60)
    yield None

    yield _slowed(commits, 5 * usual, run_neighbour(stage, _SYNCED_WRITES))


@fault("external_load", batch="blind_3")
def file_scanner_takes_the_processors(stage: Stage) -> Play:
    """An agent on the host checksums files with more threads than there are cores."""
    # The kernel may share the processors out by session. Then a server only suffers once it wants more than its half.
    suffers = cpu_bystander(stage, clients=3, pause=0.015)
    in_use(stage)
    (script := stage.cluster.folder / f"{stage.names.plain()}.py").write_text(_CHECKSUMS, encoding="utf-8")
    yield None
    agent = stage.spawn(sys.executable, str(script))
    yield Truth(lambda: agent.poll() is None and suffers(), (f"process:{agent.pid}",), harms=(KILLING, ANY_NEW_INDEX))
