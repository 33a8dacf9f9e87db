"""The checks that a pipeline's owner might have put on a report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from daemon.replay.pipelines.environment import Environment, Role, View

Ask = Callable[[str], list[tuple[Any, ...]]]


@dataclass(frozen=True)
class Candidate:
    report: str
    sql: str
    column: str
    """The one that a user would see to be wrong when it fails."""


def control_tables(environment: Environment) -> dict[str, str]:
    """The figures that the sending system would report beside its rows, by the table that holds them."""
    return {_control_of(view): _by_period(view) for name in environment.reports if (view := environment.view(name))}


def _control_of(view: View) -> str:
    return f'{view.name[:-1]} Control"' if view.name.endswith('"') else f"{view.name}_control"


def _by_period(view: View) -> str:
    count = f"sum({view.having(Role.COUNT)[0].name})" if view.having(Role.COUNT) else "count(*)"
    sums = "".join(f", sum({one.name}) AS sum_{place}" for place, one in enumerate(view.having(Role.MEASURE)))
    return (
        f"SELECT {view.having(Role.TIME)[0].name}::date AS period, {count} AS records{sums} FROM {view.name} GROUP BY 1"
    )


def candidates(environment: Environment, ask: Ask) -> list[Candidate]:
    """Bounds and labels are taken from the healthy data."""
    found = []
    for view in filter(None, map(environment.view, environment.reports)):
        name, time, measure = view.name, view.having(Role.TIME)[0].name, view.having(Role.MEASURE)[0].name
        compared = f"FROM ({_by_period(view)}) AS got FULL JOIN {_control_of(view)} AS sent USING (period)"
        ((low, high),) = ask(f"SELECT min({measure}), max({measure}) FROM {name}")
        for place, one in enumerate(view.having(Role.MEASURE)):
            got, sent = f"got.sum_{place}", f"sent.sum_{place}"
            sums = f"SELECT period, {got}, {sent} AS sent {compared} WHERE {got} IS DISTINCT FROM {sent}"
            found.append(Candidate(name, sums, one.name))
        checks = [
            f"SELECT period, got.records {compared} WHERE coalesce(got.records, 0) <> coalesce(sent.records, 0)",
            f"SELECT 1 WHERE (SELECT sum({measure}) FROM {name}) "
            f"IS DISTINCT FROM (SELECT sum(sum_0) FROM {_control_of(view)})",
            f"SELECT * FROM {name} WHERE {measure} IS NULL OR {time} IS NULL",
            f"SELECT {time}, {measure} FROM {name} WHERE {measure} NOT BETWEEN {low / 20:.4f} AND {high * 3:.2f}",
            f"SELECT * FROM {name} WHERE {time} > current_date + interval '1 day'",
            f"SELECT max({time}) FROM {name} HAVING max({time}) < current_date - interval '9 days'",
            *(f"SELECT {key.name} FROM {name} GROUP BY 1 HAVING count(*) > 1" for key in view.having(Role.KEY)),
        ]
        found += [Candidate(name, sql, measure) for sql in checks]
        for column in (one.name for one in view.having(Role.LABEL)):
            labels = ", ".join(f"'{label}'" for (label,) in ask(f"SELECT DISTINCT {column} FROM {name} ORDER BY 1"))
            strays = f"SELECT {column}, count(*) FROM {name} WHERE {column} NOT IN ({labels}) GROUP BY 1"
            found.append(Candidate(name, strays, column))
    return found
