"""What has changed since a past window ended. The current catalog may not be valid for that window."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from monitor.collectors.base import Target
from monitor.collectors.definitions import DefinitionChange, definition_changes
from monitor.collectors.relations import RELATIONS
from monitor.collectors.settings import TUNED_SETTINGS
from monitor.db.catalog import Table

WRITTEN_SHARE = 0.1
"""Autovacuum's default threshold for a new ANALYZE."""


@dataclass(frozen=True)
class LaterChanges:
    target: Target
    since: float
    now: float

    @cached_property
    def definitions(self) -> list[DefinitionChange]:
        databases = self.target.facts.databases if self.target.facts else ()
        return [
            one for name in databases for one in definition_changes(self.target.history, name, self.since, self.now)
        ]

    @cached_property
    def settings(self) -> list[str]:
        return [change.name for change in self.target.history.changes(TUNED_SETTINGS, self.since, self.now)]

    @cached_property
    def _written(self) -> Counter[tuple[str | None, int]]:
        rows: Counter[tuple[str | None, int]] = Counter()
        for at, one in self.target.history.read(RELATIONS, self.since, self.now):
            if at - one.seconds >= self.since:
                rows.update({(one.database, t.oid): t.inserted + t.updated + t.deleted for t in one.tables})
        return rows

    def include_rows_or_statistics_of(self, table: Table, database: str | None) -> bool:
        ages = [part.analyzed_seconds_ago for part in table.parts if part.analyzed_seconds_ago is not None]
        written = sum(self._written[database, part.oid] for part in table.parts)
        return any(age < self.now - self.since for age in ages) or written > WRITTEN_SHARE * table.rows
