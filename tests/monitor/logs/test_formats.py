"""A real server's log, wrapped as it comes from a container or a cloud, gives the same entries as the log itself."""

import json
from contextlib import suppress
from dataclasses import replace

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daemon.replay.servers.cluster import Cluster
from monitor.logs.lines import LineBuffer
from monitor.logs.parse import parse_log
from monitor.logs.reader import LogReader
from monitor.logs.server_text import LogSettings
from monitor.signals import Metric
from reports.markdown import render_report
from tests import log_formats as formats
from tests.harness import command, diagnose, wait_for

SETTINGS = {"log_destination": "stderr,csvlog", "log_line_prefix": formats.CLOUD_SQL_PREFIX, "log_timezone": "UTC"}
STATEMENTS = (
    "SELECT 1 /\n\t0, 'ERROR:  quoted'",
    f"SELECT '{'long ' * 9000}'::int",
    'TABLE "счёт ""x"" \\n"',
    "DO $$ BEGIN RAISE 'no' USING DETAIL = 'one\ntwo', HINT = 'three'; END $$",
)
POD, TIME = "[pod/shop-1/postgres] ", f"{formats.STORED_AT} "


def of_operator(wrap):
    return ".csv", lambda text: wrap(formats.as_cloudnativepg(text))


WRAPPED = {
    "CloudNativePG": of_operator(str),
    "CloudNativePG, kubectl --timestamps": of_operator(lambda text: formats.with_lead(TIME, text)),
    "CloudNativePG, kubectl --prefix": of_operator(lambda text: formats.with_lead(POD, text)),
    "CloudNativePG, kubectl with both": of_operator(lambda text: formats.with_lead(POD + TIME, text)),
    "CloudNativePG, containerd": of_operator(formats.as_stored_by_containerd),
    "CloudNativePG, Docker": of_operator(formats.as_stored_by_docker),
    "stderr, containerd": (".log", formats.as_stored_by_containerd),
    "stderr, Docker": (".log", formats.as_stored_by_docker),
    "stderr, aws logs tail": (".log", lambda text: formats.with_lead("2026-01-01T00:00:00 ", text)),
    "csvlog, with no suffix": (".csv", str),
    "Cloud SQL, a sink": (".log", formats.as_cloud_sink),
    "Cloud SQL, no time in the text": (".log", lambda text: formats.as_cloud_sink(text, keeps_time=False)),
    "Cloud SQL, gcloud logging read": (".log", formats.as_gcloud_read),
    "Cloud SQL, gcloud logging tail": (".log", formats.as_gcloud_tail),
}


@pytest.fixture(scope="module")
def written(bin_dir):
    """By suffix."""
    with Cluster(bin_dir, SETTINGS) as cluster:
        with cluster.connect() as session:
            for statement in STATEMENTS:
                with suppress(psycopg.Error):
                    session.execute(statement)

        def logs():
            return {file.suffix: file.read_text() for file in (cluster.data_dir / "log").iterdir()}

        wait_for(lambda: all("END $$" in text for text in logs().values()))
        return logs()


def read_in_pieces(text, size, values=SETTINGS):
    reader, lines, data = LogReader(), LineBuffer(), text.encode()
    reader.settings = LogSettings(values)
    for at in range(0, len(data), size):
        reader.add(lines.add(data[at : at + size]))
    return reader.take(0)


@pytest.mark.parametrize("name", WRAPPED)
@pytest.mark.parametrize("size", [2**20, 700])
def test_a_wrapped_log_gives_the_servers_own_entries(written, name, size):
    suffix, wrap = WRAPPED[name]
    expected = parse_log(written[suffix], suffix, SETTINGS, 0).entries
    # Entries that come newest first are sorted within what is read at once.
    batch = read_in_pieces(wrap(written[suffix]), 2**20 if name.endswith("logging read") else size)

    assert [entry.statement for entry in expected if entry.is_error] == list(STATEMENTS)
    assert [replace(one, at=0) for one in batch.entries] == [replace(one, at=0) for one in expected]
    assert [one.at for one in batch.entries] == pytest.approx([one.at for one in expected], abs=0.002)
    assert (batch.errors, batch.lines_parsed) == (len(STATEMENTS), batch.lines)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRAPPED)
