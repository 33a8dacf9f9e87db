"""Draws a pipeline's way of spelling names, and its sources: a fact, its lookups, and maybe a second fact."""

import random
from dataclasses import dataclass, replace

from daemon.replay.pipelines.domains import Domain
from daemon.replay.pipelines.environment import Column, Join, Output, Role, Source, View
from daemon.replay.pipelines.value_sql import arrival, label, money, one_up_to

_MORE_PARENTS = ("sales agent", "cost centre")
_MORE_MEASURES = ("rebate", "rounding")
_FACTS_PER_ADJUSTMENT = 3


@dataclass(frozen=True)
class Lookup:
    """A join that some layer may make, and what it brings in."""

    join: Join
    outputs: tuple[Output, ...]
    then: "Lookup | None" = None
    """One that this makes possible."""


class Sources:
    def __init__(self, chance: random.Random, domain: Domain) -> None:
        self._chance, self._domain = chance, domain
        self._spelling = chance.choice(["snake", "snake", "camel", "spaced"])
        self._schemas = chance.choice([("public",) * 3, ("landing", "work", "reporting"), ('"Raw"', '"Raw"', '"BI"')])
        self._rows, self._salt = _FACTS_PER_ADJUSTMENT * chance.randrange(1000, 3400), chance.randrange(10**6)
        self._has_bare_ids, self._is_in_cents = chance.random() < 0.5, chance.random() < 0.3
        self._measures = [*domain.measures, *_MORE_MEASURES[: chance.choice([0, 0, 1, 2])]]
        self.tables: list[Source] = []
        self.views: list[View] = []
        self.lookups: list[Lookup] = []
        parents = [*domain.parents, *_MORE_PARENTS][: chance.choice([1, 2, 2, 3, 4])]
        references = [self._add_parent(parent, place) for place, parent in enumerate(parents)]
        if len(parents) > 1 and chance.random() < 0.6:
            references.append(self._add_tiers(parents[1], references[1]))
        self.fact = self._add_fact(references)
        if chance.random() < 0.35:
            self._add_adjustments()
        chance.shuffle(self.lookups)

    def name(self, words: str) -> str:
        first, *rest = words.split()
        if self._spelling == "snake":
            return "_".join([first, *rest])
        if self._spelling == "camel":
            return f'"{first}{"".join(word.title() for word in rest)}"' if rest else first
        return f'"{words.title()}"'

    def relation(self, layer: int, words: str) -> str:
        return f"{self._schemas[layer]}.{self.name(words)}"

    def _key(self, noun: str, type: str) -> Column:
        return Column(self.name("id" if self._has_bare_ids else f"{noun} id"), type, "n", Role.KEY)

    def _add_list(self, noun: str, rows: int, *more: Column) -> Source:
        band = Column(self.name(f"{noun} band"), "text", label(("north", "south", "east"), self._salt + rows))
        key = self._key(noun, "int")
        self.tables.append(table := Source(self.relation(0, f"{noun} list"), rows, (key, band, *more), (key.name,)))
        return table

    def _reference(self, noun: str, parent: Source) -> Column:
        value = one_up_to(parent.rows, self._salt + 100 + len(self.tables))
        return Column(self.name(f"{noun} id"), "int", value, Role.REFERENCE, parent.name)

    def _add_parent(self, noun: str, place: int) -> Column:
        """Now and then with a parent of its own, or read through a view."""
        chance, above, more = self._chance, None, []
        if place == 0 and chance.random() < 0.4:
            group = self._add_list(f"{noun} cohort", chance.randrange(6, 20))
            more = [self._reference(f"{noun} cohort", group)]
            above = Lookup(Join(group.name, "j", ((more[0].name, group.key[0]),)), _brought(group.columns[1:]))
        table = self._add_list(noun, chance.randrange(150, 600) if place == 0 else chance.randrange(5, 40), *more)
        reference, joined = self._reference(noun, table), table.name
        if chance.random() < 0.3:
            outputs = tuple(Output(one.name, f"s.{one.name}", one.role) for one in table.columns)
            self.views.append(View(joined := self.relation(1, f"known {noun}"), table.name, outputs))
        join = Join(joined, "j", ((reference.name, table.key[0]),))
        self.lookups.append(Lookup(join, _brought(table.columns[1:]), above))
        return reference

    def _add_tiers(self, noun: str, reference: Column) -> Column:
        """A lookup with a key of two columns."""
        parent = next(table for table in self.tables if table.name == reference.parent)
        pair = (reference.name, self.name("tier no"))
        band = Column(self.name("tier band"), "text", label(("low", "high"), self._salt))
        columns = (Column(pair[0], "int", "(n + 2) / 3"), Column(pair[1], "int", "1 + n % 3"), band)
        self.tables.append(tiers := Source(self.relation(0, f"{noun} tier"), 3 * parent.rows, columns, pair))
        self.lookups.append(Lookup(Join(tiers.name, "j", tuple((one, one) for one in pair)), _brought((band,))))
        return Column(pair[1], "int", one_up_to(3, self._salt + 12), Role.REFERENCE)

    def _amounts(self) -> list[Column]:
        chance, salt = self._chance, self._salt
        first = money(chance.uniform(3, 20), chance.uniform(150, 900), salt + 20, is_skewed=chance.random() < 0.5)
        values = [first, *(money(0.4 * n, 6 * n, salt + 20 + n) for n in range(1, len(self._measures)))]
        return [
            Column(self.name(f"{words} cents"), "bigint", f"{value} * 100", Role.MEASURE)
            if self._is_in_cents
            else Column(self.name(words), "numeric(14,2)", value, Role.MEASURE)
            for words, value in zip(self._measures, values, strict=True)
        ]

    def _add_fact(self, references: list[Column]) -> Source:
        chance, domain, name, rows, salt = self._chance, self._domain, self.name, self._rows, self._salt
        (main, *others), copy_in = self._amounts(), chance.choice([None, "row", "table"])
        key, time = self._key(domain.fact, "bigint"), arrival(rows, salt + 30, jitter=chance.choice([0, 1, 40]))
        labelled, text = label(domain.labels, salt + 40), chance.choice(["text", "varchar(30)"])
        settled = f"CASE WHEN n < {rows * 0.93:.0f} THEN {time} + {one_up_to(90, salt)} * interval '1 hour' END"
        columns = [
            key,
            *references,
            Column(name(domain.label), text, labelled, Role.LABEL, labels=domain.labels),
            replace(main, has_intact_copy=copy_in is not None),
            *others,
            Column(name(domain.time), chance.choice(["timestamptz", "timestamp"]), time, Role.TIME),
            # As in real tables, the newest rows are not settled yet, and some rows have no remark.
            Column(name("settled at"), "timestamptz", settled),
            Column(name("remark"), "text", "CASE WHEN n % 9 = 0 THEN md5(n::text) END"),
            *([Column(name("gross"), main.type, f"{main.value} + {others[0].value}")] if copy_in == "row" else []),
        ]
        self.tables.append(fact := Source(self.relation(0, f"{domain.fact} log"), rows, (*columns,), (key.name,), True))
        if copy_in == "table":
            copied = (Column(name(f"{domain.fact} log id"), "bigint", "n"), replace(main, role=Role.OTHER))
            self.tables.append(Source(self.relation(0, "receipt"), rows, copied, (copied[0].name,)))
        return fact

    def _add_adjustments(self) -> None:
        """A second fact, which is added up for each row of the first before it is joined."""
        name, salt, rows = self.name, self._salt, self._rows // _FACTS_PER_ADJUSTMENT
        adjusted = f"{_FACTS_PER_ADJUSTMENT} * (n - n % 2) + 1"
        owner, key = (
            Column(name(f"{self._domain.fact} id"), "bigint", adjusted, Role.REFERENCE),
            self._key("change", "int"),
        )
        amounts = (
            Column(name("credit"), "numeric(12,2)", money(2, 40, salt + 50), Role.MEASURE),
            Column(name("debit"), "numeric(12,2)", money(0.2, 3, salt + 51), Role.MEASURE),
        )
        columns = (key, owner, *amounts, Column(name("changed at"), "timestamptz", arrival(rows, salt + 52), Role.TIME))
        self.tables.append(table := Source(self.relation(0, "adjustment log"), rows, columns, (key.name,), True))
        sums = tuple(Output(one.name, f"s.{one.name}", Role.MEASURE, "sum") for one in amounts)
        totals = View(self.relation(1, "adjustment sums"), table.name, (Output(owner.name, f"s.{owner.name}"), *sums))
        self.views.append(totals)
        credit = Output(sums[0].name, f"coalesce(j.{sums[0].name}, 0)", Role.MEASURE)
        self.lookups.append(Lookup(Join(totals.name, "j", ((owner.name, owner.name),), is_outer=True), (credit,)))

    def first_outputs(self) -> list[Output]:
        """The fact's own, in whole units and with a key that says whose it is."""
        outputs, measures = [], iter(self._measures)
        for column in (column for column in self.fact.columns if column.role is not Role.OTHER):
            name, sql = column.name, f"s.{column.name}"
            if column.role is Role.KEY:
                name = self.name(f"{self._domain.fact} id")
            elif column.role is Role.MEASURE and self._is_in_cents:
                name, sql = self.name(next(measures)), f"{sql} / 100.0"
            outputs.append(Output(name, sql, column.role))
        return outputs


def _brought(columns: tuple[Column, ...]) -> tuple[Output, ...]:
    return tuple(Output(column.name, f"j.{column.name}", column.role) for column in columns)
