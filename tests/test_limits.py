"""Each input at its limit, and just past it."""

import json

import pytest

from daemon.config import validate_config
from diagnosis.knowledge.learning.documents import MAX_BYTES, read_bytes
from monitor.alerting import alerts
from monitor.errors import TooLarge, UsageError
from monitor.logs.parse import MAX_LINE_LENGTH, parse_log
from profiler.statements.syntax import MAX_SQL_DEPTH, MAX_SQL_LENGTH, Unparsed, parse_statements
from tests.harness import command


@pytest.mark.parametrize(
    ("limit", "sent", "named"),
    [
        (alerts.MAX_ALERTS, lambda size: [{"labels": {}}] * size, "alerts has over 20,000 entries"),
        (alerts.MAX_LABELS, lambda size: [{"labels": dict.fromkeys(range(size), "")}], "labels has over 500"),
        (alerts.MAX_LABEL_LENGTH, lambda size: [{"labels": {"query": "x" * size}}], "query has over 16,384 characters"),
        (alerts.MAX_LABEL_LENGTH, lambda size: [{"labels": {"x" * size: ""}}], "has over 16,384 characters"),
        (alerts.MAX_ANNOTATION_LENGTH, lambda size: [{"labels": {}, "annotations": {"a": "x" * size}}], "262,144"),
    ],
)
def test_an_alert_body(limit, sent, named):
    assert alerts.parse_body(json.dumps({"alerts": sent(limit)}).encode())
    with pytest.raises(TooLarge, match=named) as refusal:
        alerts.parse_body(json.dumps({"alerts": sent(limit + 1)}).encode())
    assert len(str(refusal.value)) < 200


def test_a_bodys_nesting():
    def body(depth):
        return b'{"alerts": [], "more": ' + b"[" * depth + b"]" * depth + b"}"

    assert alerts.parse_body(body(199)) == []
    with pytest.raises(UsageError, match="nested over 200"):
        alerts.parse_body(body(202))


@pytest.mark.parametrize(
    ("limit", "statement", "named"),
    [
        (MAX_SQL_LENGTH, lambda size: f"SELECT 1 WHERE 0 IN ({'1,' * 24_000}1)".ljust(size), "over 50,000 characters"),
        (MAX_SQL_DEPTH, lambda size: f"SELECT {'coalesce(' * size}1{')' * size}", "nested over 100"),
        (MAX_SQL_DEPTH, lambda size: f"{'SELECT * FROM (' * size}SELECT '((('{') AS a' * size}", "nested over 100"),
    ],
)
def test_sql(limit, statement, named):
    assert len(parse_statements(statement(limit))) == 1
    with pytest.raises(Unparsed, match=named):
        parse_statements(statement(limit + 1))


def test_sql_on_which_the_parser_would_never_end():
    with pytest.raises(Unparsed, match="too intricate"):
        parse_statements(f"SELECT {'ARRAY[' * 60}1{']' * 60}")


@pytest.mark.parametrize(
    "join", ["JOIN t{0} USING (id)", "CROSS JOIN t{0}", "LEFT JOIN t{0} ON t{0}.id = t.id", ", t{0}"]
)
def test_a_statement_of_many_joins_is_within_the_limits(join):
    assert parse_statements(f"SELECT 1 FROM t {' '.join(map(join.format, range(60)))}")


def test_a_long_log_line_is_cut_and_costs_no_other():
    start = "2026-01-31 03:02:11.500 UTC [7] ERROR:  "

    long, short = parse_log(f"{start}{'x' * 10 * MAX_LINE_LENGTH}\n{start}next\n", ".log", {}, 0).entries

    assert (len(start + long.message), short.message) == (MAX_LINE_LENGTH, "next")


def test_a_document(tmp_path):
    with (path := tmp_path / "runbook.md").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UsageError, match="over 32 MiB"):
        read_bytes(path)


def test_a_check_and_a_symptom():
    target = {"name": "prod", "dsn": "host=127.0.0.1 port=1", "checks": [{"name": "a", "sql": "x" * 1_000_001}]}
    with pytest.raises(UsageError, match=r"checks\[1\].sql .* at most 1000000"):
        validate_config({"targets": [target]}, "the test")
    assert "over 20,000" in command("diagnose", "--dsn", target["dsn"], "--symptom", "x" * 20_001).stderr
