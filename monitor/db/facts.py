"""What a server and its host are, and what the watching role may see of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from monitor.config import Manager
from monitor.db.reader import Query, Reader
from monitor.errors import QueryFailed

_UNKNOWN_TIMELINE = "unknown"


@dataclass(frozen=True)
class ServerFacts:
    version: str
    version_number: int
    system_id: str | None
    started_at: float | None
    """Both are None where the server does not give them."""
    is_standby: bool
    timeline: str | None
    """None on a standby. A promotion begins a new one."""
    managed_by: Manager
    database: str
    role: str
    """Quoted, ready for a GRANT."""
    bare_role: str
    can_monitor: bool
    can_read_data: bool
    max_connections: int
    has_checkpointer_view: bool
    databases: list[str]
    closed_databases: list[str]
    address: str | None = None
    """The server's own end of our connection, which behind a service or a proxy is not the DSN's host."""

    @property
    def is_timeline_known(self) -> bool:
        return self.timeline is not None and not self.timeline.startswith(_UNKNOWN_TIMELINE)

    def is_same_server(self, other: "ServerFacts") -> bool:
        """A standby or a restored copy has the same system id, so the start time must match."""
        ids = {self.system_id, other.system_id} - {None}
        return self.started_at is not None and self.started_at == other.started_at and len(ids) <= 1


@dataclass(frozen=True)
class Extension:
    schema: str
    quoted_schema: str


class _Value(NamedTuple):
    value: Any


class _Rights(NamedTuple):
    can_monitor: bool
    can_read_data: bool


class _Database(NamedTuple):
    name: str
    is_in_use: bool
    is_open: bool


_SERVER_QUERY = Query[dict[str, Any]]("server", dict, is_shared=True)
_RIGHTS_QUERY = Query("server_rights", _Rights)
_DATABASES_QUERY = Query("server_databases", _Database, is_shared=True)
_ID_QUERY = Query("server_id", _Value)
_START_QUERY = Query("server_start", _Value)
_TIMELINE_QUERY = Query("server_timeline", _Value)
_MANAGER_QUERY = Query("server_manager", _Value)
_EXTENSION_QUERY = Query("extension", Extension)


def _try_quietly(reader: Reader, query: Query[Any], unseen: str) -> list[Any] | None:
    try:
        with reader.attempt():
            return reader.rows(query)
    except QueryFailed:
        return None


def read_facts(
    reader: Reader,
    try_rows: Callable[[Reader, Query[Any], str], list[Any] | None] = _try_quietly,
    recent: ServerFacts | None = None,
) -> ServerFacts:
    """`try_rows` gives None for a query that fails, and is told what is then unseen.

    The system id and the manager are taken from the `recent` facts, unless the server has started since.
    """

    def value(query: Query[_Value], unseen: str) -> Any:
        rows = try_rows(reader, query, unseen)
        return rows[0].value if rows else None

    (core,) = reader.rows(_SERVER_QUERY)
    (rights,) = try_rows(reader, _RIGHTS_QUERY, "The role's grants") or [_Rights(False, False)]
    started_at, timeline = value(_START_QUERY, "The server's start time"), None
    if not core["is_standby"]:
        # A primary keeps its timeline for as long as it runs, so its start can stand in for that.
        timeline = value(_TIMELINE_QUERY, "The timeline, which shows a failover,")
        timeline = timeline or f"{_UNKNOWN_TIMELINE} since {started_at}"
    databases = try_rows(reader, _DATABASES_QUERY, "The list of databases") or [_Database(core["database"], True, True)]
    same = recent if recent and started_at is not None and recent.started_at == started_at else None
    return ServerFacts(
        system_id=same.system_id if same else value(_ID_QUERY, "The server's system id"),
        started_at=started_at,
        timeline=timeline,
        managed_by=same.managed_by if same else value(_MANAGER_QUERY, "What manages the server's settings") or "other",
        databases=[database.name for database in databases if database.is_in_use],
        closed_databases=[database.name for database in databases if not database.is_open],
        **rights._asdict(),
        **core,
    )


def find_extension(reader: Reader, name: str) -> Extension | None:
    return next(iter(reader.rows(_EXTENSION_QUERY, name=name)), None)
