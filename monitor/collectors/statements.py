"""What each statement did since the last read, from pg_stat_statements where there is one."""

import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass

from psycopg import sql

from monitor.collectors.base import Collector, ExtensionLocation, Target
from monitor.collectors.light_statements import LightStatements
from monitor.collectors.statement_counters import CounterReader, StatementDeltas, cumulative_totals
from monitor.db.facts import find_extension
from monitor.db.reader import Query, Reader, as_array
from monitor.db.transactions import OWN_MARK
from monitor.errors import BlindSpot, CannotSee, QueryFailed
from monitor.signals import Metric, Reading
from monitor.sql.classification import TRANSACTION_CONTROL, command_of
from monitor.sql.redaction import sql_without_passwords
from monitor.workload.regressions import REGRESSIONS
from monitor.workload.statement_totals import StatementTotals
from monitor.workload.statements import STATEMENTS, StatementCounters, StatementSlice

STATEMENTS_KEPT = 200
PROBE_AGAIN_SECONDS = 300
TEXT_CORE_SHARE, TEXT_PAUSE_SECONDS = 0.001, 60
URGENT_TEXT_LOAD = 0.01
"""Reading text makes the server load its whole text file, so only a statement that matters may ask for it at once.
The others wait long enough for that to take this share of a core, or at most this long."""

_SENT_BY_DRIVER = (*TRANSACTION_CONTROL, "DEALLOCATE")
_SWITCHES = {"pg_stat_statements.track": "none", "compute_query_id": "off"}
_NOT_CONVERTIBLE = ("22021", "22P05", "42883")
_UNSEEN = "Statements are only sampled, since pg_stat_statements is"


@dataclass(frozen=True)
class _Text:
    key: str
    text: str


@dataclass(frozen=True)
class _Reset:
    reset_at: float | None


@dataclass(frozen=True)
class Cumulative:
    reset_at: float | None
    totals: StatementTotals
    texts: dict[str, str]


_TEXTS_QUERY = Query("statement_texts", _Text)
_RESET_QUERY = Query("statements_reset", _Reset)


def _is_sent_by_us(text: str) -> bool:
    """If our role ran it. A marked COMMIT would be no use: from PostgreSQL 16 on it shares its id with all others."""
    return OWN_MARK in text or command_of(text) in _SENT_BY_DRIVER


