"""What the checks of one check-up share: the server, what was read of it, the time left, and what could not be seen."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from diagnosis.checkup.findings import some_of
from diagnosis.checkup.tables import Tables, WholeTable
from diagnosis.tools.resources.settings import ServerSetting
from monitor import units
from monitor.collectors.base import Target
from monitor.collectors.horizon import HOLDERS_QUERY, Holder
from monitor.collectors.settings import SCOPED_QUERY, ScopedSetting
from monitor.db.catalog import Table, read_table, split_name
from monitor.db.connection import APPLICATION_NAME
from monitor.db.facts import ServerFacts
from monitor.db.optional_views import OptionalViews
from monitor.db.reader import Query, Reader
from monitor.errors import BlindSpot, CannotSee, QueryFailed

Candidate = TypeVar("Candidate")
Result = TypeVar("Result")

MAX_EXAMINED = 100
"""For each check in each database. Nobody fixes more in a week, and each costs the server a few queries."""


class OutOfTime(CannotSee):
    pass


@dataclass(frozen=True)
class Setting(ServerSetting):
    awaits_restart: bool

    @property
    def is_the_servers(self) -> bool:
        """Otherwise it is that of our own role or database, which hides the server's."""
        return self.source not in ("client", "user", "database", "database user", "global")


class Database(NamedTuple):
    name: str
    quoted_name: str
    allows_connections: bool
    transaction_age: int
    multixact_age: int
    checksum_failures: int
    checksum_failed_at: float | None
    counted_seconds: float


class LoginRole(NamedTuple):
    name: str
    bare_name: str
    is_bootstrap: bool
    is_superuser: bool
    connection_limit: int
    expires_at: float | None
    sessions: int
    host_rights: list[str]
    risky_groups: list[str]
    """Its own memberships that lead to those rights, or to a superuser."""


_SETTINGS_QUERY = Query("checkup_settings", Setting, reads_settings=True)
_DATABASES_QUERY = Query("checkup_databases", Database, is_shared=True)
_ROLES_QUERY = Query("checkup_roles", LoginRole, is_shared=True)


