"""A pipeline: its sources, the views made from them, and the part that each column plays."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

import networkx as nx

Storage = Literal["view", "materialized", "loaded"]
Style = Literal["plain", "cte", "subquery", "union"]


class Role(Enum):
    KEY = auto()
    REFERENCE = auto()
    TIME = auto()
    MEASURE = auto()
    COUNT = auto()
    LABEL = auto()
    OTHER = auto()


@dataclass(frozen=True)
class Column:
    name: str
    """Like every name here, as quote_ident spells it."""
    type: str
    value: str
    """SQL over the row's number `n`."""
    role: Role = Role.OTHER
    parent: str | None = None
    labels: tuple[str, ...] = ()
    has_intact_copy: bool = False
    """Another column or table holds its values too."""


@dataclass(frozen=True)
class Source:
    name: str
    rows: int
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    is_fact: bool = False
    """Its rows arrive over time, in the order of its key."""

    def having(self, role: Role) -> list[Column]:
        return [column for column in self.columns if column.role is role]

    @property
    def constraint(self) -> str:
        table = self.name.rpartition(".")[2]
        return f'{table[:-1]}_pk"' if table.endswith('"') else f"{table}_pk"

    def create(self) -> str:
        columns = ", ".join(f"{column.name} {column.type}" for column in self.columns)
        return f"CREATE TABLE {self.name} ({columns}, CONSTRAINT {self.constraint} PRIMARY KEY ({', '.join(self.key)}))"

    def fill(self, first: int, last: int) -> str:
        values = ", ".join(column.value for column in self.columns)
        return f"INSERT INTO {self.name} SELECT {values} FROM generate_series({first}, {last}) AS n"


@dataclass(frozen=True)
class Output:
    name: str
    sql: str
    """Over `s`, the view's base, and the aliases of its joins."""
    role: Role = Role.OTHER
    aggregate: str | None = None

    @property
    def selected(self) -> str:
        return f"{self.aggregate}({self.sql})" if self.aggregate else self.sql


@dataclass(frozen=True)
class Join:
    relation: str
    alias: str
    keys: tuple[tuple[str, str], ...]
    """Pairs of a column of the base and one of the joined relation."""
    is_outer: bool = False

    @property
    def sql(self) -> str:
        on = " AND ".join(f"{self.alias}.{theirs} = s.{own}" for own, theirs in self.keys)
        return f"{'LEFT ' if self.is_outer else ''}JOIN {self.relation} AS {self.alias} ON {on}"


@dataclass(frozen=True)
class View:
    name: str
    base: str
    outputs: tuple[Output, ...]
    joins: tuple[Join, ...] = ()
    filters: tuple[str, ...] = ()
    storage: Storage = "view"
    """A loaded table takes the rows that are newer than its newest."""
    style: Style = "plain"
    cast: tuple[tuple[str, str], ...] = ()
    """Outputs that must keep their type through a change."""

    @property
    def inputs(self) -> list[str]:
        return [self.base, *(join.relation for join in self.joins)]

    @property
    def is_grouped(self) -> bool:
        return any(output.aggregate for output in self.outputs)

    def having(self, role: Role) -> list[Output]:
        return [output for output in self.outputs if output.role is role]

    def query(self, *more_filters: str) -> str:
        casts = dict(self.cast)
        selected = ", ".join(
            f"({one.selected})::{casts[one.name]} AS {one.name}"
            if one.name in casts
            else f"{one.selected} AS {one.name}"
            for one in self.outputs
        )
        grouping = ", ".join(str(place) for place, one in enumerate(self.outputs, 1) if not one.aggregate)

        def select(base: str, *filters: str) -> str:
            conditions = " AND ".join((*self.filters, *more_filters, *filters))
            clauses = [f"SELECT {selected} FROM {base} AS s", *(join.sql for join in self.joins)]
            return " ".join(
                [
                    *clauses,
                    *([f"WHERE {conditions}"] if conditions else []),
                    *([f"GROUP BY {grouping}"] if self.is_grouped else []),
                ]
            )

        if self.style == "union":
            key = self.having(Role.KEY)[0].sql
            return f"{select(self.base, f'{key} % 2 = 0')} UNION ALL {select(self.base, f'{key} % 2 = 1')}"
        if self.style == "cte":
            return f"WITH taken AS (SELECT * FROM {self.base}), shaped AS ({select('taken')}) SELECT * FROM shaped"
        return select(f"(SELECT * FROM {self.base})" if self.style == "subquery" else self.base)

    def create(self) -> list[str]:
        if self.storage == "loaded":
            return [f"CREATE TABLE {self.name} AS {self.query()} WITH NO DATA", self.load()]
        how = "MATERIALIZED" if self.storage == "materialized" else "OR REPLACE"
        return [f"CREATE {how} VIEW {self.name} AS {self.query()}"]

    def load(self, watermark: str | None = None) -> str:
        time = self.having(Role.TIME)[0]
        newest = watermark or f"(SELECT coalesce(max({time.name}), '-infinity') FROM {self.name})"
        return f"INSERT INTO {self.name} {self.query(f'{time.sql} > {newest}')}"

    def rebuild(self) -> list[str]:
        if self.storage == "loaded":
            return [f"DELETE FROM {self.name}", self.load()]
        return [f"REFRESH MATERIALIZED VIEW {self.name}"] if self.storage == "materialized" else []


@dataclass(frozen=True)
class Environment:
    sources: tuple[Source, ...]
    views: tuple[View, ...]
    """Each after those that it reads."""
    reports: tuple[str, ...]
    """The views that people read, and that checks are put on."""
    graph: "nx.DiGraph[str]" = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "graph", nx.DiGraph((view.name, name) for view in self.views for name in view.inputs))

    @property
    def schemas(self) -> list[str]:
        names = (*(one.name for one in self.sources), *(one.name for one in self.views))
        return sorted({name.rpartition(".")[0] for name in names})

    @property
    def definitions(self) -> list[str]:
        """Of the views, with the first load of those that are stored."""
        return [statement for view in self.views for statement in view.create()]

    def shape(self, name: str | None = None) -> str:
        """What reads what under the last report, with no name, column or order in it."""
        return f"({''.join(sorted(map(self.shape, self.graph.successors(name or self.reports[-1]))))})"

    def view(self, name: str) -> View | None:
        return next((view for view in self.views if view.name == name), None)

    def source(self, name: str) -> Source | None:
        return next((source for source in self.sources if source.name == name), None)

    def feeds_a_report(self, name: str) -> bool:
        return name in self.graph and any(nx.has_path(self.graph, report, name) for report in self.reports)

    def path(self, report: str, victim: str) -> list[str]:
        return list(nx.shortest_path(self.graph, report, victim))

    def columns_of(self, name: str, *roles: Role) -> list[str]:
        view, source = self.view(name), self.source(name)
        parts = view.outputs if view else source.columns if source else ()
        return [part.name for part in parts if part.role in roles]

    def fact_under(self, name: str) -> Source:
        while view := self.view(name):
            name = view.base
        source = self.source(name)
        assert source is not None
        return source
