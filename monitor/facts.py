"""What a server and its host are, and what the watching role may see of them."""

from dataclasses import dataclass

from monitor.config import Manager
from monitor.connection import Query, Reader


@dataclass(frozen=True)
class ServerFacts:
    version: str
    version_number: int
    system_id: str
    started_at: float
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


@dataclass(frozen=True)
class Extension:
    schema: str
    quoted_schema: str


SERVER_QUERY = Query("server", ServerFacts, is_shared=True)
_EXTENSION_QUERY = Query("extension", Extension)


def find_extension(reader: Reader, name: str) -> Extension | None:
    return next(iter(reader.rows(_EXTENSION_QUERY, name=name)), None)
