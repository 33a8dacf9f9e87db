"""What a collector is, and what it is given."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import ClassVar, Literal

from monitor import units
from monitor.config import DataConfig, Manager, MonitorConfig, TargetConfig
from monitor.data.checks import Check, CheckResult
from monitor.data.dbt.files import DbtFiles
from monitor.data.table_anomalies import TableAnomaly
from monitor.db.connection import Server
from monitor.db.dsn import database_of
from monitor.db.facts import ServerFacts
from monitor.db.reader import Query, Reader, Row
from monitor.errors import BlindSpot, CannotSee, Frozen, QueryFailed, ServerFull, TrackingDisabled, Unreachable
from monitor.history.store import History, Stream, readings_of
from monitor.host.cgroups import Cgroups
from monitor.host.contained import host_pids
from monitor.providers import PROVIDERS, Provider
from monitor.signals import Metric, Reading
from monitor.workload.sessions import SESSIONS

ROUND_SECONDS = 1.5
"""For one collector's round of the databases. Those that it does not reach come first in the next round."""
BUSY_FIRST = 3
RETRY_FAILED_SECONDS = 300
"""A statement that the server rejects is not sent again at once: it would flood the log."""


@dataclass(frozen=True)
class ExtensionLocation:
    """pg_stat_statements covers every database, but answers only where it was created."""

    database: str
    schema: str


@dataclass
class Target:
    """A watched cluster."""

    config: TargetConfig
    intervals: MonitorConfig
    server: Server
    history: History
    facts: ServerFacts | None = None
    postmaster_pid: int | None = None
    """Set once a backend is proved to be a process of this host."""
    contained_pid: int | None = None
    """In its place, for a server in a container on this host: the host's id of its postmaster. Its paths and the
    ids of its sessions mean nothing here."""
    cgroups: Cgroups | None = None
    """Of the postmaster, as last seen while it ran."""
    data: DataConfig = field(default_factory=DataConfig)
    dbt: DbtFiles = field(default_factory=DbtFiles)
    check_results: dict[str, CheckResult] = field(default_factory=dict)
    """The newest of each check, by name."""
    watches_tables: bool = True
    """False if no rule would act on what is found."""
    table_anomalies: list[TableAnomaly] = field(default_factory=list)
    statements_home: ExtensionLocation | None = None
    workers: dict[int, float] | None = None
    """The start of each process that works for a client, by pid. None while they cannot be told from the rest."""
    is_cut_off: bool = False
    """It is a standby, and had no connection to its upstream at the last read."""
    fleet: Mapping[str, "Target"] = field(default_factory=dict, repr=False, compare=False)
    """Every configured target, with this one. The members of its cluster are among them."""

    @property
    def home_database(self) -> str:
        return self.server.home_database or database_of(self.config.dsn)

    @property
    def visible_postmaster(self) -> int | None:
        return self.postmaster_pid or self.contained_pid

    def host_pids(self, pids: Iterable[int]) -> dict[int, int]:
        """By the ids that the server shows."""
        if self.contained_pid is None:
            return {pid: pid for pid in pids}
        known = host_pids(self.contained_pid)
        return {pid: known[pid] for pid in pids if pid in known}

    def setting(self, name: str, now: float) -> str:
        """As pg_settings last gave it, or empty."""
        return self.history.setting(name, now)

    def checks(self) -> list[Check]:
        """A configured check takes the place of a dbt test with its name."""
        home, timeout = self.home_database, self.data.check_timeout
        own = [Check(c.name, c.database or home, c.sql, c.timeout or timeout, c.every) for c in self.config.checks]
        return list({check.name: check for check in (*self.dbt.project().checks(home, timeout), *own)}.values())

    @property
    def managed_by(self) -> Manager:
        return self.config.managed_by or self.known_facts().managed_by

    @property
    def provider(self) -> Provider | None:
        return PROVIDERS.get(self.managed_by)

    def known_facts(self) -> ServerFacts:
        if self.facts is None:
            raise Unreachable("The server has not been reached yet: check the DSN.")
        return self.facts

    def closed_databases(self) -> list[str]:
        """Those that should be watched, but that the role cannot connect to."""
        if (facts := self.facts) is None:
            return []
        return [name for name in facts.databases if self.config.watches(name) and name in facts.closed_databases]

    def databases(self) -> list[str]:
        """Those that are watched, and that the role can connect to."""
        facts = self.known_facts()
        return [name for name in facts.databases if self.config.watches(name) and name not in facts.closed_databases]


