"""The definitions of indexes, views, functions and the like, stored when they change."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.base import PerDatabaseCollector, Target
from monitor.collectors.catalog_parts import PART_OF_OID, FoundNames, RecordedParts, read_stamps
from monitor.collectors.exact_definitions import ExactDefinitions
from monitor.db.reader import Query, Reader, as_array
from monitor.history.store import History
from monitor.signals import Reading


class _Definition(NamedTuple):
    part: int
    id: str
    digest: str
    """With its relation, after a blank."""


@dataclass(frozen=True)
class DefinitionChange:
    artifact: Artifact
    relation: str
    """The table or view that it belongs to, if any."""
    verb: str
    at: float
    """When it was first seen, which can be a minute after it was made."""


_QUERY = Query("definitions", _Definition, fragments=(PART_OF_OID,))
_GARBLED = "\N{REPLACEMENT CHARACTER}"


def _kind(database: str) -> str:
    return f"definition@{database}"


def recorded_databases(history: History) -> list[str]:
    return [kind.removeprefix(_kind("")) for kind in history.kinds(_kind(""))]


def definition_changes(history: History, database: str, since: float, until: float) -> list[DefinitionChange]:
    changes = []
    for change in history.changes(_kind(database), since, until):
        type, _, name = change.name.partition(":")
        verb = "created" if change.old is None else "dropped" if change.new is None else "changed"
        relation = (change.new or change.old or "").partition(" ")[2]
        changes.append(DefinitionChange(Artifact(ArtifactType(type), name, database), relation, verb, change.at))
    return changes


def relation_digests(history: History, database: str, at: float) -> dict[str, str]:
    """Of each view, and then of each table."""
    return {
        name.partition(":")[2]: digest
        for type in ("view:", "table:")
        for name, digest in history.versions(_kind(database), at, beginning=type).items()
    }


def _one_for_each_name(definitions: Iterable[_Definition], found: FoundNames) -> Iterator[tuple[str, str]]:
    """Names that cannot be decoded may come out the same, and would seem to change into each other."""
    garbled: dict[str, str] = {}
    for part, name, digest in definitions:
        found.add(part, name)
        if _GARBLED in name:
            garbled[name] = max(digest, garbled.get(name, ""))
        else:
            yield name, digest
    yield from garbled.items()


class DefinitionCollector(PerDatabaseCollector):
    name = "definitions"
    cadence = "catalog"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._recorded: dict[str, tuple[RecordedParts, ExactDefinitions]] = {}
        self._generation = target.history.generation

    def read_due(self, database: str, now: float) -> list[Reading]:
        return self.read(database, now, with_backlog=True)

    def read(self, database: str, now: float, *, with_backlog: bool = False) -> list[Reading]:
        history, kind = self.target.history, _kind(database)
        if self._generation != history.generation:
            self._recorded, self._generation = {}, history.generation
        if database not in self._recorded:
            self._recorded[database] = RecordedParts(), ExactDefinitions(history, database)
        digests, exact = self._recorded[database]

        def has_table(name: str) -> bool:
            return any(history.version(kind, f"{type}:{name}", now) for type in ("table", "view"))

        with self.target.server.read(database) as reader:
            stamps = read_stamps(reader)
            if parts := digests.changed(stamps):
                self._record_digests(reader, kind, digests, stamps, parts, now)
            with self.unless_rejected(database):
                exact.record(reader, stamps, now, has_table, with_backlog=with_backlog)
        return []

    def _record_digests(
        self, reader: Reader, kind: str, recorded: RecordedParts, stamps: dict[int, str], parts: set[int], now: float
    ) -> None:
        history, found = self.target.history, FoundNames()
        if recorded.stamps is not None:
            values = dict(_one_for_each_name(reader.each(_QUERY, parts=as_array(parts)), found))
            gone = [name for name in recorded.names_in(parts) if name not in found]
            # Such a name's twin may be in any part.
            if not any(_GARBLED in name for name in (*values, *gone)):
                history.update_versions(kind, now, (values | dict.fromkeys(gone)).items())
                recorded.keep(stamps, parts, found)
                return
        parts, found = parts | stamps.keys(), FoundNames()
        history.keep_versions(kind, now, _one_for_each_name(reader.each(_QUERY, parts=as_array(parts)), found))
        recorded.keep(stamps, parts, found)
