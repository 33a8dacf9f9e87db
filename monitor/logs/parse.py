"""Log entries from stderr, csvlog and jsonlog text."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from monitor.artifacts import Artifact, ArtifactType
from monitor.connection import APPLICATION_NAME, OWN_MARK
from monitor.redaction import text_hash, without_literals, without_values
from monitor.sessions import FIX_APPLICATION_NAME

DEFAULT_PREFIX = "%m [%p] "
MAX_PREFIX_LENGTH, MAX_LINE_LENGTH = 1000, 100_000

_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)? \S+?"
_PREFIX_FIELDS = {
    "m": ("timestamp", _TIME),
    "t": ("timestamp", _TIME),
    "n": ("epoch", r"\d+\.\d+"),
    "p": ("pid", r"\d+"),
    "e": ("state_code", r"\w{5}"),
    "u": ("user", ".{0,63}?"),
    "d": ("dbname", ".{0,63}?"),
    "a": ("application_name", ".{0,63}?"),
}
_CONTINUATIONS = {
    "DETAIL": "detail", "STATEMENT": "statement", "CONTEXT": "context", "HINT": "", "QUERY": "", "LOCATION": "",
}  # fmt: skip
_SEVERITY = rf"(?P<error_severity>DEBUG|LOG|INFO|NOTICE|WARNING|ERROR|FATAL|PANIC|{'|'.join(_CONTINUATIONS)}):  "
_HAS_SEVERITY = re.compile(_SEVERITY)
_RAISED = re.compile(r"^PL/pgSQL (function .* line \d+) at (?:RAISE|ASSERT)", re.MULTILINE)
_CRASH = re.compile(r"terminating any other active server processes|database system was not properly shut down")
# The default prefix gives no SQLSTATE. These are the words of classes 21 to 23, and of a name that is gone.
_ABOUT_DATA = re.compile(
    r"^(?:column|relation) .* does not exist|^division by zero|^invalid input|^more than one row returned"
    r"|violates (?:not-null|unique|foreign key|check) constraint|contains duplicate rows|^could not create unique index"
    r"|cannot affect row a second time|^value too long|field overflow"
)
_LOAD = re.compile(r"^(?>.*?\binsert\s+into\b)(?>.*?\bselect\b).*?\bfrom\b|^refresh\s", re.IGNORECASE)
_CSV_COLUMNS = {
    "timestamp": 0, "user": 1, "dbname": 2, "pid": 3, "error_severity": 11, "state_code": 12,
    "message": 13, "detail": 14, "context": 18, "statement": 19, "application_name": 22,
}  # fmt: skip

Fields = dict[str, str]
"""Keyed as jsonlog keys them."""


@dataclass(frozen=True)
class LogEntry:
    at: float
    severity: str
    message: str
    detail: str
    statement: str
    sqlstate: str | None
    pid: int | None
    role: str | None
    database: str | None
    application: str | None
    context: str = ""

    @property
    def shown_message(self) -> str:
        """With no data in it. A function's own message can hold any, anywhere, so only its place is given."""
        if raised := _RAISED.search(self.context):
            return f"a message raised by {raised[1]}"
        return "a message raised by a function" if self.sqlstate == "P0001" else without_values(self.message)

    @property
    def is_crash(self) -> bool:
        return self.severity == "PANIC" or (self.severity == "LOG" and bool(_CRASH.match(self.message)))

    @property
    def is_error(self) -> bool:
        return self.severity in ("ERROR", "FATAL", "PANIC")

    @property
    def is_about_data(self) -> bool:
        return self.severity == "ERROR" and bool(self.statement and _ABOUT_DATA.search(self.message))

    @property
    def is_failed_load(self) -> bool:
        return self.is_about_data and bool(_LOAD.search(without_literals(self.statement[:5000])))

    @property
    def statement_artifact(self) -> Artifact:
        """A statement that failed has no queryid."""
        return Artifact(ArtifactType.LOG, text_hash(self.statement))

    @property
    def is_own(self) -> bool:
        return self.application in (APPLICATION_NAME, FIX_APPLICATION_NAME) or OWN_MARK in self.statement + self.message


@dataclass(frozen=True)
class ParsedLog:
    entries: list[LogEntry]
    lines: int
    lines_parsed: int


