"""Guesses the constants that pg_stat_statements hides."""

from sqlglot import exp

from monitor.errors import CannotSee
from profiler.data.lineage.columns import Lineage
from profiler.data.lineage.datasets import literal
from profiler.data.lineage.naming import looks_like_a_key
from profiler.data.lineage.parsing import ParsedQuery, bare
from profiler.data.sampling.samples import holds_keys

_PERIODS = ("'day'", "'month'", "'hour'", "'week'")


def guesses_for(lineage: Lineage, parsed: ParsedQuery, parameter: exp.Expr) -> tuple[str, ...]:
    user = parameter.parent
    while isinstance(user, exp.Cast | exp.Paren):
        user = user.parent
    if isinstance(user, exp.TimestampTrunc | exp.DateTrunc):
        return _PERIODS
    if isinstance(user, exp.Div | exp.Mul):
        return "100.0", "1000.0", "60.0", "1.0"
    if isinstance(user, exp.Mod):
        return "2", "4", "10"
    if isinstance(user, exp.Round):
        return "2", "0"
    if isinstance(user, exp.Count) or (isinstance(user, exp.Select) and isinstance(user.parent, exp.Exists)):
        return ("1",)
    ref = parsed.passed_on(bare(user.this)) if isinstance(user, exp.Predicate | exp.Coalesce) and user.this else None
    field = parsed.datasets[ref[0]].columns[ref[1]] if ref else None
    if ref is None or field is None or field.is_numeric:
        if isinstance(user, exp.EQ | exp.NEQ | exp.In):
            return "0", "1", "2", "3"
        return ("0",) if isinstance(user, exp.Predicate | exp.Coalesce) else ()
    if field.family == "flag":
        return "true", "false"
    return tuple(map(literal, labels_of(lineage, ref))) if isinstance(user, exp.Predicate) else ()


def labels_of(lineage: Lineage, ref: tuple[str, str], at_most: int = 8) -> list[str]:
    """The commonest first, among the first rows of where it is stored. Empty for a column with more than `at_most`.

    It is also empty for a column of keys, since a guess that holds may be stored in a report.
    """
    relation, column = next((r for r in lineage.origins(ref) if lineage.dataset(r[0]).kind != "v"), ref)
    table = lineage.dataset(relation)
    if (column,) in table.unique_keys or (looks_like_a_key(column) and holds_keys(table, table.columns[column])):
        return []
    head = f"SELECT {lineage.column_name((relation, column))}::text AS label FROM {relation} LIMIT 20000"
    try:
        found = lineage.reader.guarded(
            f"SELECT label FROM ({head}) AS head WHERE label IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1 "
            f"LIMIT {at_most + 1}",
            seconds=2,
        )
    except CannotSee:
        return []
    return (
        [label for (label,) in found] if len(found) <= at_most and not any("@" in label for (label,) in found) else []
    )
