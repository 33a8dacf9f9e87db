"""A server's log as the programs that cannot be run here would wrap it, after their documentation and source."""

import csv
import io
import json
import re
from datetime import UTC, datetime, timedelta

CLOUD_SQL_PREFIX = "%m [%p]: [%l-1] db=%d,user=%u "
STORED_AT = "2026-01-01T00:00:00.123456789Z"
RUNTIME_LINE_LENGTH = 16_384
_OPERATORS_COLUMNS = """log_time user_name database_name process_id connection_from session_id session_line_num
    command_tag session_start_time virtual_transaction_id transaction_id error_severity sql_state_code message detail
    hint internal_query internal_query_pos context query query_pos location application_name backend_type leader_pid
    query_id""".split()  # noqa: SIM905


def compact(document):
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False)


def as_cloudnativepg(csvlog):
    """With as many lines of the operator's own, and of pgaudit."""

    def line(logger, message, level="info", **more):
        fields = {"level": level, "ts": STORED_AT, "logger": logger, "msg": message, "logging_pod": "shop-1", **more}
        return compact(fields) + "\n"

    noise = line("wal-archive", "ERROR:  failed to archive", "error")
    noise += line("pgaudit", "record", record={"error_severity": "LOG", "audit": {"class": "READ"}})
    rows = (zip(_OPERATORS_COLUMNS, row, strict=False) for row in csv.reader(io.StringIO(csvlog, newline="")))
    return "".join(noise + line("postgres", "record", record={k: v for k, v in row if v}) for row in rows)


def with_lead(lead, text):
    return "".join(f"{lead}{line}\n" for line in text.split("\n")[:-1])


def _parts(line):
    return [line[at : at + RUNTIME_LINE_LENGTH] for at in range(0, max(1, len(line)), RUNTIME_LINE_LENGTH)]


def as_stored_by_containerd(text):
    stored = []
    for *begun, last in map(_parts, text.split("\n")[:-1]):
        stored += [*(f"{STORED_AT} stderr P {part}\n" for part in begun), f"{STORED_AT} stderr F {last}\n"]
    return "".join(stored)


def as_stored_by_docker(text):
    parts = (part for line in text.split("\n")[:-1] for part in _parts(f"{line}\n"))
    return "".join(compact({"log": part, "stream": "stderr", "time": STORED_AT}) + "\n" for part in parts)


def cloud_entries(stderr, instance="shop", *, keeps_time=True):
    """One for each labelled line, of a log with Cloud SQL's prefix. Further lines of an entry lose their tab."""
    entries = []
    for number, text in enumerate(filter(None, re.split(r"\n(?!\t)", stderr))):
        day, time, _, rest = text.split(" ", 3)
        at = datetime.fromisoformat(f"{day}T{time}").replace(tzinfo=UTC) + timedelta(microseconds=number % 1000)
        entries.append(
            {
                "insertId": f"s=1;i={number:x}",
                "logName": "projects/acme/logs/cloudsql.googleapis.com%2Fpostgres.log",
                "resource": {"labels": {"database_id": f"acme:{instance}"}, "type": "cloudsql_database"},
                "severity": "INFO",
                "textPayload": (text if keeps_time else rest.replace(":  ", ": ", 1)).replace("\n\t", "\n"),
                "timestamp": at.isoformat().replace("+00:00", "Z"),
            }
        )
    return entries


def as_cloud_sink(stderr, **options):
    audit = {"insertId": "a", "logName": "projects/acme/logs/cloudaudit.googleapis.com%2Factivity", "protoPayload": {}}
    return "".join(compact(entry) + "\n" for entry in (audit, *cloud_entries(stderr, **options)))


def as_gcloud_read(stderr):
    return json.dumps(cloud_entries(stderr)[::-1], indent=2) + "\n"


def as_gcloud_tail(stderr):
    printed = "".join(json.dumps(entry, indent=2) + "\n" for entry in cloud_entries(stderr))
    return printed.replace('"textPayload"', '"text_payload"').replace('"logName"', '"log_name"')


def as_syslog(stderr):
    """As rsyslog writes what systemd collects from the server's standard error."""
    return with_lead("2026-01-01T00:00:00.123456+00:00 db1 postgres[812]: ", stderr)
