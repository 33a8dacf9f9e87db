"""Log entries from stderr, csvlog and jsonlog text, and from CloudNativePG's JSON."""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any

from monitor.artifacts import Artifact, ArtifactType
from monitor.db.connection import APPLICATION_NAME
from monitor.db.encodings import codec_of
from monitor.db.transactions import OWN_MARK
from monitor.logs import archiver
from monitor.logs.languages import CONTINUATIONS, ENGLISH_LABEL, has_labels, labels_in, language_of
from monitor.providers import PROVIDERS_DATABASES
from monitor.sql.classification import fills_from_query
from monitor.sql.identity import fingerprint
from monitor.sql.redaction import LOGGED_PLAN, logged_sql, without_values
from monitor.workload.sessions import FIX_APPLICATION_NAME

DEFAULT_PREFIX = "%m [%p] "
MAX_PREFIX_LENGTH, MAX_LINE_LENGTH = 1000, 100_000
MAX_PLAN_LENGTH = 400_000
"""Room for a few hundred nodes in JSON, or a few thousand in text."""

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)? \S*?"
_PREFIX_FIELDS = {
    "m": ("timestamp", TIME),
    "t": ("timestamp", TIME),
    "n": ("epoch", r"\d+\.\d+"),
    "p": ("pid", r"\d+"),
    "e": ("state_code", r"\w{5}"),
    "u": ("user", ".{0,63}?"),
    "d": ("dbname", ".{0,63}?"),
    "a": ("application_name", ".{0,63}?"),
}
_PARTS = {"DETAIL": "detail", "STATEMENT": "statement", "CONTEXT": "context"}
# Some languages put a blank before the colon.
LABEL_END = "(?: |\N{NO-BREAK SPACE}|\udca0)?:  "
_RAISED = re.compile(r"^PL/pgSQL (function .* line \d+) at (?:RAISE|ASSERT)", re.MULTILINE)
CRASH_MESSAGES = ("terminating any other active server processes", "database system was not properly shut down")
ERROR_SEVERITIES = ("ERROR", "FATAL", "PANIC")
_UNDECODED = re.compile("[\udc80-\udcff]")
# The default prefix gives no SQLSTATE. These are the words of classes 21 to 23, and of a name that is gone.
_ABOUT_DATA = re.compile(
    r"^(?:column|relation) .* does not exist|^division by zero|^invalid input|^more than one row returned"
    r"|violates (?:not-null|unique|foreign key|check) constraint|contains duplicate rows|^could not create unique index"
    r"|cannot affect row a second time|^value too long|field overflow"
)
_AUTOVACUUM = re.compile(r'^automatic (vacuum|analyze) of table "(.*)"', re.MULTILINE)
_DEADLOCKED = re.compile(r"^Process \d+: ", re.MULTILINE)
_CSV_COLUMNS = {
    "timestamp": 0, "user": 1, "dbname": 2, "pid": 3, "error_severity": 11, "state_code": 12,
    "message": 13, "detail": 14, "context": 18, "statement": 19, "application_name": 22,
}  # fmt: skip
_OPERATORS_KEYS = {
    "log_time": "timestamp", "user_name": "user", "database_name": "dbname", "process_id": "pid",
    "sql_state_code": "state_code", "query": "statement",
}  # fmt: skip
_IS_UNICODE = "is_unicode"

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
    is_translated: bool = False
    """Its message is not in English, so neither its meaning nor the values in it can be picked out."""
    is_dated: bool = True
    """If not, `at` is when it was read."""

    @property
    def shown_message(self) -> str:
        """With no data in it. A function's own message can hold any, anywhere, so only its place is given."""
        if self.is_translated:
            return "a message that is not in English" + (f", with SQLSTATE {self.sqlstate}" if self.sqlstate else "")
        if raised := _RAISED.search(self.context):
            return f"a message raised by {raised[1]}"
        if self.sqlstate == "P0001":
            return "a message raised by a function"
        # The place in the statement moves with its values, and would make one error look like many.
        return without_values(re.sub(r" at character \d+$", "", self.message))

    @property
    def is_crash(self) -> bool:
        return self.severity == "PANIC" or (self.severity == "LOG" and self.message.startswith(CRASH_MESSAGES))

    @property
    def is_error(self) -> bool:
        return self.severity in ERROR_SEVERITIES

    @property
    def autovacuum_work(self) -> str | None:
        """What a worker was doing when it logged this, as in "analyze of table db.public.orders"."""
        return f"{found[1]} of table {found[2]}" if (found := _AUTOVACUUM.search(self.context)) else None

    @property
    def is_plan(self) -> bool:
        return not self.is_error and LOGGED_PLAN.match(self.message) is not None

    @property
    def is_about_data(self) -> bool:
        return self.severity == "ERROR" and bool(self.statement and _ABOUT_DATA.search(self.message))

    @property
    def is_failed_load(self) -> bool:
        return self.is_about_data and fills_from_query(self.statement)

    @property
    def statement_artifact(self) -> Artifact:
        """Names a failed load. The log has no query id."""
        return Artifact(ArtifactType.LOG, fingerprint(self.statement))

    @property
    def quoted_statements(self) -> list[str]:
        """The statements of a deadlock, or else the one that failed or was slow."""
        if self.message == "deadlock detected" and (deadlocked := _DEADLOCKED.split(self.detail)[1:]):
            return [text.strip() for text in deadlocked]
        return [text] if (text := self.statement or logged_sql(self.message)) else []

    @property
    def is_left_out(self) -> bool:
        """pgmedic's own, or from a provider's own database. A crash concerns everybody."""
        return self.is_own or (self.database in PROVIDERS_DATABASES and not self.is_crash)

    @property
    def is_own(self) -> bool:
        return self.application in (APPLICATION_NAME, FIX_APPLICATION_NAME) or OWN_MARK in self.statement + self.message


