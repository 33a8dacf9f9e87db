"""The errors that PgBouncer gives its clients. They never reach the server, and only its own log counts them."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from monitor.artifacts import Artifact, ArtifactType
from monitor.history.store import Stream


class Reason(StrEnum):
    """Only these words are kept, since a message can quote whatever a client has sent."""

    TOO_MANY_CLIENTS = "too many clients"
    QUERY_WAIT_TIMEOUT = "query_wait_timeout"
    CLIENT_IDLE_TIMEOUT = "client_idle_timeout"
    IDLE_TRANSACTION_TIMEOUT = "idle_transaction_timeout"
    QUERY_TIMEOUT = "query_timeout"
    TRANSACTION_TIMEOUT = "transaction_timeout"
    NO_SERVER = "no connection to the server"
    DISABLED = "the database is disabled"
    LOGIN_FAILED = "a failed login"
    NO_SUCH_DATABASE = "no such database"
    STARTUP_PARAMETER = "an unsupported startup parameter"
    STATEMENT_MODE = "a transaction in statement mode"
    NO_FILES = "too many open files"
    OTHER = "another error"


# How each message begins. Versions word some of them differently.
_MESSAGES = {
    Reason.TOO_MANY_CLIENTS: "no more connections allowed|client connections exceeded",
    Reason.QUERY_WAIT_TIMEOUT: "query_wait_timeout",
    Reason.CLIENT_IDLE_TIMEOUT: "client_idle_timeout",
    Reason.IDLE_TRANSACTION_TIMEOUT: "idle transaction timeout",
    Reason.QUERY_TIMEOUT: "query[ _]timeout",
    Reason.TRANSACTION_TIMEOUT: "transaction timeout",
    # The server's own refusal is passed on, and only that names the user.
    Reason.NO_SERVER: r"server (login|conn|shutting)|pgbouncer cannot connect|client_login_timeout \(server"
    r"|\S+ authentication failed for user",
    Reason.DISABLED: 'database (".*" is disabled|does not allow)',
    Reason.LOGIN_FAILED: r"\S+ authentication failed|no such user|(unix socket )?login rejected|SSL required",
    Reason.NO_SUCH_DATABASE: "no such database",
    Reason.STARTUP_PARAMETER: "unsupported (options )?startup parameter",
    Reason.STATEMENT_MODE: "transaction blocks not allowed",
}
_LINE = re.compile(
    r"^\S+ \S+ \S+ \[\d+\] "
    r"(?:WARNING C-\w+: (?P<pool>.{1,200}?)@(?P<host>[^@\s]+):\d+ pooler error: (?P<message>.{1,100})"
    r"|ERROR [\w() ]{1,40}: Too many open files)",
    re.MULTILINE,
)
NO_DATABASE = "(nodb)"


@dataclass(frozen=True)
class PoolerErrors:
    """Those of one reason and pool, since the read before."""

    address: str
    reason: Reason
    pool: str | None
    """None for clients that had not got as far as one."""
    host: str | None
    """The client's that had most of them."""
    count: int
    seconds: float

    @property
    def pooler(self) -> Artifact:
        return Artifact(ArtifactType.POOLER, self.address)


POOLER_ERRORS = Stream("pooler_errors", list[PoolerErrors])


def count_errors(text: str) -> Counter[tuple[Reason, str | None, str | None]]:
    """By reason, pool and client's host."""
    return Counter(
        (_reason_of(line["message"]), line["pool"], line["host"].partition("(")[0])
        if line["message"]
        else (Reason.NO_FILES, None, None)
        for line in _LINE.finditer(text)
    )


@lru_cache(maxsize=100)
def _reason_of(message: str) -> Reason:
    return next((reason for reason, start in _MESSAGES.items() if re.match(start, message)), Reason.OTHER)
