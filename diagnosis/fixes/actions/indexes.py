"""Actions on indexes."""

from typing import Literal

from pydantic import BaseModel

from diagnosis.fixes.actions.base import ActionData, Reach
from monitor.sql.index_definitions import built_concurrently, built_on_partitions


class NewIndex(BaseModel, frozen=True):
    table: str
    table_oid: int
    name: str
    qualified_name: str


class BuildIndex(ActionData, frozen=True):
    """Stands only while the tables are the same ones, with the same column types, and have no such index."""

    type: Literal["build_index"] = "build_index"
    database: str
    method: str
    keys: tuple[str, ...]
    """As CREATE INDEX takes them."""
    column_types: dict[str, str]
    search_path: str | None = None
    """Where an expression's functions are found. None when every key is a column."""
    parts: tuple[NewIndex, ...]
    parent: NewIndex | None = None
    """A partitioned table's own index. It cannot be built concurrently, so it is made empty, and the parts attached."""

    def create(self, index: NewIndex) -> str:
        concurrently, only = ("", "ONLY ") if index == self.parent else (" CONCURRENTLY", "")
        using = "" if self.method == "btree" else f" USING {self.method}"
        return f"CREATE INDEX{concurrently} {index.name} ON {only}{index.table}{using} ({', '.join(self.keys)})"

    def adoption(self) -> list[str]:
        """Each takes a brief lock, and builds nothing."""
        if (parent := self.parent) is None:
            return []
        attach = [f"ALTER INDEX {parent.qualified_name} ATTACH PARTITION {part.qualified_name}" for part in self.parts]
        return [self.create(parent), *attach]

    def analyses(self) -> list[str]:
        return [f"ANALYZE {index.table}" for index in self.parts if self.search_path]

    def statements(self) -> list[str]:
        return [*map(self.create, self.parts), *self.adoption(), *self.analyses()]

    def undo(self) -> list[str]:
        if self.parent:
            return [f"DROP INDEX {self.parent.qualified_name}"]
        return [f"DROP INDEX CONCURRENTLY {index.qualified_name}" for index in self.parts]

    @property
    def indexes(self) -> list[NewIndex]:
        return [index for index in (*self.parts, self.parent) if index]

    @property
    def reach(self) -> Reach:
        return Reach(tuple(index.table for index in self.indexes))

    @property
    def stance(self) -> dict[str, str]:
        return {f"the indexes of {index.table}": "more" for index in self.indexes}


class RebuildIndex(ActionData, frozen=True):
    """Stands only while the index is invalid, and defined as it was."""

    type: Literal["rebuild_index"] = "rebuild_index"
    database: str
    table: str
    table_oid: int
    index: str
    definition: str
    invalid_beside: tuple[str, ...]
    """The table's other invalid indexes, so that they are never taken for the remains of this rebuild."""

    def statements(self) -> list[str]:
        return [f"REINDEX INDEX CONCURRENTLY {self.index}"]

    @property
    def reach(self) -> Reach:
        return Reach((self.table,))


class KeptIndex(BaseModel, frozen=True):
    name: str
    definition: str
    partitions: dict[str, str] | None = None
    """Of a partitioned index: the definition of each leaf's, by name."""

    def drop(self) -> str:
        return f"DROP INDEX {'CONCURRENTLY ' if self.partitions is None else ''}{self.name}"

    def builds(self) -> dict[str, str]:
        """By name. A partitioned index comes last, when it only has to adopt its partitions' own."""
        stored = {self.name: self.definition} if self.partitions is None else self.partitions
        builds = {name: built_concurrently(text) for name, text in stored.items()}
        if self.partitions is not None:
            builds[self.name] = built_on_partitions(self.definition)
        return builds


class DropIndexes(ActionData, frozen=True):
    """Stands only while each is defined as it was, and enforces nothing."""

    type: Literal["drop_indexes"] = "drop_indexes"
    database: str
    table: str
    table_oid: int
    indexes: tuple[KeptIndex, ...]
    are_needless: bool
    """Each must then also still be unused on every server, or be a copy of one that stays."""

    def statements(self) -> list[str]:
        # A partitioned index cannot be dropped concurrently, and must not queue the table's users behind it.
        is_blocking = any(index.partitions is not None for index in self.indexes)
        return [*(["SET lock_timeout = '1s'"] if is_blocking else []), *(index.drop() for index in self.indexes)]

    def undo(self) -> list[str]:
        return [statement for index in self.indexes for statement in index.builds().values()]

    @property
    def reach(self) -> Reach:
        return Reach((self.table,))

    @property
    def stance(self) -> dict[str, str]:
        return {f"the indexes of {self.table}": "fewer"}
