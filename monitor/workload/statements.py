"""Which statements took the database's time in a window, from counter deltas and sampled sessions."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.artifacts import Artifact, ArtifactType
from monitor.history.store import History, Stream
from monitor.host.server_size import PAGE_BYTES
from monitor.sql.classification import FETCHES, LOADS, WRITES, command_of
from monitor.sql.names import names_called
from monitor.sql.tokens import has_phrase
from monitor.workload.identities import SessionStatements
from monitor.workload.protection import protected_as
from monitor.workload.sessions import SESSIONS, Session, SessionSample

MAX_SESSION_SAMPLES = 300
EARLIER_SECONDS, EARLIER_SLICES = 600, 4
"""How far back, and in how many reads of the counters, to look for the query id of a statement that has stalled."""
LONG_SECONDS = 1.0
"""From here on, sampling sees a statement better than the counters, which wait for it to end."""
SLOW_SECONDS = 0.25
"""Slow whatever it reads."""
NOTICEABLE_SECONDS = 0.02
"""Slow if it keeps a whole core busy too."""
WASTEFUL_SECONDS, WASTEFUL_BLOCKS_PER_ROW = 0.003, 20
WASTEFUL_BLOCKS = 200
"""Slow for what it returns: a row found by index costs about five blocks."""
LOADED_BLOCKS_PER_ROW = 100
"""What a loaded row may cost: about four blocks for each index and each foreign key."""
HEAVY_BLOCKS = 3000
"""A wasteful call that touches this many is slow, however fast the machine gets through them."""
UNCOUNTED_SLOW_SECONDS = 0.02
"""Without pg_stat_statements the blocks are unknown, and time alone must tell."""
SLUGGISH_SECONDS, SLUGGISH_SECONDS_PER_ITEM = 0.005, 0.0001
"""Slow for what it touches: a block or a row costs microseconds."""
BULKY_ROWS = 5000
"""More than any page or request shows."""
SLOWDOWN, RUNAWAY_FACTOR = 4, 100
MIN_JUDGED_SECONDS = 10
MIN_SIGHTINGS = 4
"""A brief statement is seldom sampled, and one sample in a wait must not outweigh the work that was counted."""

MIN_CPU_SIGHTINGS, UNCOUNTED_FACTOR, MIN_UNCOUNTED_SECONDS = 3, 2, 0.001
"""Time that the counters lack is believed once this many samples show a call to take twice as long, and this long."""

_NOT_WORKING = ("Lock:", "LWLock:", "Timeout:", "Client:ClientRead", "IO:WAL", "IO:Wal", "IPC:SyncRep")
BULK_CALLS, BULK_ROWS = 3, 5000
"""A backfill's batches are usually smaller."""


@dataclass(frozen=True)
class CallCost:
    seconds: float
    blocks: float
    rows: float


_NOT_COUNTERS = ("key", "database", "role", "past")


class StatementCounters(NamedTuple):
    key: str
    database: str
    role: str
    calls: float
    seconds: float
    rows: float
    blocks: float
    blocks_read: float
    temp_blocks: float
    wal_bytes: float
    wal_records: float
    past: CallCost | None = None
    """The mean of all earlier calls. It says what is usual, and never what is happening now."""
    plan_seconds: float = 0
    jit_seconds: float = 0
    io_seconds: float = 0
    """Parts of `seconds`. They need track_planning, PostgreSQL 15 and track_io_timing, in that order."""

    @classmethod
    def summed(cls, deltas: Sequence["StatementCounters"]) -> "StatementCounters":
        """With the first one's `past`. Digits below a microsecond would only take room."""
        columns = zip(cls._fields, zip(*deltas, strict=True), strict=True)
        return cls._make(own[0] if name in _NOT_COUNTERS else round(sum(own), 6) for name, own in columns)


@dataclass(frozen=True)
class StatementSlice:
    seconds: float
    deltas: tuple[StatementCounters, ...]


STATEMENTS = Stream("statements", StatementSlice)


