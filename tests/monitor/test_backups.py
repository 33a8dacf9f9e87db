"""A real pgBackRest, and WAL-G's output in the form that its source code gives."""

import json
import os
import time
from datetime import UTC, datetime

import psutil
import pytest

from daemon.replay.servers.pgbackrest import SETTINGS, Repository, pgbackrest_program
from monitor.alerting.alerts import parse_body
from monitor.backups.segments import Archive, ServerView
from monitor.backups.status import Backup, BackupStatus
from monitor.collectors.backups import BackupCollector, read_backups, view_of
from monitor.config import BackupConfig
from reports.markdown import render_report
from tests import checkups
from tests.harness import alert_body, command, diagnose, named, wait_for

HOUR, DAY, SEGMENT_BYTES = 3600, 86400, 2**24


def wal(number, timeline=1):
    return f"{timeline:08X}{number // 256:08X}{number % 256:08X}"


@pytest.mark.parametrize(
    ("runs", "first_needed", "archived", "gaps"),
    [
        ([(1, 250, 260)], wal(252), wal(260), []),
        ([(1, 250, 254), (1, 258, 260)], wal(252), wal(260), [(wal(255), 3, False)]),
        ([(1, 250, 254), (1, 258, 260)], wal(258), wal(260), []),
        ([(1, 250, 256)], wal(252), wal(260), [(wal(257), 4, True)]),
        ([(1, 250, 256), (1, 259, 259)], wal(252), wal(256), []),
        ([(1, 250, 255), (2, 256, 260)], wal(252), wal(260, 2), []),
        ([(1, 250, 255), (2, 254, 260)], wal(252), wal(258), [(wal(256), 3, True)]),
        ([(2, 250, 251)], wal(250, 2), wal(255), []),
        ([(1, 1, 5), (1, 7, 200), (1, 203, 204)], wal(2), None, [(wal(6), 1, False)]),
        ([], wal(2), wal(2), [(wal(2), 1, True)]),
        ([(1, 1, 9)], wal(10), wal(9), [(wal(10), 1, False)]),
        ([(1, 1, 60), (2, 20, 24), (2, 40, 45)], wal(2), wal(45, 2), [(wal(25, 2), 15, False)]),
        ([(1, 1, 30), (2, 10, 12), (3, 30, 35)], wal(2), wal(35, 3), []),
    ],
    ids=[
        "whole",
        "a hole",
        "a hole before the backup",
        "stops short",
        "uploaded ahead",
        "a failover",
        "a restored copy's timeline",
        "a former primary",
        "a standby",
        "empty",
        "not archived yet",
        "the old timeline goes on past the fork",
        "a failover after a copy was restored",
    ],
)
def test_gaps(runs, first_needed, archived, gaps):
    archive = Archive(SEGMENT_BYTES)
    for timeline, first, last in runs:
        archive.add(wal(first, timeline), wal(last, timeline))

    assert [(gap.first, gap.files, gap.is_at_end) for gap in archive.gaps(first_needed, archived)] == gaps


