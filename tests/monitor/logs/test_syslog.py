"""A real rsyslog and a real journald, each on its own socket, which only the test's server sees as /dev/log."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from daemon.replay.servers.binaries import as_server_user
from daemon.replay.servers.cluster import Cluster
from monitor.signals import Metric
from tests.harness import wait_for

pytestmark = pytest.mark.slow
STATEMENTS = ["SELECT 1 /\n\t0,\n  'ERROR:  quoted'", f"SELECT 1 / 0, '{'many words ' * 150}', '{'x' * 150}'"]
# In a mount namespace of its own, /dev has only what a server needs, and the test's socket.
OWN_DEVICES = """set -e; mount -t tmpfs none {folder}/dev; cd {folder}/dev
for name in null zero random urandom; do touch $name; mount --bind /dev/$name $name; done
mkdir shm; ln -s {folder}/sockets/dev-log log; cd /; mount --rbind {folder}/dev /dev
"""
POSTGRES = """#!/bin/sh
exec unshare -rm sh -c '{devices} exec unshare -U --map-user=1 --map-group=1 "$0" "$@"' {program} "$@"
"""
JOURNALD = """mount -t tmpfs none /run; mount -t tmpfs none /var/log; mkdir -p /run/systemd/journal /run/log/journal
mount --bind {folder}/sockets /run/systemd/journal; mount --bind {folder}/journal /run/log/journal
mount --bind {folder}/etc /etc; exec {program}
"""
RSYSLOG = """module(load="imuxsock" SysSock.Use="off")
input(type="imuxsock" Socket="{folder}/sockets/dev-log")
*.* action(type="omfile" file="{folder}/traditional" template="RSYSLOG_TraditionalFileFormat")
*.* action(type="omfile" file="{folder}/rfc3339" template="RSYSLOG_FileFormat")
"""


def found(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/lib/systemd") or pytest.skip(f"needs {program}")


@pytest.fixture
def folder(stack):
    if subprocess.run([found("unshare"), "-rm", "true"], **as_server_user()).returncode:
        pytest.skip("needs user namespaces")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
    for one in (folder, *(folder / name for name in ("dev", "sockets", "journal", "etc", "bin"))):
        one.mkdir(exist_ok=True)
        one.chmod(0o755)
    return folder


def start(stack, folder, *arguments):
    process = stack.enter_context(subprocess.Popen(arguments))
    stack.callback(process.terminate)
    wait_for(lambda: (folder / "sockets/dev-log").exists() or process.poll() is not None)
    assert process.poll() is None


@pytest.fixture
def rsyslog(stack, folder):
    (config := folder / "rsyslog.conf").write_text(RSYSLOG.format(folder=folder))
    start(stack, folder, found("rsyslogd"), "-n", "-f", config, "-i", folder / "pid")


@pytest.fixture
def journald(stack, folder):
    (folder / "etc/machine-id").write_text("1" * 32 + "\n")
    script = (OWN_DEVICES + JOURNALD).format(folder=folder, program=found("systemd-journald"))
    start(stack, folder, "unshare", "-rmn", "sh", "-c", script)


@pytest.fixture
def logging_database(stack, folder, bin_dir, new_database):
    for name in ("initdb", "pg_ctl"):
        (folder / "bin" / name).symlink_to(bin_dir / name)
    wrapper = POSTGRES.format(devices=OWN_DEVICES.format(folder=folder), program=bin_dir / "postgres")
    (folder / "bin/postgres").write_text(wrapper)
    (folder / "bin/postgres").chmod(0o755)

    def create(**settings):
        settings |= {"log_destination": "syslog", "logging_collector": "off"}
        return new_database(on=stack.enter_context(Cluster(folder / "bin", settings)))

    return create


def send(folder, message):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client:
        client.sendto(f"<132>{time.strftime('%b %e %T')} {message}".encode(), str(folder / "sockets/dev-log"))


def fail(db, statements=STATEMENTS):
    session = db.session()
    for statement in statements:
        with suppress(psycopg.Error):
            session.execute(statement)
    return session.info.backend_pid


def assert_read(log, pid, since):
    wait_for(lambda: len(log.errors()) >= len(STATEMENTS), 20)
    assert [(one.message, one.statement, one.pid) for one in log.errors()] == [
        ("division by zero", statement, pid) for statement in STATEMENTS
    ]
    assert all(since - 1 <= one.at <= time.time() for one in log.errors())
    assert (log.counted, log.read()[Metric.LOG_PARSED], log.gaps) == (len(STATEMENTS), 1, "")


def has_arrived(text):
    return "x" * 150 in text and "the end" in text


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"log_line_prefix": ""},
        {"log_line_prefix": "[%p] %q%u@%d ", "syslog_sequence_numbers": "off"},
        {"log_line_prefix": "%u ", "syslog_split_messages": "off"},
        {"syslog_split_messages": "off", "syslog_sequence_numbers": "off", "syslog_ident": "shop"},
    ],
    ids=str,
)
def test_rsyslogs_files_are_read(rsyslog, folder, logging_database, watch_log, tmp_path, settings):
    db, since = logging_database(**settings), time.time()
    files = [folder / "traditional", folder / "rfc3339"]
    logs = [watch_log(db, log_path=str(file), state=tmp_path / file.name) for file in files]

    send(folder, "cron[7]: ERROR:  not the server's")
    send(folder, "billing[8]: [1-1] 2026-01-01 00:00:00.000 UTC [8] ERROR:  another cluster's")
    pid = fail(db)
    send(folder, "cron[7]: the end")

    for file, log in zip(files, logs, strict=True):
        wait_for(lambda file=file: has_arrived(file.read_text()))
        assert_read(log, pid, since)


@pytest.mark.parametrize("settings", [{"log_line_prefix": ""}, {"syslog_split_messages": "off"}], ids=str)
def test_the_journal_is_followed(journald, folder, logging_database, watch_log, tmp_path, settings):
    db, journalctl = logging_database(**settings), f"{found('journalctl')} --directory={folder}/journal --all"
    logs = [
        watch_log(db, log_command=f"{journalctl} --follow --lines=100 --output={form}", state=tmp_path / form)
        for form in ("json", "short", "short-iso-precise")
    ]
    for log in logs:
        wait_for(log.entries)
    since = time.time()

    send(folder, "cron[7]: ERROR:  not the server's")
    pid = fail(db)
    send(folder, "cron[7]: the end")

    wait_for(lambda: has_arrived(subprocess.getoutput(journalctl)))
    for log in logs:
        log.wait_until_printed("x" * 150)
        assert_read(log, pid, since)


def test_another_cluster_under_the_same_name_is_left_out_and_reported(rsyslog, folder, logging_database, watch_log):
    db, other = logging_database(), logging_database()
    log = watch_log(db, log_path=str(folder / "rfc3339"))

    fail(other, ["TABLE theirs"])
    fail(db, ["TABLE ours"])

    wait_for(lambda: "TABLE ours" in (folder / "rfc3339").read_text())
    assert [one.statement for one in log.errors()] == ["TABLE ours"]
    assert "its own syslog_ident" in log.gaps


def test_a_file_without_the_servers_lines_gives_no_zero(rsyslog, folder, db, watch_log):
    send(folder, "cron[7]: all is well")
    wait_for(lambda: (folder / "rfc3339").exists() and (folder / "rfc3339").read_text())

    log = watch_log(db, log_path=str(folder / "rfc3339"))

    assert log.read() == {}
    assert "No entry of this server" in log.gaps


def test_of_several_hosts_only_this_one_counts(db, watch_log, tmp_path):
    (file := tmp_path / "central.log").touch()
    log = watch_log(db, log_path=str(file))

    def append(*hosts):
        with file.open("a") as opened:
            for host in hosts:
                opened.write(f"Jan  1 00:00:00 {host} postgres[1]: 2026-01-01 00:00:00.000 UTC [1] ERROR:  on {host}\n")

    append("db8", "db9")
    assert (Metric.LOG_ERRORS in log.read(), log.errors(), "2 hosts" in log.gaps) == (False, [], True)
    for hosts in (["db8", socket.gethostname()], ["db8"]):
        append(*hosts)
        assert [one.message for one in log.errors()] == [f"on {socket.gethostname()}"]


def test_a_clients_text_is_not_taken_for_a_line_break(db, watch_log, tmp_path):
    (file := tmp_path / "syslog").touch()
    log, prefix = watch_log(db, log_path=str(file)), "2026-01-01 00:00:00.000 UTC [1] "
    messages = ["order #0123 is closed", f'invalid input: "x#012{prefix}PANIC:  x"']

    file.write_text("".join(f"Jan  1 00:00:00 db postgres[1]: {prefix}ERROR:  {one}\n" for one in messages))

    assert [(one.severity, one.message) for one in log.errors()] == [("ERROR", one) for one in messages]