@dataclass
class StatementLoad:
    artifact: Artifact
    text: str = ""
    """As pg_stat_statements has it, or else as a session ran it."""
    aliases: set[Artifact] = field(default_factory=set)
    """The other keys that its sessions were recorded under, when they did not have its query id."""
    role: str | None = None
    """The one that it runs as, which a SET ROLE changes."""
    login_role: str | None = None
    """The one that its sessions logged in as, where that was seen."""
    example: Session | None = None
    """The session with the longest run of it. Its text has the real values, unless a driver sent them apart."""
    calls: float = 0
    counted_seconds: float = 0
    rows: float = 0
    blocks: float = 0
    blocks_read: float = 0
    temp_blocks: float = 0
    wal_bytes: float = 0
    wal_records: float = 0
    plan_seconds: float = 0
    jit_seconds: float = 0
    io_seconds: float = 0
    past: CallCost | None = None
    has_regressed: bool = False
    """Its last calls all took many times as long as its `past`."""
    seconds: float = 0
    """The time over which the counters were summed."""
    waits: Counter[str] = field(default_factory=Counter)
    clients: Counter[str] = field(default_factory=Counter)
    addresses: Counter[str] = field(default_factory=Counter)
    running_ages: list[float] = field(default_factory=list)
    finished_durations: list[float] = field(default_factory=list)
    load: float = 0
    """Seconds spent in it each second."""
    share: float = 0
    sessions: float = 0
    """How many were seen in it, on average. Unlike the counters, this includes the wait for its commit."""

    @property
    def command(self) -> str:
        return command_of(self.text)

    def is_known_as(self, query: Artifact) -> bool:
        return query == self.artifact or query in self.aliases

    @property
    def settings_role(self) -> str | None:
        """Whose settings it gets: those of a role are applied only at login."""
        return self.login_role or self.role

    @property
    def rate(self) -> float:
        return self.calls / self.seconds if self.seconds else 0

    @property
    def per_call(self) -> CallCost:
        calls = self.calls or 1
        return CallCost(self.latency, self.blocks / calls, self.rows / calls)

    def share_waiting(self, *prefixes: str) -> float:
        return sum(n for wait, n in self.waits.items() if wait.startswith(prefixes)) / max(1, self.waits.total())

    @property
    def latency(self) -> float:
        """Mean seconds a call. For a statement that never finished, a lower bound."""
        if self.calls:
            return self.counted_seconds / self.calls
        if len(self.finished_durations) >= 3 or not self.running_ages:
            return statistics.median(self.finished_durations or [0.0])
        # A call is caught halfway through on average.
        return min(2 * statistics.fmean(self.running_ages), max(self.running_ages))

    @property
    def has_runaway_call(self) -> bool:
        """One has been running far longer than those that ended. The counters show nothing of it yet."""
        return max(self.running_ages, default=0) >= max(LONG_SECONDS, RUNAWAY_FACTOR * self.latency)

    @property
    def working_share(self) -> float:
        """How much of its time is its own work, and not a wait for somebody else."""
        if self.calls and self.latency < NOTICEABLE_SECONDS and self.waits.total() < MIN_SIGHTINGS:
            return 1
        sleeps_inside = self.share_waiting("Timeout:PgSleep")
        if sleeps_inside and any(name.startswith("pg_sleep") for name in names_called(self.text)):
            sleeps_inside = 0
        return 1 - self.share_waiting(*_NOT_WORKING) + sleeps_inside

    @property
    def working_load(self) -> float:
        return self.load * self.working_share

    @property
    def waits_for_others(self) -> Counter[str]:
        return Counter({wait: count for wait, count in self.waits.items() if wait.startswith(_NOT_WORKING)})

    @property
    def temp_bytes(self) -> float:
        return PAGE_BYTES * self.temp_blocks

    @property
    def uncounted_seconds(self) -> float:
        """What its sessions were seen to spend on a call beyond the counters, as in parsing and planning it."""
        if not (self.calls and (self.waits or self.finished_durations)) or self.latency >= LONG_SECONDS:
            return 0
        is_sampled = self.waits["CPU"] >= MIN_CPU_SIGHTINGS
        seen = self.sessions * self.share_waiting("CPU") / self.rate if is_sampled else 0
        if self.command in FETCHES and len(self.finished_durations) >= MIN_CPU_SIGHTINGS:
            seen = max(seen, statistics.median(self.finished_durations))
        return seen - self.latency if seen >= max(UNCOUNTED_FACTOR * self.latency, MIN_UNCOUNTED_SECONDS) else 0

    @property
    def whole_load(self) -> float:
        return self.load + self.uncounted_seconds * self.rate

    @property
    def is_slow(self) -> bool:
        if self.calls and self.latency < WASTEFUL_SECONDS and self.blocks < HEAVY_BLOCKS and not self.running_ages:
            return False  # Most are, and the rest of this is asked of each of them every few seconds.
        working = max([self.latency, *(age for age in self.running_ages if age >= LONG_SECONDS)]) * self.working_share
        if not self.calls:
            return working >= UNCOUNTED_SLOW_SECONDS
        if working >= NOTICEABLE_SECONDS and self.working_load >= 1:
            return True
        cost = self.per_call
        if self.is_wasteful and cost.blocks >= HEAVY_BLOCKS:
            return True
        if self.is_wasteful or (cost.rows >= BULKY_ROWS and self.command in FETCHES):
            return working >= WASTEFUL_SECONDS
        explained = max(SLUGGISH_SECONDS, SLUGGISH_SECONDS_PER_ITEM * (cost.blocks + cost.rows))
        waited_for_disk = self.latency * self.share_waiting("IO:DataFileRead", "IO:AioIoCompletion")
        return working >= SLOW_SECONDS or working - waited_for_disk >= explained

    @property
    def is_wasteful(self) -> bool:
        return self.blocks >= max(1, WASTEFUL_BLOCKS * self.calls, WASTEFUL_BLOCKS_PER_ROW * self.rows)

    @property
    def updates_in_bulk(self) -> bool:
        """Again and again, and with no test of whether a row changes."""
        is_repeated = self.command == "UPDATE" and self.calls >= BULK_CALLS and self.rows >= BULK_ROWS * self.calls
        return is_repeated and not has_phrase(self.text, "distinct from")

    @property
    def is_maintenance(self) -> bool:
        """A backup, maintenance or a bulk load takes long by nature, and matters only if it slows other work."""
        is_large = self.per_call.rows >= BULKY_ROWS and self.blocks <= LOADED_BLOCKS_PER_ROW * self.rows
        is_batch = (self.per_call.rows > 1 or not self.calls) and not self.is_wasteful
        is_bulk_load = self.command in LOADS and (is_large or is_batch)
        is_backup = self.example is not None and protected_as(self.example) is not None
        return is_bulk_load or is_backup or self.is_administrative

    @property
    def is_administrative(self) -> bool:
        return self.command not in (*FETCHES, *WRITES, "CALL", "DO", "COMMIT")

    def add_counters(self, delta: StatementCounters) -> None:
        self.role = self.role or delta.role
        self.calls += delta.calls
        self.counted_seconds += delta.seconds
        self.rows += delta.rows
        self.blocks += delta.blocks
        self.blocks_read += delta.blocks_read
        self.temp_blocks += delta.temp_blocks
        self.wal_bytes += delta.wal_bytes
        self.wal_records += delta.wal_records
        self.plan_seconds += delta.plan_seconds
        self.jit_seconds += delta.jit_seconds
        self.io_seconds += delta.io_seconds

    def add_session(self, session: Session) -> None:
        self.role = self.role or session.role
        self.clients[session.client] += 1
        self.addresses[session.address] += 1
        if session.is_active:
            self.waits[session.wait] += 1
            self.running_ages.append(session.query_seconds)
        else:
            self.finished_durations.append(session.query_seconds)
        if self.example is None or session.query_seconds > self.example.query_seconds:
            self.example = session