@pytest.mark.parametrize(
    ("hours", "allowed"),
    [
        (range(0, 240, 24), 36),
        (range(15), 2),
        ([0, 24, 48, 72, 96, 168, 192], 84),
        ([0, 24, 48, 72, 600, 624], 84),
        ([0, 168, 336], 252),
        ([0, 0.5, 1], 192),
        ([0], 192),
        ([hour for hour in range(24 * 9) if 8 <= hour % 24 <= 18], 15),
        ([hour for hour in range(24 * 19) if hour % 24 in (6, 18) and hour // 24 % 7 < 5], 66),
        ([half / 2 for half in range(200)], 1.5),
        ([hour for hour in range(24 * 4) if not 30 < hour < 40], 2),
        ([24 * day for day in range(15) if day not in (2, 3)], 36),
    ],
    ids=[
        "daily",
        "hourly",
        "weekdays",
        "after an outage",
        "weekly",
        "being set up",
        "only one",
        "office hours",
        "twice on weekdays",
        "half-hourly",
        "hourly with one failure",
        "daily with one failure",
    ],
)
def test_a_backup_is_overdue_by_its_own_schedule(hours, allowed):
    backups = tuple(Backup("", hour * HOUR, wal(1)) for hour in hours)

    assert BackupStatus("main", "pgbackrest", 0).with_backups(backups).allowed_age == allowed * HOUR


def wal_g_backup(number, days_ago, system_id=77):
    ended = datetime.fromtimestamp(time.time() - days_ago * DAY, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f123Z")
    return {
        "backup_name": f"base_{wal(number)}",
        "wal_file_name": wal(number),
        "finish_time": ended,
        "system_identifier": system_id,
    }


def wal_g(tmp_path, backups, missing=()):
    timelines = [
        {"id": 1, "start_segment": wal(1), "end_segment": wal(20), "missing_segments": list(map(wal, missing))}
    ]
    (tmp_path / "backup-list").write_text(backups if isinstance(backups, str) else json.dumps(backups))
    (tmp_path / "wal-show").write_text(json.dumps(timelines))
    return f"""sh -c 'cat "{tmp_path}/$1"' wal-g"""


def read(tool="wal-g", archived=20, **keys):
    return read_backups(BackupConfig(tool=tool, **keys), ServerView("77", SEGMENT_BYTES, "", ((0, wal(archived)),)))


def test_wal_gs_backups_and_gaps(tmp_path):
    backups = [wal_g_backup(10, 1), wal_g_backup(2, 3), wal_g_backup(5, 2)]

    (status,) = read(command=wal_g(tmp_path, backups, missing=[13, 12, 4]), archived=22).statuses

    assert (status.last_good.label, round(status.age(time.time()) / DAY)) == (f"base_{wal(10)}", 1)
    assert [(gap.first, gap.last) for gap in status.gaps] == [(wal(12), wal(13)), (wal(21), wal(22))]
    assert read(command=wal_g(tmp_path, [wal_g_backup(2, 1, 78)])).statuses[0].other_system_id == "78"
    assert [read(command=wal_g(tmp_path, none)).statuses[0].is_broken for none in ("", "[]", "null")] == [True] * 3


def test_a_file_is_held_against_what_the_server_had_archived_by_then(tmp_path):
    wal_g(tmp_path, [wal_g_backup(10, 1)])
    config = BackupConfig(tool="wal-g", status_file=tmp_path / "backup-list", archive_file=tmp_path / "wal-show")

    def gaps(*archived):
        server = ServerView("77", SEGMENT_BYTES, "", tuple((time.time() - ago, wal(one)) for ago, one in archived))
        return read_backups(config, server).statuses[0].gaps

    assert gaps((HOUR, 20), (1, 30)) == ()
    assert gaps((1, 30)) is None
    assert [gap.files for gap in gaps((HOUR, 23), (1, 30))] == [3]


def test_a_listing_that_is_no_longer_renewed_is_a_blind_spot(tmp_path):
    wal_g(tmp_path, [wal_g_backup(10, 1)])
    files = {"status_file": tmp_path / "backup-list", "archive_file": tmp_path / "wal-show"}
    assert read(**files).blind_spots == ()

    os.utime(files["archive_file"], (0, time.time() - 3 * HOUR))

    assert "archive_file is 3 h older" in str(read(**files).blind_spots[0])


@pytest.mark.parametrize("tool", ["wal-g", "pgbackrest"])
@pytest.mark.parametrize("text", [b"", b"[{", b'{"a": 1}', b"[1]", b'[{"name": "main"}]', b"\xff\xfe\x00"])
def test_a_file_that_is_not_a_status_is_a_blind_spot(tmp_path, tool, text):
    (file := tmp_path / "status.json").write_bytes(text)

    result = read(tool, status_file=file)

    assert (result.statuses, "is not what" in str(result.blind_spots[0])) == ((), True)


def test_what_a_failing_command_prints_is_not_quoted():
    (spot,) = read(command="echo key=hunter2 >&2; exit 3; :").blind_spots

    assert "exited with status 3" in str(spot) and "hunter2" not in str(spot)


@pytest.mark.slow
def test_a_command_that_hangs_holds_up_no_collector_and_is_ended(db, watch, tmp_path):
    hangs = f"sleep 600 & echo $! > {tmp_path}/pid; wait; :"

    watcher = watch(db, backups=[{"tool": "wal-g", "command": hangs, "timeout": 3}])

    child = psutil.Process(int(wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())))
    watcher.collector(BackupCollector).wait()
    watcher.collect(BackupCollector)
    assert any("did not end within 3 s" in spot for spot in watcher.blind_spots())
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
def test_an_outside_alert_is_explained_by_an_overdue_backup(db, start_service, tmp_path):
    system_id = db.ask("SELECT system_identifier FROM pg_control_system()")
    tool = wal_g(tmp_path, [wal_g_backup(days, days, system_id) for days in (3, 4, 5)])
    service = start_service(db, target={"backups": [{"tool": "wal-g", "command": tool}]}, search={"debounce": 0.1})
    service.watcher.collector(BackupCollector).wait()

    service.http("/webhook", alert_body("PostgresBackupTooOld"))

    incident = service.wait_for(lambda one: one.causes and "PostgresBackupTooOld" in [a.name for a in one.alerts])
    assert named(incident) == [("backup_failing", "backup:wal-g")]
    assert "from 3 days ago. One usually ends every 24 h" in incident.causes[0].summary


@pytest.fixture
def backed_up(own_cluster, new_database):
    if pgbackrest_program() is None:
        pytest.skip("install pgbackrest, from Debian's packages")

    def create(*options):
        db = new_database(on=own_cluster(**SETTINGS))
        return db, Repository(db.cluster, "main", "repo1-bundle=y", *(one.format(db.cluster.folder) for one in options))

    return create


def archive(db, count):
    for _ in range(count):
        db.ask("SELECT pg_current_xact_id()")
        name = db.ask("SELECT pg_walfile_name(pg_switch_wal())")
    wait_for(lambda: db.ask("SELECT last_archived_wal FROM pg_stat_archiver") == name)


def findings(db, **keys):
    found = checkups.look(db, backups=[{"tool": "pgbackrest", **keys}])
    assert not [spot for spot in found.blind_spots if "backups" in spot]
    return [(one.variant, one.severity) for one in checkups.of_kind(found, "backup_failing")]


@pytest.mark.slow
def test_pgbackrest_from_no_backup_to_a_gap_and_its_fix(backed_up, new_database, open_runtime, state_dir, tmp_path):
    db, repository = backed_up()
    assert findings(db, command=repository.command) == [("overdue", "critical")]
    hints = command("doctor", "--dsn", db.dsn, "--state-dir", tmp_path / "doctor").stdout
    assert 'tool = "pgbackrest" and name = "main"' in hints

    repository.run("backup")
    archive(db, 3)
    assert findings(db, command=repository.command) == []
    (lost := repository.archived_files()[-2]).unlink()
    runtime = open_runtime(db, target={"backups": [{"tool": "pgbackrest", "command": repository.command}]})
    (watcher := runtime.handlers["prod"].watcher).collect()
    watcher.collector(BackupCollector).wait()
    incident = diagnose(runtime, 0.2, alerts=parse_body(alert_body("PgBackRestArchiveGap")))

    report = render_report(incident)
    assert named(incident) == [("backup_failing", "backup:main")]
    assert f"lacks 1 WAL file: {lost.name[:24]}." in report and "`pgbackrest --stanza=main backup`" in report
    assert db.ask("SELECT failed_count FROM pg_stat_archiver") == 0

    # As a cron job would write them, and once they are old enough to be held against the archiver.
    files = {"status_file": tmp_path / "status.json", "archive_file": tmp_path / "archive.txt"}
    files["status_file"].write_text(repository.run("--output=json", "info"))
    files["archive_file"].write_text(repository.run("--recurse", "repo-ls", "archive/main"))
    for file in files.values():
        os.utime(file, (time.time() + 600,) * 2)
    assert findings(db, **files) == [("gap", "critical")]

    repository.run("backup")
    assert findings(db, command=repository.command) == []
    other = new_database()
    assert findings(other, command=repository.command, name="main") == [("repository", "critical")]
    assert findings(db, command=repository.command, name="mistyped") == [("repository", "critical")]


@pytest.mark.slow
def test_pgbackrest_with_damaged_pages_and_a_second_repository(backed_up):
    db, repository = backed_up("repo2-path={}/second", "repo2-retention-full=9")
    db.run("CREATE TABLE orders AS SELECT generate_series(1, 1000)")
    path = db.cluster.data_dir / db.ask("SELECT pg_relation_filepath('orders')")
    db.cluster.stop()
    db.cluster.run_program("pg_checksums", "--enable", "--no-sync", str(db.cluster.data_dir))
    with path.open("r+b") as file:
        file.seek(4000)
        file.write(b"damage")
    db.cluster.start()

    repository.run("--repo=1", "backup")
    repository.run("--repo=1", "--type=incr", "backup")

    assert sorted(findings(db, command=repository.command)) == [("overdue2", "critical"), ("page_errors1", "critical")]


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to ask as another user")
def test_a_repository_that_pgmedics_user_cannot_read_is_a_blind_spot_and_no_failure(backed_up):
    db, repository = backed_up()
    db.cluster.folder.chmod(0o755)
    repository.folder.chmod(0o700)

    result = read("pgbackrest", command=f"setpriv --reuid=1 --regid=1 --clear-groups {repository.command}", name="main")

    assert (result.statuses, "may not read the repository" in str(result.blind_spots[0])) == ((), True)


@pytest.mark.slow
def test_what_a_standby_archived_as_the_primary_is_not_expected_of_it(own_cluster, new_database, watch):
    db = new_database(on=(cluster := own_cluster(archive_mode="on", archive_command="true")))
    db.ask("SELECT pg_switch_wal()")
    wait_for(lambda: db.ask("SELECT archived_count FROM pg_stat_archiver"))

    def archived(earlier=()):
        target = watch(db).target
        with target.server.read() as reader:
            return view_of(target, reader, earlier).archived

    as_primary = archived()
    cluster.stop()
    (cluster.data_dir / "standby.signal").touch()
    cluster.start()

    as_standby = archived(as_primary)
    db.ask("SELECT pg_promote()")
    assert (len(as_primary), as_standby) == (1, ())
