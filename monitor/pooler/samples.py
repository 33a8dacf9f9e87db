"""What is recorded of a pooler."""

from dataclasses import dataclass
from typing import Literal

from monitor.artifacts import Artifact, ArtifactType
from monitor.history.store import Stream

NOTICEABLE_WAIT_SECONDS = 0.02
"""In a busy pool that is large enough, a client waits for about one short transaction."""


@dataclass(frozen=True)
class Limit:
    """One of PgBouncer's settings that cap connections, and how many count against it."""

    setting: str
    used: int
    most: int

    @property
    def share(self) -> float:
        return self.used / self.most


@dataclass(frozen=True)
class Client:
    application: str
    address: str
    """With its port, or for a Unix socket with its pid."""

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0] or "local"

    def __str__(self) -> str:
        return f"{self.application or 'an unnamed application'} at {self.address}"


@dataclass(frozen=True)
class ServerLink:
    """A backend, and the client that has it at this instant."""

    pid: int
    client: Client | None


@dataclass(frozen=True)
class Pool:
    database: str
    user: str
    """Both as the pooler names them."""
    server_database: str
    mode: str
    size: int
    """Without the reserve. 0 is no limit."""
    clients: int
    waiting: int
    longest_wait: float
    servers: int
    """Those that have logged in."""
    active_servers: int
    state: Literal["open", "paused", "disabled"] = "open"
    cap: Limit | None = None
    """A limit on the database's or the user's server connections that has been reached."""
    mean_wait: float = 0
    """Of a transaction, since the sample before. 0 unless the pool is full, and usually had a client waiting."""
    links: tuple[ServerLink, ...] = ()
    """Only while clients wait, or for a backend that has been in one transaction for a while."""
    is_sized_by_user: bool = False
    """Its user has a pool_size, which overrides the database's."""

    @property
    def name(self) -> str:
        return f"{self.database}/{self.user}"

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.POOL, self.name)

    @property
    def wait(self) -> float:
        return max(self.longest_wait, self.mean_wait)

    @property
    def is_full(self) -> bool:
        return 0 < self.size <= self.servers


@dataclass(frozen=True)
class Traffic:
    """The statistics of one of the pooler's databases, since the sample before. They are not kept by user."""

    database: str
    seconds: float
    transactions: int
    queries: int
    held_seconds: float
    """For which transactions had a server connection."""
    wait_seconds: float


@dataclass(frozen=True)
class PoolerSample:
    address: str
    pools: tuple[Pool, ...] = ()
    """Those that lead to the target."""
    traffic: tuple[Traffic, ...] = ()
    client_limit: Limit | None = None
    """The one that is nearest to refusing a client."""
    wait_timeout: float = 0
    shows_pause: bool = True
    """Before 1.19, the console does not show a PAUSE of every database."""
    outage: str | None = None
    """Why it could not be reached."""
    commonest: tuple[str, int] | None = None
    """The application, or else the host, with most clients, and their number. Only near the limit on clients."""
    log_file: str | None = None
    """Only one on this host that gets the errors."""

    @property
    def artifact(self) -> Artifact:
        return Artifact(ArtifactType.POOLER, self.address)


POOLERS = Stream("poolers", list[PoolerSample])