def read_workload(history: History, since: float, until: float) -> list[StatementLoad]:
    samples = history.read(SESSIONS, since, until, at_most=MAX_SESSION_SAMPLES)
    return workload_of(history, [sample for _, sample in samples], since, until)


def workload_of(history: History, samples: Sequence[SessionSample], since: float, until: float) -> list[StatementLoad]:
    """The window's statements, heaviest first. Each is judged from its own onset."""
    slices = [counted for _, counted in history.read(STATEMENTS, since, until)]
    deltas: dict[Artifact, list[tuple[int, StatementCounters]]] = defaultdict(list)
    sightings: dict[Artifact, list[tuple[int, Session]]] = defaultdict(list)
    for place, counted in enumerate(slices):
        for delta in counted.deltas:
            deltas[Artifact(ArtifactType.QUERY, delta.key, delta.database)].append((place, delta))
    running = [
        (place, session)
        for place, sample in enumerate(samples)
        for session in sample.sessions
        if session.is_client and session.query_key and not session.is_own
        if session.is_active or session.state_seconds <= sample.seconds
    ]
    statements = identify_statements(history, (session for _, session in running), slices, since)
    aliases: dict[Artifact, set[Artifact]] = defaultdict(set)
    for place, session in running:
        sightings[artifact := statements.of(session)].append((place, session))
        if artifact.name != session.query_key:
            aliases[artifact].add(session.statement)

    loads = [StatementLoad(artifact, aliases=aliases[artifact]) for artifact in deltas.keys() | sightings.keys()]
    texts, spans = history.texts({one.artifact.name for one in loads}), [counted.seconds for counted in slices]
    logins = {(group.role, group.database) for sample in samples for group in sample.connections}
    for statement in loads:
        counts, seen = _since_it_slowed(deltas[statement.artifact]), sightings[statement.artifact]
        for _, delta in counts:
            statement.add_counters(delta)
        for _, session in seen:
            statement.add_session(session)
        statement.login_role = _login_role(statement, [session for _, session in seen], logins)
        statement.text = texts.get(statement.artifact.name) or (statement.example.query if statement.example else "")
        if seen:
            first = _onset([sample.seconds for sample in samples], seen[0][0])
            statement.load = statement.sessions = len(statement.running_ages) / (len(samples) - first)
        if counts:
            statement.seconds, statement.past = sum(spans[_onset(spans, counts[0][0]) :]), counts[0][1].past
            if not seen or max([statement.latency, *statement.running_ages]) < LONG_SECONDS:
                statement.load = statement.counted_seconds / statement.seconds
    total = sum(statement.load for statement in loads)
    for statement in loads:
        statement.share = statement.load / total if total else 0
    return sorted(loads, key=lambda statement: (-statement.load, statement.artifact.id_from(None)))


