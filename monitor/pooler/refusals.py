"""Whether the server refuses a pool's logins. PgBouncer's console does not show that."""

import re
from collections.abc import Sequence

from monitor.logs.parse import LogEntry
from monitor.pooler.samples import Pool

_REFUSED_LOGIN = re.compile(
    "too many (clients|connections)|slots are reserved|authentication failed|pg_hba.conf|not permitted to log in"
    "|does not exist|not currently accepting|permission denied for database|the database system is"
)
_NAMED = re.compile(r'\b(user|role|database) "([^"]*)"')


def refusals_of(pool: Pool, log: Sequence[LogEntry]) -> list[LogEntry]:
    """Not those that name another user or database."""
    own = {"user": pool.user, "role": pool.user, "database": pool.server_database}

    def is_its_own(entry: LogEntry) -> bool:
        named = [("user", entry.role), ("database", entry.database), *_NAMED.findall(entry.message)]
        return all(name in (None, "[unknown]", own[what]) for what, name in named)

    return [one for one in log if one.severity == "FATAL" and _REFUSED_LOGIN.search(one.message) and is_its_own(one)]