def test_every_error_of_a_wrapped_flood_is_counted(written, name):
    suffix, wrap = WRAPPED[name]

    batch = read_in_pieces(wrap(written[suffix]) * 30, 2**18)

    assert (batch.errors, batch.flood_length > 0) == (30 * len(STATEMENTS), True)


def test_what_the_server_prints_before_the_operator_can_parse_it_is_read():
    said = '2026-01-01 00:00:00.000 UTC [21] FATAL:  configuration file "custom.conf" contains errors'
    line = {"level": "info", "logger": "postgres", "msg": said, "pipe": "stderr", "logging_pod": "shop-1"}

    (entry,) = read_in_pieces(json.dumps(line) + "\n", 999).entries

    assert (entry.severity, entry.pid) == ("FATAL", 21)


def test_errors_in_a_providers_own_database_are_not_counted(written):
    assert read_in_pieces(written[".log"].replace("db=postgres", "db=cloudsqladmin"), 2**20).errors == 0


def test_a_stray_line_of_json_does_not_change_the_format(written):
    stray = '{"level":"info","msg":"record","logging_pod":"x"}\n'

    assert read_in_pieces(stray + written[".log"], 2**20).errors == len(STATEMENTS)


def test_another_instances_entries_are_not_taken_for_this_servers(db, watch_log, written, tmp_path):
    (file := tmp_path / "sink.json").touch()
    log = watch_log(db, log_path=str(file))
    file.write_text(formats.as_cloud_sink(written[".log"]) + formats.as_cloud_sink(written[".log"], instance="other"))

    assert (Metric.LOG_ERRORS in log.read(), log.errors()) == (False, [])
    assert "2 instances" in log.gaps


def test_a_second_instance_is_noticed_in_a_later_read_too(db, watch_log, written, tmp_path):
    (file := tmp_path / "sink.json").touch()
    log = watch_log(db, log_path=str(file))
    file.write_text(own := formats.as_cloud_sink(written[".log"]))
    assert Metric.LOG_ERRORS in log.read()

    file.write_text(own + formats.as_cloud_sink(written[".log"], instance="other"))

    assert Metric.LOG_ERRORS not in log.read()
    assert "2 instances" in log.gaps


def test_the_operators_lines_alone_give_no_zero(db, watch_log, tmp_path):
    (file := tmp_path / "0.log").write_text('{"level":"info","logger":"pg_ctl","msg":"up","logging_pod":"shop-1"}\n')
    log = watch_log(db, log_path=str(file))

    assert Metric.LOG_ERRORS not in log.read()
    assert "No entry of this server" in log.gaps


@pytest.mark.slow
def test_the_share_parsed_is_always_shown(db, start_service, config_file, written, tmp_path):
    lines = formats.as_cloudnativepg(written[".csv"])
    count = lines.count('"logger":"postgres"')
    (file := tmp_path / "0.log").write_text(lines + "not a log's line\n" * (count // 2))
    share = count / (count + count // 2)

    doctor = command("doctor", "--config", config_file(f'log_command = "cat {file}"')).stdout
    service = start_service(db, target={"log_path": str(file)})
    report = render_report(diagnose(service.runtime, watch=0.2))

    assert f"as CloudNativePG's JSON: {share:.0%} of its last" in " ".join(doctor.split())
    assert f"{share:.0%} of the newest lines of the server's log could be parsed." in report
    assert f'pgmedic_log_parsed_ratio{{target="prod"}} {share}' in service.http("/metrics")[1]


PIECES = [
    *("\n", "\t", " ", "{", "}", "  {\n", "\n  }", "[", '"', ",", "\0", "null", "1" * 30, "ERROR:  ", TIME, POD),
    *("stderr P ", '{"log":"', '{"log":"x","stream":[]}', '"textPayload":"', '{"textPayload":1}', '{"__CURSOR":1}'),
    *("Feb 30 00:00:00 h postgres[1]: ", "2026-13-01T00:00:00Z h postgres[99999999999999999999]: ", "[1-1] ", "[1-2] "),
    *('{"msg":"record","logger":"postgres","record":', '{"error_severity":"ERROR"', "message repeated 9 times: [ "),
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from(["", "%m "]))
def test_no_text_breaks_the_reader(text, prefix):
    batch = read_in_pieces(f"{text}\n", 50, {"log_line_prefix": prefix, "log_destination": "syslog"})

    assert batch.errors <= batch.lines_parsed <= batch.lines