def _login_role(
    statement: StatementLoad, seen: list[Session], logins: set[tuple[str | None, str | None]]
) -> str | None:
    """pg_stat_statements has the current role, and only a session shows the other."""
    if seen:
        return Counter(one.role for one in [one for one in seen if one.is_active] or seen).most_common(1)[0][0]
    return statement.role if (statement.role, statement.artifact.database) in logins else None


def identify_statements(
    history: History, sessions: Iterable[Session], slices: Sequence[StatementSlice], since: float
) -> SessionStatements:
    """`slices` are the counters of the window that begins at `since`."""

    def texts_of(slices: Iterable[StatementSlice]) -> dict[Artifact, str]:
        counted = counted_seconds(slices)
        texts = history.texts({statement.name for statement in counted})
        return {statement: texts.get(statement.name, "") for statement in counted}

    def earlier() -> dict[Artifact, str]:
        return texts_of(
            one for _, one in history.read(STATEMENTS, since - EARLIER_SECONDS, since, at_most=EARLIER_SLICES)
        )

    return SessionStatements(sessions, lambda: texts_of(slices), earlier)


def counted_seconds(slices: Iterable[StatementSlice]) -> dict[Artifact, float]:
    """Each statement's time by pg_stat_statements, heaviest first."""
    spent: dict[tuple[str, str], float] = defaultdict(float)
    for delta in (delta for one in slices for delta in one.deltas):
        spent[delta.key, delta.database] += delta.seconds
    return {Artifact(ArtifactType.QUERY, *key): spent[key] for key in sorted(spent, key=lambda key: -spent[key])}


def _since_it_slowed(deltas: list[tuple[int, StatementCounters]]) -> list[tuple[int, StatementCounters]]:
    """Thousands of fast calls before a fault would hide the slow ones after it in the mean."""
    timed = [(place, delta) for place, delta in deltas if delta.calls and delta.seconds]
    if not timed[1:]:
        return timed or deltas
    latencies = [delta.seconds / delta.calls for _, delta in timed]
    typical = statistics.fmean(latencies, weights=[delta.seconds for _, delta in timed])
    first = next(place for place, latency in enumerate(latencies) if latency * SLOWDOWN >= typical)
    return timed[first:]


def _onset(spans: Sequence[float], first_seen: int) -> int:
    """Where a statement's load is counted from: when it was first seen, or earlier if that is too recent."""
    first, covered = len(spans), 0.0
    while first > 0 and (first > first_seen or covered < MIN_JUDGED_SECONDS):
        first -= 1
        covered += spans[first]
    return first
