"""Constants that scale a number or shift a time."""

import math
from collections import Counter
from collections.abc import Iterator

from sqlglot import exp

from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Evidence, Suspicion
from profiler.data.edits.editable import EditableQuery, output_name
from profiler.data.lineage.columns import Step
from profiler.data.lineage.datasets import literal
from profiler.data.lineage.naming import words_of
from profiler.data.lineage.parsing import bare

_SMALL_UNITS = {
    "cent": 100, "pence": 100, "minor": 100, "ms": 1000, "milli": 1000, "gram": 1000, "wh": 1000, "micro": 10**6,
}  # fmt: skip
_MEANT_TO_BE_SCALED = {*_SMALL_UNITS, "pct", "percent", "percentage", "bp", "rate", "share", "k", "thousand", "million"}
_FACTORS = (10, 100, 1000)


def constant_of(node: exp.Expr) -> float | None:
    constant = bare(node)
    try:
        return float(constant.name) if isinstance(constant, exp.Literal) else None
    except ValueError:
        return None


def is_interval(node: exp.Expr) -> bool:
    node = node.unnest()
    return isinstance(node, exp.Interval) or (isinstance(node, exp.Cast) and node.to.is_type("interval"))


def _unit_of(node: exp.Expr) -> int | None:
    words = (word for column in node.find_all(exp.Column) for word in words_of(column.name))
    return next((_SMALL_UNITS[word] for word in words if word in _SMALL_UNITS), None)


def scale_edits(editable: EditableQuery, grade: Evidence) -> Iterator[Suspicion]:
    for product in editable.find(exp.Mul, exp.Div):
        is_reversed = isinstance(product, exp.Mul) and constant_of(product.this) is not None
        value, number = (product.expression, product.this) if is_reversed else (product.this, product.expression)
        factor, name = constant_of(number), output_name(product)
        if not factor or factor <= 0 or not name or not value.find(exp.Column):
            continue
        unit, is_scaled_by_name = _unit_of(value), bool(_MEANT_TO_BE_SCALED & set(words_of(name)))
        divisor = factor if isinstance(product, exp.Div) else 1 / factor
        is_as_named = is_scaled_by_name or (unit is not None and math.isclose(divisor, unit))
        if (grade is Evidence.STRONG) == (not is_as_named and math.log10(factor) % 1 == 0):
            plain = editable.parsed.text_of(value)
            divisors = [unit] if unit and not is_as_named else [1, *_FACTORS]
            edits = [
                (
                    f"{name} divided by {d}" if d > 1 else "that factor left out",
                    editable.swap(product, plain and (f"{plain} / {d}.0" if d > 1 else plain)),
                )
                for d in divisors
            ]
            yield editable.suspicion(
                Flaw.SCALE, grade, f"scales {name} by a constant", edits, is_known=unit is not None
            )
    for column in editable.find(exp.Column) if grade is Evidence.STRONG else ():
        name, unit = output_name(column), _unit_of(column)
        if (
            name
            and unit
            and not _MEANT_TO_BE_SCALED & set(words_of(name))
            and not column.find_ancestor(exp.Mul, exp.Div)
        ):
            edit = editable.swap(column, f"({editable.spelled(column.table, column.name)} / {unit}.0)")
            what = f"returns {column.name} as {name} without converting it"
            yield editable.suspicion(Flaw.SCALE, grade, what, [(f"{name} divided by {unit}", edit)], prior=0.7)


def time_edits(editable: EditableQuery, grade: Evidence) -> Iterator[Suspicion]:
    yield from _zone_edits(editable, grade)
    for total in editable.find(exp.Add, exp.Sub) if grade is Evidence.STRONG else ():
        fields = [editable.field_of(column) for column in total.this.find_all(exp.Column)]
        is_of_a_time = any(field and field.family == "time" for field in fields) and not total.this.find(
            exp.Extract, exp.Sub
        )
        if (name := output_name(total)) and (
            is_interval(total.expression) or (is_of_a_time and constant_of(total.expression))
        ):
            edit = editable.swap(total, editable.parsed.text_of(total.this)) if fields else None
            yield editable.suspicion(
                Flaw.SHIFT, grade, f"shifts {name} by a fixed amount", [("that shift left out", edit)]
            )


def _zone_edits(editable: EditableQuery, grade: Evidence) -> Iterator[Suspicion]:
    """A pipeline should use one time zone: that of its other definitions, or else UTC."""
    others = Counter(
        zone for step in editable.lineage.known_steps() if step.output != editable.step.output for zone in _zones(step)
    )
    usual = [zone for zone, _ in others.most_common(2)] or ["UTC"]
    for zoned in editable.find(exp.AtTimeZone):
        zone, name = bare(zoned.args["zone"]), output_name(zoned)
        if (
            name
            and isinstance(zone, exp.Literal)
            and (grade is Evidence.STRONG) == (zone.name.upper() not in map(str.upper, usual))
        ):
            edits = [
                (f"{one} in its place", editable.swap(zone, literal(one))) for one in {*usual, "UTC"} - {zone.name}
            ]
            what = f"computes {name} in the time zone {zone.name}"
            yield editable.suspicion(Flaw.SHIFT, grade, what, sorted(edits, key=lambda edit: edit[0]), prior=0.45)
    for cut in editable.find(exp.Cast, exp.TimestampTrunc) if grade is Evidence.WEAK and others else ():
        field, name = editable.field_of(cut.this) if isinstance(cut.this, exp.Column) else None, output_name(cut)
        if name and field and "with time zone" in field.type and (text := editable.parsed.text_of(cut.this)):
            edits = [
                (f"{one} in its place", editable.swap(cut.this, f"({text} AT TIME ZONE {literal(one)})"))
                for one in usual
            ]
            yield editable.suspicion(Flaw.SHIFT, grade, f"computes {name} in the session's time zone", edits, prior=0.6)


def _zones(step: Step) -> list[str]:
    zones = (bare(one.args["zone"]) for one in (step.parsed.tree.find_all(exp.AtTimeZone) if step.parsed else ()))
    return [zone.name for zone in zones if isinstance(zone, exp.Literal)]