@dataclass(frozen=True)
class ParsedLog:
    entries: list[LogEntry]
    lines: int
    lines_parsed: int
    undecodable: int
    """Entries with bytes that are not valid in their encoding. Those are kept as escapes, such as \\xe9."""


@dataclass(frozen=True)
class Locale:
    """How the server spells times and text."""

    offsets: Mapping[str, str] = field(default_factory=dict)
    """Seconds east of UTC, by the time zone's abbreviation."""
    encodings: Mapping[str, str] = field(default_factory=dict)
    """By database. An entry is written in the encoding of its own."""

    @cached_property
    def codecs(self) -> frozenset[str]:
        return frozenset(map(codec_of, self.encodings.values()))

    def codec_for(self, database: str | None) -> str:
        if database and database in self.encodings:
            return codec_of(self.encodings[database])
        return next(iter(self.codecs)) if len(self.codecs) == 1 else "utf-8"


def parse_log(
    text: str, suffix: str, settings: Mapping[str, str], now: float, locale: Locale | None = None
) -> ParsedLog:
    """The server names its files by their form. Bytes that are not UTF-8 come as surrogates."""
    locale = locale or Locale()
    labels = label_spellings(locale.codecs)
    if suffix == ".json":
        records = list(_json_records(text))
    elif suffix == ".csv":
        records = list(_csv_records(text))
    else:
        records = _stderr_records(text, settings.get("log_line_prefix", DEFAULT_PREFIX), locale.codecs)
    language, entries, undecodable = language_of(settings.get("lc_messages", "")), [], 0
    for fields in filter(None, records):
        with suppress(KeyError, ValueError):
            severity = labels[fields["error_severity"]]
            is_translated = _is_translated(fields["error_severity"], severity, language)
            decoded = fields if _IS_UNICODE in fields else _decoded(fields, locale.codec_for(fields.get("dbname")))
            escaped = {name: _UNDECODED.sub(_escape, value) for name, value in decoded.items() if not value.isascii()}
            entries.append(_entry(decoded | escaped, severity, locale, now, is_translated=is_translated))
            undecodable += any(value != decoded[name] for name, value in escaped.items())
    return ParsedLog(entries, len(records), len(entries), undecodable)


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _spellings(word: str, codecs: frozenset[str]) -> set[str]:
    """As it arrives from a database of each encoding that has its letters."""
    spellings = {word}
    for codec in codecs:
        with suppress(UnicodeEncodeError):
            spellings.add(word.encode(codec).decode(errors="surrogateescape"))
    return spellings


@cache
def label_spellings(codecs: frozenset[str]) -> dict[str, str]:
    """Each with its English form."""
    return {spelling: english for word, english in ENGLISH_LABEL.items() for spelling in _spellings(word, codecs)}


def _is_translated(label: str, severity: str, language: str | None) -> bool:
    """A server that was built without translations writes English whatever lc_messages says."""
    if label != severity:
        return True
    return language is not None and (not has_labels(language) or label in labels_in(language))


def _decoded(fields: Fields, codec: str) -> Fields:
    if codec == "utf-8":
        return fields
    return {name: _as_bytes(value).decode(codec, "surrogateescape") for name, value in fields.items()}


def _escape(byte: re.Match[str]) -> str:
    return f"\\x{_as_bytes(byte[0]).hex()}"


def _cut(value: str) -> str:
    return value[: MAX_PLAN_LENGTH if len(value) > MAX_LINE_LENGTH and LOGGED_PLAN.match(value) else MAX_LINE_LENGTH]


def _json_records(text: str) -> Iterator[Fields | None]:
    for line in filter(None, text.split("\n")):
        try:
            document = json.loads(line)
            if "msg" in document:
                yield from _operators_records(document)
            else:
                yield {key: _cut(str(value)) for key, value in document.items() if value is not None}
        except (ValueError, AttributeError, TypeError, RecursionError):
            yield None


def _operators_records(document: dict[str, Any]) -> Iterator[Fields | None]:
    """CloudNativePG wraps csvlog's rows, and what the server prints before its logging collector has started."""
    if document.get("logger") != "postgres":
        return
    if record := document.get("record"):
        yield {_OPERATORS_KEYS.get(key, key): _cut(str(value)) for key, value in record.items()} | {_IS_UNICODE: ""}
    else:
        yield from filter(None, _stderr_records(document["msg"], DEFAULT_PREFIX, frozenset()))


