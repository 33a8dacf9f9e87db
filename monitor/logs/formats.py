"""Tells a log's format by its lines, and takes the server's own text out of it."""

import re
from collections import Counter
from enum import StrEnum

from monitor.logs import cloud_logging, containers, syslog
from monitor.logs.parse import MAX_PREFIX_LENGTH, TIME, label_pattern
from monitor.logs.server_text import Form, LogSettings, ServerText

LINES_LOOKED_AT = 40
"""Of each block of text. Most decide, since the server's children can print anything to its log."""

_LINE = re.compile(r"^[^\t\n].{0,4000}", re.MULTILINE)
_CSV_START = re.compile(rf"{TIME},.*,\d+,[^\d,]+,[0-9A-Z]{{5}},")
_OF_THE_OPERATOR = re.compile(r'"logging_pod": ?"|"msg": ?"record"')


class Format(StrEnum):
    STDERR = "stderr"
    CSVLOG = "csvlog"
    JSONLOG = "jsonlog"
    CLOUDNATIVEPG = "CloudNativePG's JSON"
    CLOUD_LOGGING = "Cloud Logging's JSON"
    SYSLOG = "syslog"
    JOURNAL = "the journal's JSON"
    DOCKER = "Docker's JSON"
    LINES_WITH_LEADS = "a container's log"


_BY_SUFFIX = {".csv": Format.CSVLOG, ".json": Format.JSONLOG}
WRITTEN_BY_THE_SERVER = (Format.STDERR, Format.CSVLOG, Format.JSONLOG)


class Unwrapper:
    def __init__(self) -> None:
        self._containers, self._cloud = containers.ContainerLog(), cloud_logging.CloudLog()
        self._hosts: set[str] = set()
        self.format: Format | None = None
        """The last that was recognised."""

    def unwrap(self, text: str, suffix: str, settings: LogSettings) -> ServerText:
        """`suffix` is that of the file, if there is one."""
        found = Format.CSVLOG if suffix == ".csv" else _format_of(text, settings)
        if found is Format.DOCKER:
            found = _format_of(text := self._containers.from_docker(text), settings)
        elif found is Format.LINES_WITH_LEADS:
            found = _format_of(text := self._containers.without_leads(text), settings)
        if self._cloud.is_mid_entry and found in (None, Format.STDERR):
            found = Format.CLOUD_LOGGING
        self.format = found or self.format
        match self.format or _BY_SUFFIX.get(suffix):
            case Format.SYSLOG:
                return syslog.from_syslog(text, settings, self._hosts)
            case Format.JOURNAL:
                return syslog.from_journal(text, settings, self._hosts)
            case Format.CLOUD_LOGGING:
                return self._cloud.read(text, settings)
            case Format.JSONLOG | Format.CLOUDNATIVEPG:
                return ServerText(text, Form(".json"))
            case Format.CSVLOG:
                return ServerText(text, Form(".csv"))
        return ServerText(text, Form(".log", settings.prefix))


def _format_of(text: str, settings: LogSettings) -> Format | None:
    lines = (line[0] for _, line in zip(range(LINES_LOOKED_AT), _LINE.finditer(text), strict=False))
    votes = Counter(filter(None, (_format_of_line(line, settings) for line in lines)))
    return max(votes, key=votes.__getitem__, default=None)


def _format_of_line(line: str, settings: LogSettings) -> Format | None:
    if line.startswith(containers.DOCKER_START):
        return Format.DOCKER
    if line.startswith(("{", "[{", " ")):
        if '"__REALTIME_TIMESTAMP"' in line or '"__CURSOR"' in line:
            return Format.JOURNAL
        if _OF_THE_OPERATOR.search(line):
            return Format.CLOUDNATIVEPG
        if '"error_severity"' in line:
            return Format.JSONLOG
        if cloud_logging.KEY.search(line) or line in ("{", "  {"):
            return Format.CLOUD_LOGGING
    if syslog.HEADER.match(line):
        return Format.SYSLOG
    if containers.LEAD.match(line):
        return Format.LINES_WITH_LEADS
    if _CSV_START.match(line, 0, MAX_PREFIX_LENGTH):
        return Format.CSVLOG
    return Format.STDERR if label_pattern(settings.locale.codecs).search(line, 0, MAX_PREFIX_LENGTH) else None