class Collector(ABC):
    """Reads one thing, records its detail in history, and returns its metrics."""

    name: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]] = ()
    cadence: ClassVar[Literal["sessions", "counters", "catalog", "data"]] = "counters"
    core_share: ClassVar[float] = math.inf
    """For one whose cost grows with the catalog: it pauses long enough to use at most this share of a core."""
    is_slow_moving: ClassVar[bool] = False
    """What it measures takes days to change, so where it is costly the service's diagnoses do not wait for it."""
    is_baseline_only: ClassVar[bool] = False
    """It only records a baseline for later diagnoses, so the current one does not wait for it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._blind_spots: Sequence[BlindSpot | str] = []
        self._rejections: dict[str, tuple[QueryFailed, float, int]] = {}
        self._unseen: dict[str, BlindSpot] = {}
        self.unread: set[str] = set()
        """Databases that the last read missed, in whole or in part. Their alerts must not resolve for that."""

    @property
    def blind_spots(self) -> Sequence[BlindSpot | str]:
        """Those that it has set, and those of `try_rows`."""
        return [*self._blind_spots, *self._unseen.copy().values()]

    @blind_spots.setter
    def blind_spots(self, spots: Sequence[BlindSpot | str]) -> None:
        self._blind_spots = spots

    @abstractmethod
    def collect(self, now: float) -> list[Reading] | None:
        """A metric that could not be read is left out, and is never 0. None when none could be."""

    def collect_due(self, now: float) -> list[Reading] | None:
        """On schedule. Nobody waits for it then, so it may work off a backlog."""
        return self.collect(now)

    def pause_after(self, seconds: float) -> float:
        return seconds / self.core_share

    def try_rows(self, reader: Reader, query: Query[Row], unseen: str, **parameters: object) -> list[Row] | None:
        """For a query that the others can do without. If it fails: None, and a blind spot that begins with `unseen`."""
        try:
            with self.unless_rejected(unseen), reader.attempt():
                rows = reader.rows(query, schema=None, **parameters)
        except QueryFailed as failure:
            fix = "grant the role that right." if failure.is_denied else "resolve that error, if the server allows it."
            self._unseen[unseen] = BlindSpot(f"{unseen} could not be read ({str(failure).rstrip('.')})", fix)
            return None
        self._unseen.pop(unseen, None)
        return rows

    @contextmanager
    def unless_rejected(self, name: str) -> Iterator[None]:
        """After the server has rejected what is inside, raises that error again for a while, and sends nothing."""
        if rejection := self._rejections.get(name):
            failure, until, connection = rejection
            if time.monotonic() < until and connection == self.target.server.connects:
                raise failure.with_traceback(None)
        try:
            yield
        except QueryFailed as failure:
            if not failure.is_timeout:
                self._rejections[name] = failure, time.monotonic() + RETRY_FAILED_SECONDS, self.target.server.connects
            raise

    def measured(self, readings: list[Reading]) -> list[Metric]:
        """The metrics that were measured. An object with no reading of one of them is known to be fine."""
        return list(dict.fromkeys(reading.metric for reading in readings))

    def close(self) -> None:  # noqa: B027 - most collectors hold nothing open
        pass

    @classmethod
    @cache
    def stream(cls) -> Stream[list[Reading]]:
        return readings_of(cls.name)


class PerDatabaseCollector(Collector):
    """Reads each watched database in turn. One that cannot be read stops no other."""

    core_share = 0.001
    least_when_due: ClassVar[int] = 10
    """The databases in a scheduled round, however busy the host is."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._turns: dict[str, float] = {}
        self._last: dict[str, list[Reading]] = {}
        self._failures: dict[str, BlindSpot] = {}
        self.was_round_whole = True

    @property
    def waiting(self) -> int:
        """How many databases it has not read yet."""
        return len(self._turns.keys() - self._last.keys())

    def collect_due(self, now: float) -> list[Reading]:
        return self.collect(now, is_due=True)

    def pause_after(self, seconds: float) -> float:
        return 0 if self.waiting else super().pause_after(seconds)

    def collect(self, now: float, *, is_due: bool = False) -> list[Reading]:
        deadline, busiest = time.monotonic() + ROUND_SECONDS, self._busiest()
        self._turns = {name: self._turns.get(name, 0) for name in self.target.databases()}
        databases = sorted(self._turns, key=lambda name: (name not in busiest, self._turns[name]))
        self._last = {name: self._last[name] for name in databases if name in self._last}
        self.unread = set(databases)
        least, taken = len(busiest) + (self.least_when_due if is_due else 0), 0
        for taken, database in enumerate(databases, 1):
            self._take_turn(database, now, is_due=is_due)
            if database not in busiest and taken >= least and time.monotonic() > deadline:
                break
        self.was_round_whole = taken == len(databases)
        unseen = [self._failures[name] for name in databases if name in self._failures]
        if self.waiting:
            left = f"The {self.name} of {units.counted(self.waiting, 'idle database')} have not been read yet"
            unseen.append(BlindSpot(left, "keep the service running, or narrow include_databases."))
        self.blind_spots = unseen
        readings = [reading for own in self._last.values() for reading in own]
        totals: dict[Metric, float] = defaultdict(float)
        for reading in readings:
            if reading.subject is None:
                totals[reading.metric] += reading.value
        # A zero says that there is none anywhere, so each database must have been read for it.
        everywhere = [{reading.metric for reading in self._last.get(name, ())} for name in databases]
        known = [Reading(m, total) for m, total in totals.items() if total or all(m in own for own in everywhere)]
        return [*known, *(reading for reading in readings if reading.subject)]

    def measured(self, readings: list[Reading]) -> list[Metric]:
        """In some database. `unread` names the others."""
        return super().measured([reading for own in self._last.values() for reading in own])

    def _take_turn(self, database: str, now: float, *, is_due: bool) -> None:
        self._turns[database] = time.monotonic()
        self._failures.pop(database, None)
        self.unread.discard(database)
        try:
            self._last[database] = self.read_due(database, now) if is_due else self.read(database, now)
        except CannotSee as failure:
            self._last[database], self._failures[database] = [], self._blind_spot(database, failure)
            self.unread.add(database)

    def _busiest(self) -> set[str | None]:
        """These are read in every round, as is the DSN's own."""
        _, sample = self.target.history.latest(SESSIONS) or (0, None)
        busy = Counter(session.database for session in (sample.sessions if sample else ()) if session.is_client)
        return {self.target.home_database, *(name for name, _ in busy.most_common(BUSY_FIRST))}

    def _blind_spot(self, database: str, failure: CannotSee) -> BlindSpot:
        is_busy = isinstance(failure, Frozen | ServerFull) or (isinstance(failure, QueryFailed) and failure.is_timeout)
        fix = "let the role connect to it, or list it in exclude_databases."
        if isinstance(failure, TrackingDisabled):
            fix = f"set {failure.setting} = on."
        return BlindSpot(
            f"The {self.name} of database {database} were not read ({str(failure).rstrip('.')})",
            "wait until the lock is released or the load drops." if is_busy else fix,
        )

    def read_due(self, database: str, now: float) -> list[Reading]:
        """As part of `collect_due`."""
        return self.read(database, now)

    @abstractmethod
    def read(self, database: str, now: float) -> list[Reading]:
        """Readings with no subject are summed over the databases."""