def parse_log(text: str, suffix: str, settings: Mapping[str, str], now: float) -> ParsedLog:
    """The server names its files by their form. `now` dates the entries of a prefix that has no time."""
    if suffix == ".json":
        records = list(_json_records(text))
    elif suffix == ".csv":
        records = list(_csv_records(text))
    else:
        records = _stderr_records(text, settings.get("log_line_prefix", DEFAULT_PREFIX))
    zone = _zone(settings.get("log_timezone", "UTC"))
    entries = [entry for fields in records if fields and (entry := _entry(fields, zone, now))]
    return ParsedLog(entries, len(records), len(entries))


def _json_records(text: str) -> Iterator[Fields | None]:
    for line in filter(None, text.split("\n")):
        try:
            yield {key: str(value)[:MAX_LINE_LENGTH] for key, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            yield None


def _csv_records(text: str) -> Iterator[Fields | None]:
    # A read can begin inside a quoted statement, and its closing quote would then swallow the records after it.
    first = re.search(rf"(?m)^{_TIME},", text)
    if first is None:
        yield from (None for _ in text.splitlines())
        return
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for row in csv.reader(io.StringIO(text[first.start() :], newline="")):
        yield {name: row[column][:MAX_LINE_LENGTH] for name, column in _CSV_COLUMNS.items()} if len(row) > 22 else None


def _stderr_records(text: str, prefix: str) -> list[Fields | None]:
    pattern = _line_pattern(prefix)
    records: list[Fields | None] = []
    latest_by_pid: dict[str | None, Fields] = {}
    fields: Fields = {}
    part = ""
    for line in filter(None, text.split("\n")):
        if line.startswith("\t"):
            if part and len(fields[part]) < MAX_LINE_LENGTH:
                fields[part] += "\n" + line[1:]
            continue
        # The prefix's free fields can be matched in very many ways, so a line must first show that it has a severity.
        has_severity = _HAS_SEVERITY.search(line, 0, MAX_PREFIX_LENGTH)
        if not (match := has_severity and pattern.match(line, 0, MAX_LINE_LENGTH)):
            records.append(None)
            continue
        found = {name: value.strip() for name, value in match.groupdict().items() if value}
        if found["error_severity"] not in _CONTINUATIONS:
            fields, part = {"message": ""} | found, "message"
            records.append(fields)
            latest_by_pid[found.get("pid")] = fields
        else:
            fields, part = latest_by_pid.get(found.get("pid"), {}), _CONTINUATIONS[found["error_severity"]]
            fields[part] = found.get("message", "")
    return records


@cache
def _line_pattern(prefix: str) -> re.Pattern[str]:
    """Built from the server's own log_line_prefix. What follows %q is missing for background processes."""
    pattern, closing = "", ""
    for padding, escape, literal in re.findall(r"%(-?\d*)(.)|([^%]+)", prefix):
        name, field = _PREFIX_FIELDS.get(escape, ("", ".{0,128}?"))
        if literal or escape == "%":
            pattern += re.escape(literal or "%")
        elif escape == "q":
            pattern, closing = pattern + "(?:", closing + ")?"
        else:
            group = f"(?P<{name}>{field})" if name and f"<{name}>" not in pattern else field
            pattern += f" *{group} *" if padding else group
    # log_error_verbosity = verbose puts the SQLSTATE before the message.
    return re.compile(rf"{pattern}{closing}{_SEVERITY}(?:(?P<verbose_code>[0-9A-Z]{{5}}): )?(?P<message>.*)")


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError):
        return UTC


def _entry(fields: Fields, zone: tzinfo, now: float) -> LogEntry | None:
    try:
        at = _timestamp(fields["timestamp"], zone) if "timestamp" in fields else float(fields.get("epoch", now))
        sqlstate = fields.get("state_code") or fields.get("verbose_code")
        return LogEntry(
            at=at,
            severity=fields["error_severity"],
            message=fields["message"],
            detail=fields.get("detail", ""),
            statement=fields.get("statement", ""),
            sqlstate=None if sqlstate == "00000" else sqlstate,
            pid=int(fields["pid"]) if fields.get("pid") else None,
            role=fields.get("user") or None,
            database=fields.get("dbname") or None,
            application=fields.get("application_name") or None,
            context=fields.get("context", ""),
        )
    except (KeyError, ValueError):
        return None


def _timestamp(text: str, zone: tzinfo) -> float:
    local, _, abbreviation = text.rpartition(" ")
    moment = datetime.fromisoformat(local).replace(tzinfo=zone)
    # The abbreviation tells apart the two halves of the hour that repeats when clocks go back.
    return (moment if moment.tzname() == abbreviation else moment.replace(fold=1)).timestamp()