def _csv_records(text: str) -> Iterator[Fields | None]:
    # A read can begin inside a quoted statement, and its closing quote would then swallow the records after it.
    first = re.search(rf"(?m)^{TIME},", text)
    if first is None:
        yield from (None for _ in text.splitlines())
        return
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for row in csv.reader(io.StringIO(text[first.start() :], newline="")):
        yield {name: _cut(row[column]) for name, column in _CSV_COLUMNS.items()} if len(row) > 22 else None


def _stderr_records(text: str, prefix: str, codecs: frozenset[str]) -> list[Fields | None]:
    labels = label_spellings(codecs)
    any_label = label_pattern(codecs)
    pattern = line_pattern(prefix, any_label.pattern)
    records: list[Fields | None] = []
    archivers: set[int | None] = set()
    latest_by_pid: dict[str | None, Fields] = {}
    unlabelled: deque[tuple[int | None, str]] = deque(maxlen=archiver.LINES_KEPT)
    # A tab begins each further line of an entry. Those at the start belong to an entry that was read before.
    for lines in re.split(r"\n(?!\t)", text):
        line, newline, further = lines.partition("\n")
        if not line or line.startswith("\t"):
            continue
        # The prefix's free fields can be matched in very many ways, so a line must first show that it has a severity.
        has_severity = any_label.search(line, 0, MAX_PREFIX_LENGTH)
        if not (match := has_severity and pattern.match(line, 0, MAX_LINE_LENGTH)):
            is_known = archiver.OF_A_BACKUP_TOOL.match(line)
            unlabelled.append((None if is_known else len(records), line[:MAX_PREFIX_LENGTH]))
            records += [] if is_known else [None]
            continue
        found = {name: value.strip(" \r\t") for name, value in match.groupdict().items() if value}
        found["message"] = _cut(found.get("message", "") + (newline + further).replace("\n\t", "\n"))
        if found["message"].startswith(archiver.FAILED):
            found["context"] = archiver.reason_in([line for _, line in unlabelled])
            archivers.update(place for place, _ in unlabelled)
            unlabelled.clear()
        if (severity := labels[found["error_severity"]]) not in CONTINUATIONS:
            records.append(found)
            latest_by_pid[found.get("pid")] = found
        elif severity in _PARTS:
            latest_by_pid.get(found.get("pid"), {})[_PARTS[severity]] = found["message"]
    return [record for place, record in enumerate(records) if place not in archivers]


@cache
def label_pattern(codecs: frozenset[str]) -> re.Pattern[str]:
    return re.compile(f"(?P<error_severity>{'|'.join(map(re.escape, label_spellings(codecs)))}){LABEL_END}")


@cache
def line_pattern(prefix: str, label: str) -> re.Pattern[str]:
    """Built from the server's own log_line_prefix. What follows %q is missing for background processes."""
    pattern, closing = "", ""
    for padding, escape, literal in re.findall(r"%(-?\d*)(.)|([^%]+)", prefix):
        name, shape = _PREFIX_FIELDS.get(escape, ("", ".{0,128}?"))
        if literal or escape == "%":
            pattern += re.escape(literal or "%")
        elif escape == "q":
            pattern, closing = pattern + "(?:", closing + ")?"
        else:
            group = f"(?P<{name}>{shape})" if name and f"<{name}>" not in pattern else shape
            pattern += f" *{group} *" if padding else group
    # log_error_verbosity = verbose puts the SQLSTATE before the message.
    return re.compile(rf"{pattern}{closing}{label}(?:(?P<verbose_code>[0-9A-Z]{{5}}): )?(?P<message>.*)")


def _entry(fields: Fields, severity: str, locale: Locale, now: float, *, is_translated: bool) -> LogEntry:
    at = float(fields["epoch"]) if "epoch" in fields else time_of(fields.get("timestamp"), locale.offsets)
    sqlstate = fields.get("state_code") or fields.get("verbose_code")
    return LogEntry(
        at=now if at is None else at,
        severity=severity,
        message=fields["message"],
        detail=fields.get("detail", ""),
        statement=fields.get("statement", ""),
        sqlstate=None if sqlstate == "00000" else sqlstate,
        pid=int(fields["pid"]) if fields.get("pid") else None,
        role=fields.get("user") or None,
        database=fields.get("dbname") or None,
        application=fields.get("application_name") or None,
        context=fields.get("context", ""),
        is_translated=is_translated,
        is_dated=at is not None,
    )


def time_of(text: str | None, offsets: Mapping[str, str]) -> float | None:
    """None where there is no time, or its zone is unknown."""
    if text is None:
        return None
    day, time, *zone = text.split()
    moment, abbreviation = datetime.fromisoformat(f"{day} {time}").replace(tzinfo=UTC), "".join(zone)
    offset = offsets.get(abbreviation, "0" if abbreviation in ("UTC", "GMT") else None)
    return None if offset is None else moment.timestamp() - int(offset)
