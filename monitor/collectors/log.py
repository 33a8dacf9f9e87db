"""New entries of the server's log."""

import math
from dataclasses import replace
from pathlib import Path

from monitor import units
from monitor.artifacts import Artifact
from monitor.collectors.base import SETTINGS, Collector, Target
from monitor.errors import BlindSpot
from monitor.history import Stream
from monitor.logs.follow import LogFollower, newest_log_file
from monitor.logs.parse import LogEntry, parse_log
from monitor.processes import stderr_file
from monitor.redaction import sql_without_passwords, without_passwords
from monitor.signals import Metric, Reading, readings_for

ENTRIES_KEPT = 300
TEXT_KEPT = 2000
MIN_PARSED_SHARE = 0.5
NEWS_SECONDS = 120
"""How long a crash or a failed load counts as a reading."""
FAILED_LOADS_KEPT = 8
_PLACES = "place"
"""The kind of version that remembers where the log is, for when the server cannot be asked."""

LOG = Stream("log", list[LogEntry])


def _kept(entry: LogEntry) -> LogEntry:
    return replace(
        entry,
        message=without_passwords(entry.message[:TEXT_KEPT]),
        detail=without_passwords(entry.detail[:TEXT_KEPT]),
        context=without_passwords(entry.context[:TEXT_KEPT]),
        statement=sql_without_passwords(entry.statement[:TEXT_KEPT]),
    )


class LogCollector(Collector):
    """Needs no connection once the settings are recorded, so it goes on while the server is down."""

    name = "log"
    metrics = (Metric.LOG_ERRORS, Metric.LOG_PARSED, Metric.CRASHES, Metric.FAILED_LOADS)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._follower = LogFollower()
        self._read_at: float | None = None
        self._crashed_at = -math.inf
        self._unparsed: list[BlindSpot] = []
        self._failed_loads: dict[Artifact, float] = {}

    def collect(self, now: float) -> list[Reading] | None:
        settings = self.target.history.versions(SETTINGS, now)
        if (location := self._remembered_location(settings, now)) is None:
            cure = "set log_path for this target, to the log or to a copy of it that is kept up to date."
            self.blind_spots = [BlindSpot("The server's log is not followed, so errors and crashes go unnamed", cure)]
            return None
        try:
            chunks = self._follower.read(newest_log_file(location, settings.get("log_destination", "")))
        except OSError as error:
            cure = "let this user read it (on Debian, join the group adm), or correct log_path."
            self.blind_spots = [BlindSpot(f"The log at {location} cannot be read ({error.strerror})", cure)]
            return None

        parsed = [parse_log(chunk.text, chunk.path.suffix, settings, now) for chunk in chunks]
        entries = [entry for part in parsed for entry in part.entries if not entry.is_own]
        read_at, self._read_at = self._read_at, now
        self._crashed_at = max([self._crashed_at, *(entry.at for entry in entries if entry.is_crash)])
        self._note_failed_loads(entries[-ENTRIES_KEPT:], now)
        if read_at is None:
            # The first read goes back a little, perhaps into what an earlier run recorded.
            recorded = self.target.history.latest(LOG)
            entries = [entry for entry in entries if entry.at > (recorded[0] if recorded else -math.inf)]
        self._record(entries, now)

        readings = [Reading(Metric.CRASHES, float(abs(now - self._crashed_at) <= NEWS_SECONDS))]
        readings += readings_for(Metric.FAILED_LOADS, dict.fromkeys(self._failed_loads, 1))
        if lines := sum(part.lines for part in parsed):
            share = sum(part.lines_parsed for part in parsed) / lines
            readings.append(Reading(Metric.LOG_PARSED, share))
            unseen = f"Only {units.percent(share)} of the log at {location} could be parsed"
            cure = "point log_path at this server's own log, with lc_messages in English."
            self._unparsed = [BlindSpot(unseen, cure)] if share < MIN_PARSED_SHARE else []
        self.blind_spots = self._unparsed
        if skipped := sum(chunk.skipped_bytes for chunk in chunks):
            unseen = f"The log grows too fast, and {units.size(skipped)} of it was skipped"
            self.blind_spots = [*self._unparsed, BlindSpot(unseen, "log fewer statements, or end the errors.")]
        if read_at is not None and now > read_at:
            readings.append(Reading(Metric.LOG_ERRORS, sum(entry.is_error for entry in entries) / (now - read_at)))
        return readings

    def _note_failed_loads(self, entries: list[LogEntry], now: float) -> None:
        failed = self._failed_loads | {_kept(one).statement_artifact: one.at for one in entries if one.is_failed_load}
        recent = [(statement, at) for statement, at in failed.items() if abs(now - at) <= NEWS_SECONDS]
        self._failed_loads = dict(recent[-FAILED_LOADS_KEPT:])

    def _record(self, entries: list[LogEntry], now: float) -> None:
        errors_and_newest = sorted(entries, key=lambda entry: (entry.is_crash, entry.is_error, entry.at))[
            -ENTRIES_KEPT:
        ]
        kept = [_kept(entry) for entry in sorted(errors_and_newest, key=lambda entry: entry.at)]
        if kept:
            self.target.history.append(LOG, now, kept)

    def _remembered_location(self, settings: dict[str, str], now: float) -> str | None:
        target = self.target
        if target.config.log_path:
            return target.config.log_path
        if target.postmaster_pid and (found := self._location(settings, target.postmaster_pid)):
            target.history.keep_versions(_PLACES, now, [("log", found)])
            return found
        return target.history.version(_PLACES, "log", now) if target.postmaster_pid or not target.facts else None

    def _location(self, settings: dict[str, str], postmaster_pid: int) -> str | None:
        if settings.get("logging_collector") == "on" and "data_directory" in settings:
            return str(Path(settings["data_directory"], settings["log_directory"]))
        if redirected := stderr_file(postmaster_pid):
            return redirected
        # Debian names a cluster "15/main", and sends its stderr to a file named after that.
        version, slash, cluster = settings.get("cluster_name", "").partition("/")
        return f"/var/log/postgresql/postgresql-{version}-{cluster}.log" if slash else None

    def close(self) -> None:
        self._follower.close()
