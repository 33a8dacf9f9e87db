"""Which log entries a subscription's workers wrote. The default prefix gives only a pid."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from monitor.logs.parse import LogEntry

_STARTED = re.compile(r'logical replication .*worker for subscription "(.*?)"(?:, table "(.*)")? has started')
_ORIGIN = re.compile(r'replication origin "pg_(\d+)')
_EXITED = re.compile(r'background worker "logical replication [a-z ]*worker" \(PID (\d+)\) exited')
_OF_A_WORKER = re.compile("logical replication (target|worker due)|the publisher|WAL stream|initial contents copy")
_SHUTDOWN = re.compile("terminating .* due to administrator command")
_MAY_PASS = re.compile("deadlock|timeout|connect|WAL stream|streaming protocol|is active for PID|could not serialize")
_NO_SLOT = re.compile("out of (logical replication|background) worker slots")
_TARGET = re.compile(r'(?:target relation|detected on relation|copy for table|table info for table) "(.*?)"')


@dataclass(frozen=True)
class WorkerFailure:
    entry: LogEntry
    copied_table: str | None
    """The name, without its schema, of the table that the worker was to copy. None for an apply worker."""

    @property
    def will_repeat(self) -> bool:
        """The next worker begins with the same change or copy, so it fails alike unless something is changed."""
        message = self.entry.message
        return self.entry.severity == "ERROR" and not self.entry.is_translated and not _MAY_PASS.search(message)

    @property
    def named_table(self) -> str | None:
        """With its schema, and not quoted."""
        return found[1] if (found := _TARGET.search(f"{self.entry.message}\n{self.entry.context}")) else None


def failures_of(
    entries: Sequence[LogEntry], name: str, oid: int, known_pids: Collection[int], *, is_only: bool
) -> Iterator[WorkerFailure]:
    """`is_only` says that the server has no other subscription, so that any worker's error is this one's."""
    tables: dict[int | None, str | None] = dict.fromkeys(known_pids)
    exited = {int(found[1]) for entry in entries if (found := _EXITED.match(entry.message))}
    for entry in entries:
        if (started := _STARTED.match(entry.message)) and started[1] == name:
            tables[entry.pid] = started[2]
        elif started:
            tables.pop(entry.pid, None)
        elif entry.is_error and not entry.statement and not _SHUTDOWN.match(entry.message):
            if origin := _ORIGIN.search(entry.context):
                is_its = int(origin[1]) == oid
            else:
                is_a_workers = entry.pid in exited or bool(_OF_A_WORKER.search(entry.message))
                is_its = (entry.pid is not None and entry.pid in tables) or (is_only and is_a_workers)
            if is_its:
                yield WorkerFailure(entry, tables.get(entry.pid))


def disabled_at(entries: Sequence[LogEntry], name: str) -> float | None:
    """When disable_on_error last stopped it."""
    said = f'subscription "{name}" has been disabled'
    return max((entry.at for entry in entries if entry.severity == "LOG" and said in entry.message), default=None)


def lack_of_slots(entries: Sequence[LogEntry]) -> LogEntry | None:
    return next((entry for entry in reversed(entries) if _NO_SLOT.match(entry.message)), None)
