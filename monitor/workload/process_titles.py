"""Who is connected, from the backends' process titles, for a server that is too full to be asked."""

import re
from collections import Counter
from contextlib import suppress

import psutil

from monitor.workload.sessions import ConnectionGroup

_TITLE = re.compile(r"postgres: (?:[^:]*: )?(\S+) (\S+) (?:\[local\]|(\S+?)\(\d+\)) ?(idle in transaction|idle)?")


def connections_by_title(postmaster: psutil.Process) -> list[ConnectionGroup]:
    """A backend's title has its role, database and address, but not its application's name."""
    groups: Counter[tuple[str, str, str, str]] = Counter()
    for backend in postmaster.children():
        with suppress(psutil.Error):
            if title := _TITLE.match(" ".join(backend.cmdline())):
                groups[title[1], title[2], title[3] or "local", title[4] or "active"] += 1
    return [ConnectionGroup(f"{group[0]}@{group[2]}", *group, count) for group, count in groups.most_common()]