class StatementCollector(Collector):
    name = "statements"
    metrics = (Metric.STATEMENTS,)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._deltas = StatementDeltas(target.config.watches, STATEMENTS_KEPT)
        self._light = LightStatements(target.history, _is_sent_by_us)
        self._probed_at = self._texts_read_at = -math.inf
        self._probed_connection, self._text_pause = 0, 0.0
        self._is_text_refused = False
        self._counters: CounterReader | None = None

    def collect(self, now: float) -> list[Reading] | None:
        reconnected = self._probed_connection != self.target.server.connects
        if reconnected or (self.target.statements_home is None and abs(now - self._probed_at) > PROBE_AGAIN_SECONDS):
            self.probe(now)
        if (home := self.target.statements_home) is None:
            return None
        if switch := next((name for name, off in _SWITCHES.items() if self.target.setting(name, now) == off), None):
            self.blind_spots = [BlindSpot(f"{_UNSEEN} switched off", f"reset {switch}.")]
            self._probed_connection = 0  # The probe clears this blind spot once it is on again.
            return None
        # Only a fast call can show that such a statement has recovered.
        _, regressions = self.target.history.latest(REGRESSIONS) or (0, [])
        try:
            with self.target.server.read(home.database) as reader:
                self._counters = self._counters or CounterReader(reader, home.schema)
                records = self._counters.read(reader)
                epoch = (self.target.known_facts().started_at, self._reset(reader, home))
                if not (step := self._deltas.advance(now, records, epoch, {one.query.name for one in regressions})):
                    return None
                seconds, calls, heaviest, light = step
                self._light.look_up(now, light, self.target.known_facts().bare_role)
                texts = self._texts(reader, home, heaviest, now, seconds)
        except QueryFailed as failure:
            if failure.is_timeout:
                raise
            self.target.statements_home, self.blind_spots = None, [self._blind_spot_for(failure, home)]
            return None
        own = {row for row in heaviest if self._is_own(row, texts.get(row.key, ""))}
        self.target.history.append(STATEMENTS, now, StatementSlice(seconds, tuple(r for r in heaviest if r not in own)))
        self._light.record(now, light, self.target.known_facts().bare_role)
        if not self.target.known_facts().can_monitor:
            return None
        return [Reading(Metric.STATEMENTS, (calls - sum(row.calls for row in own)) / seconds)]

    def _is_own(self, row: StatementCounters, text: str) -> bool:
        is_our_role = row.role == self.target.known_facts().bare_role
        is_unknown = not text and self._is_text_refused
        return OWN_MARK in text or (is_our_role and (is_unknown or _is_sent_by_us(text)))

    def _texts(
        self, reader: Reader, home: ExtensionLocation, rows: list[StatementCounters], now: float, seconds: float
    ) -> dict[str, str]:
        history = self.target.history
        texts = history.texts({row.key for row in rows})
        history.touch_texts(now, texts)
        unknown = [row for row in rows if row.key not in texts]
        self._light.want_texts(row.key for row in unknown)
        is_urgent = any(row.seconds / seconds >= URGENT_TEXT_LOAD for row in unknown)
        pause = PROBE_AGAIN_SECONDS if self._is_text_refused else 0 if is_urgent else self._text_pause
        if abs(now - self._texts_read_at) > pause and ((light := self._light.wanted_texts(now)) or unknown):
            self._texts_read_at, began = now, time.monotonic()
            fetched = self._fetch_texts(reader, home, [*(row.key for row in unknown), *light])
            self._text_pause = min((time.monotonic() - began) / TEXT_CORE_SHARE, TEXT_PAUSE_SECONDS)
            history.keep_texts(now, fetched)
            self._light.note_fetched(light, fetched, now)
            texts |= fetched
        return texts

    def since_reset(self) -> Cumulative | None:
        """For a first look, with no history. It records nothing."""
        if (home := self.target.statements_home) is None:
            return None
        with self.target.server.read(home.database) as reader:
            by_role = cumulative_totals(CounterReader(reader, home.schema).read(reader), self.target.config.watches)
            texts = self._fetch_texts(reader, home, [str(one) for totals in by_role.values() for one in totals.ids])
            reset = self._reset(reader, home)
        own, role = (
            [int(key) for key, text in texts.items() if _is_sent_by_us(text)],
            self.target.known_facts().bare_role,
        )
        parts = [totals.without(own) if name == role else totals for name, totals in by_role.items()]
        return Cumulative(reset.reset_at, StatementTotals.merged(parts), texts)

    def _reset(self, reader: Reader, home: ExtensionLocation) -> _Reset:
        """Without its time, a reset still shows as counters that have gone down."""
        with suppress(QueryFailed), self.unless_rejected("reset"), reader.attempt():
            return reader.rows(_RESET_QUERY, schema=home.schema)[0]
        return _Reset(None)

    def _fetch_texts(self, reader: Reader, home: ExtensionLocation, keys: list[str]) -> dict[str, str]:
        """The server converts every text to the encoding of the database that asks, and one failure fails all."""
        try:
            with reader.attempt():
                found = reader.rows(_TEXTS_QUERY, schema=home.schema, keys=as_array(map(int, keys)))
        except QueryFailed as failure:
            if failure.sqlstate not in _NOT_CONVERTIBLE:
                raise
            unseen = f"Statements' texts are only sampled, since one cannot be shown in the encoding of {home.database}"
            fix = "create pg_stat_statements in a SQL_ASCII database, which takes any text, and name that in the DSN."
            self._is_text_refused, self.blind_spots = True, [BlindSpot(unseen, fix)]
            return {}
        self._is_text_refused, self.blind_spots = False, []
        return {row.key: sql_without_passwords(row.text) for row in found}

    def probe(self, now: float) -> None:
        facts = self.target.known_facts()
        with self.target.server.read() as reader:
            extension = find_extension(reader, "pg_stat_statements")
        self.target.statements_home = (
            ExtensionLocation(facts.database, extension.schema) if extension else self._find_elsewhere(facts.database)
        )
        self._probed_at, self._probed_connection, self._counters = now, self.target.server.connects, None
        unseen = f"{_UNSEEN} not installed"
        self.blind_spots = [] if self.target.statements_home else [BlindSpot(unseen, self._how_to_install())]

    def _how_to_install(self) -> str:
        target, facts = self.target, self.target.known_facts()
        create = f"run CREATE EXTENSION pg_stat_statements; in database {facts.database}."
        libraries = re.findall(r'[^\s,"]+', target.setting("shared_preload_libraries", math.inf))
        if any(library.endswith("pg_stat_statements") for library in libraries):
            return create
        # Without the right to read the list, setting it anew could drop a library.
        if target.managed_by != "none" or not facts.can_monitor:
            return f"add pg_stat_statements to shared_preload_libraries and restart if it is not there, then {create}"
        listed = ", ".join(sql.quote(library) for library in (*libraries, "pg_stat_statements"))
        return f"run ALTER SYSTEM SET shared_preload_libraries = {listed}; restart the server, then {create}"

    def _find_elsewhere(self, tried: str) -> ExtensionLocation | None:
        for database in (name for name in self.target.databases() if name != tried):
            with suppress(CannotSee), self.target.server.read(database) as reader:
                if extension := find_extension(reader, "pg_stat_statements"):
                    return ExtensionLocation(database, extension.schema)
        return None

    def _blind_spot_for(self, failure: QueryFailed, home: ExtensionLocation) -> BlindSpot:
        if failure.sqlstate == "55000":
            return BlindSpot(f"{_UNSEEN} not loaded", "add it to shared_preload_libraries and restart.")
        if failure.is_denied:
            return BlindSpot(
                f"{_UNSEEN} denied", f"grant {self.target.known_facts().role} USAGE on schema {home.schema}."
            )
        return BlindSpot(
            f"{_UNSEEN} failing ({failure})", f"run ALTER EXTENSION pg_stat_statements UPDATE; in {home.database}."
        )
