"""Draws a pipeline: its sources, from one to seven layers of views, and the reports among them."""

import random
import re
from dataclasses import replace
from functools import cache

from daemon.replay.pipelines.domains import Domain, domains
from daemon.replay.pipelines.environment import Environment, Join, Output, Role, Storage, Style, View
from daemon.replay.pipelines.generated_sources import Sources
from daemon.replay.pipelines.value_sql import week_of

MAX_LAYERS = 7
CORPUS_SIZE = 83

_LAYER_NAMES = ("cleaned", "current", "enriched", "joined", "prepared", "checked", "shaped", "merged", "ranked", "kept")
_STYLES: tuple[Style, ...] = ("plain", "plain", "cte", "subquery", "union")


class _Layers:
    def __init__(self, chance: random.Random, domain: Domain) -> None:
        self._chance, self._domain, self.sources = chance, domain, Sources(chance, domain)
        self._names = chance.sample(_LAYER_NAMES, len(_LAYER_NAMES))
        self.views: list[View] = []

    def add_rows(self, storage: Storage, is_filtering: bool) -> None:
        chance, sources, last = self._chance, self.sources, self.views[-1] if self.views else None
        outputs = [Output(o.name, f"s.{o.name}", o.role) for o in last.outputs] if last else sources.first_outputs()
        joins, style = (
            self._join_to(outputs, chance.choice([0, 1, 1, 2] if last else [1, 1, 2])),
            chance.choice(_STYLES),
        )
        if storage == "view" and style != "union" and chance.random() < 0.2:
            place = f"row_number() OVER (PARTITION BY {outputs[1].sql} ORDER BY {outputs[0].sql})"
            outputs.append(Output(sources.name(f"place {len(self.views)}"), place))
        name, base = sources.relation(1, f"{self._names.pop()} {self._domain.fact}"), (last or sources.fact).name
        filters = (self._condition(),) if is_filtering else ()
        self.views.append(View(name, base, tuple(outputs), joins, filters, storage, style))

    def _join_to(self, outputs: list[Output], count: int) -> tuple[Join, ...]:
        waiting, joins = self.sources.lookups, []
        own = {output.name: output.sql.removeprefix("s.") for output in outputs}
        for alias, lookup in zip("jk"[:count], list(waiting), strict=False):
            waiting.remove(lookup)
            waiting += filter(None, [lookup.then])
            keys = tuple((own[name], theirs) for name, theirs in lookup.join.keys)
            joins.append(replace(lookup.join, alias=alias, keys=keys))
            outputs += (replace(one, sql=re.sub(r"\bj\.", f"{alias}.", one.sql)) for one in lookup.outputs)
        return tuple(joins)

    def _condition(self) -> str:
        column, (first, second, *_, last) = f"s.{self.sources.name(self._domain.label)}", self._domain.labels
        return self._chance.choice(
            [f"{column} = '{first}'", f"{column} IN ('{first}', '{second}')", f"{column} <> '{last}'"]
        )

    def add_totals(self, storage: Storage) -> None:
        last, name, fact = self.views[-1], self.sources.name, self._domain.fact
        time, count = f"s.{last.having(Role.TIME)[0].name}", name(f"{fact} count")
        if last.is_grouped:
            groups = [Output(name("period start"), week_of(time), Role.TIME)]
            sums = [replace(one, sql=f"s.{one.name}", aggregate="sum") for one in last.outputs if one.aggregate]
        else:
            bands = [Output(one.name, f"s.{one.name}") for one in last.outputs if "band" in one.name.lower()]
            groups, prefix = [Output(name("period start"), f"{time}::date", Role.TIME), *bands[:2]], ("total", "all")
            sums = [Output(count, "*", Role.COUNT, "count")] + [
                Output(name(f"{self._chance.choice(prefix)} {_words(one.name)}"), f"s.{one.name}", one.role, "sum")
                for one in last.having(Role.MEASURE)
            ]
        title, style = self.sources.relation(2, f"{fact} {'weekly' if last.is_grouped else 'daily'}"), _STYLES[1:3]
        self.views.append(View(title, last.name, (*groups, *sums), storage=storage, style=self._chance.choice(style)))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]?[a-z]+", name)).lower()


def generate(chance: random.Random, domain: Domain | None = None) -> Environment:
    drawn, depth = _Layers(chance, domain or chance.choice(domains())), chance.randint(1, MAX_LAYERS)
    of_rows = depth - min(depth - 1, chance.choice([0, 1, 1, 2]))
    filtering, stored = chance.randrange(of_rows), chance.randrange(2 * depth)
    stores: tuple[Storage, ...] = ("materialized", "loaded")
    for layer in range(of_rows):
        drawn.add_rows(chance.choice(stores) if layer == stored else "view", layer == filtering)
    for layer in range(of_rows, depth):
        drawn.add_totals("materialized" if layer == stored else "view")
    reports = [*([drawn.views[of_rows - 1]] if of_rows < depth and chance.random() < 0.3 else []), drawn.views[-1]]
    sources, lookup = drawn.sources, drawn.sources.tables[0]
    listed = tuple(Output(column.name, f"s.{column.name}", column.role) for column in lookup.columns)
    aside = View(sources.relation(2, "directory"), lookup.name, listed)
    return Environment(tuple(sources.tables), (*sources.views, *drawn.views, aside), tuple(v.name for v in reports))


@cache
def corpus_environments() -> dict[str, tuple[Domain, Environment]]:
    """Always the same ones, by name. Each is drawn until its graph of dependencies is that of no other."""
    found, shapes = {}, set()
    for number in range(CORPUS_SIZE):
        turn, place = divmod(number, len(domains()))
        chance = random.Random(name := f"{domains()[place].name}_{turn + 1}")
        while (environment := generate(chance, domains()[place])).shape() in shapes:
            pass
        shapes.add(environment.shape())
        found[name] = domains()[place], environment
    return found