@dataclass
class Survey:
    target: Target
    deadline: float
    """By the monotonic clock."""
    stop: threading.Event
    only_table: str | None = None
    """In a recheck, the table of the finding."""
    now: float = field(default_factory=time.time)
    kinds: tuple[str, ...] = ()
    database: str | None = None
    """Both of the check that is running."""
    unread: set[tuple[str, str | None]] = field(default_factory=set)
    """Each kind, with its database, of which a finding may have been missed."""
    unexamined: Counter[str] = field(default_factory=Counter)
    """By kind, the candidates beyond MAX_EXAMINED."""
    _unseen: dict[BlindSpot, list[str]] = field(default_factory=lambda: defaultdict(list))
    _remembered: dict[tuple[Any, str | None], Any] = field(default_factory=dict)

    @property
    def facts(self) -> ServerFacts:
        return self.target.known_facts()

    def read(self, database: str | None = None) -> AbstractContextManager[Reader]:
        """On a connection of its own: no collector waits for it, and its caches of a large catalog go with it."""
        self.require_time()
        return self.target.server.read(database, passing=True)

    def require_time(self) -> None:
        if self.stop.is_set() or time.monotonic() > self.deadline:
            raise OutOfTime("The time was up.")

    def once(self, read: Callable[["Survey"], Result]) -> Result:
        """For what the checks of every database need. A failure is remembered too."""
        return self._once((read, None), lambda: read(self))

    def _once(self, key: tuple[Any, str | None], read: Callable[[], Result]) -> Result:
        if key not in self._remembered:
            try:
                self._remembered[key] = read()
            except QueryFailed as failure:
                self._remembered[key] = failure
        if isinstance(found := self._remembered[key], QueryFailed):
            raise found
        result: Result = found
        return result

    def rows(self, query: Query[Result], database: str | None = None, **parameters: object) -> list[Result]:
        """Read once for all checks. Not inside a `read`."""

        def read() -> list[Result]:
            with self.read(database) as reader:
                return reader.rows(query, schema=None, **parameters)

        return self._once((query.name, database), read)

    @cached_property
    def settings(self) -> dict[str, Setting]:
        return {setting.name: setting for setting in self.rows(_SETTINGS_QUERY)}

    @cached_property
    def values(self) -> dict[str, str]:
        """Of the settings, each in its own unit."""
        return {name: setting.value or "" for name, setting in self.settings.items()}

    @property
    def scoped_settings(self) -> list[ScopedSetting]:
        return [one for one in self.rows(SCOPED_QUERY) if self.target.config.watches(one.database)]

    @cached_property
    def databases(self) -> dict[str, Database]:
        """All of the server's, the busiest first. They are read even when the time is up, to say which were missed."""
        with self.target.server.read() as reader:
            return {
                database.name: database for database in OptionalViews(self._try_rows).rows(reader, _DATABASES_QUERY)
            }

    def _try_rows(self, reader: Reader, query: Query[Result], view: str) -> list[Result] | None:
        try:
            with reader.attempt():
                return reader.rows(query)
        except QueryFailed as failure:
            unseen = f"Checksum failures and the counters' age may be missed ({str(failure).rstrip('.')})"
            self.note(unseen, f"let the role read {view}, if the server allows it.")
            self.unread.add(("corruption", None))
            return None

    @property
    def roles(self) -> list[LoginRole]:
        return self.rows(_ROLES_QUERY, own=APPLICATION_NAME)

    @property
    def holders(self) -> list[Holder]:
        return self.rows(HOLDERS_QUERY, own=APPLICATION_NAME)

    def tables(self, database: str) -> Tables:
        """Not inside a `read`."""

        def read() -> Tables:
            with self.read(database) as reader:
                return Tables(reader, database)

        return self._once((Tables, database), read)

    def leave(self, database: str) -> None:
        self._remembered = {key: found for key, found in self._remembered.items() if key[1] != database}

    def counted(self, database: str) -> str:
        """The time that its counters cover, as a phrase."""
        return f"in the {units.duration(self.databases[database].counted_seconds)} that the counters cover"

    def worst(
        self, kind: str, candidates: Iterable[tuple[WholeTable, Candidate]]
    ) -> Iterator[tuple[WholeTable, Candidate]]:
        """Takes them worst first, and gives as many as are worth examining."""
        wanted = [one for one in candidates if self.only_table in (None, one[0].name)]
        if beyond := len(wanted[MAX_EXAMINED:]):
            self.unexamined[kind] += beyond
            self.unread.add((kind, self.database))
        for one in wanted[:MAX_EXAMINED]:
            self.require_time()
            yield one

    def definition_of(self, reader: Reader, whole: WholeTable, name: str | None = None) -> Table | None:
        """Of the table, or of its partition with that name. None if it is gone, or is locked, which is a blind spot."""
        if not whole.is_locked:
            try:
                with reader.attempt():
                    return read_table(reader, *split_name(reader, name or whole.name))
            except QueryFailed as failure:
                if not failure.is_timeout:
                    raise
        self.miss_locked(whole)
        return None

    def miss_locked(self, whole: WholeTable) -> None:
        self.miss(f"{whole.name} is locked, and was not checked in full", "run the check-up again later.")

    def note(self, unseen: str, fix: str) -> None:
        """A blind spot. Those that several databases have are told once."""
        self._unseen[BlindSpot(unseen, fix)] += [self.database] if self.database else []

    def miss(self, unseen: str, fix: str) -> None:
        """A blind spot in which an earlier finding of the running check may still be."""
        self.note(unseen, fix)
        self.unread |= {(kind, self.database) for kind in self.kinds}

    def blind_spots(self) -> list[str]:
        spots = []
        for spot, named in self._unseen.items():
            names = list(dict.fromkeys(named))
            place = f" (database{'s' if names[1:] else ''} {some_of(names)})" if names else ""
            spots.append(str(BlindSpot(spot.unseen + place, spot.fix)))
        return spots
