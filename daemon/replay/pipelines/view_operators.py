"""Damage to definitions, and changes to them that do no harm."""

from collections.abc import Iterator
from dataclasses import replace

from daemon.replay.pipelines.damage import Damage, Site, operator
from daemon.replay.pipelines.environment import Join, Output, Role, View


def _views(site: Site) -> list[View]:
    return [
        view for view in site.environment.views if view.storage == "view" and site.environment.feeds_a_report(view.name)
    ]


def _replacing(view: View, changed: View) -> Damage:
    return Damage(view.name, (f"view:{view.name}",), tuple(changed.create()))


def _with_outputs(site: Site, view: View, *changed: Output) -> Damage:
    new = {output.name: output for output in changed}
    casts = tuple((name, site.types.get((view.name, name), "text")) for name in new)
    return _replacing(view, replace(view, outputs=tuple(new.get(one.name, one) for one in view.outputs), cast=casts))


def _with_join(view: View, join: Join, keys: tuple[tuple[str, str], ...]) -> Damage:
    return _replacing(
        view, replace(view, joins=tuple(replace(one, keys=keys) if one is join else one for one in view.joins))
    )


@operator("wrong_join_key")
def another_key(site: Site) -> Iterator[Damage]:
    for view in _views(site):
        for join in view.joins:
            others = [
                name
                for name in site.environment.columns_of(view.base, Role.KEY, Role.REFERENCE)
                if name not in dict(join.keys)
            ]
            yield from (_with_join(view, join, ((other, join.keys[0][1]), *join.keys[1:])) for other in others)


@operator("wrong_join_key")
def part_of_the_key(site: Site) -> Iterator[Damage]:
    for view in _views(site):
        yield from (_with_join(view, join, (key,)) for join in view.joins if len(join.keys) > 1 for key in join.keys)


@operator("renamed_column")
def aliases_crossed(site: Site) -> Iterator[Damage]:
    for view in (view for view in _views(site) if len(view.having(Role.MEASURE)) > 1):
        one, other = view.having(Role.MEASURE)[:2]
        yield _with_outputs(site, view, replace(one, sql=other.sql), replace(other, sql=one.sql))


@operator("unit_drift")
def factor_changed(site: Site) -> Iterator[Damage]:
    for view in _views(site):
        for output in view.having(Role.MEASURE):
            wrong = (
                output.sql.removesuffix(" / 100.0")
                if "/" in output.sql
                else f"{output.sql} {site.chance.choice(['* 100', '/ 1000.0'])}"
            )
            yield _with_outputs(site, view, replace(output, sql=wrong))


@operator("temporal_shift")
def offset_added(site: Site) -> Iterator[Damage]:
    for view in _views(site):
        for output in view.having(Role.TIME):
            shift = site.chance.choice(["+ interval '1 day'", "- interval '6 hours'", "+ interval '30 days'"])
            yield _with_outputs(site, view, replace(output, sql=f"{output.sql} {shift}"))


@operator("wrong_filter")
def condition_added(site: Site) -> Iterator[Damage]:
    environment = site.environment
    for view in _views(site):
        labels = environment.fact_under(view.name).having(Role.LABEL)
        conditions = [
            *(
                f"s.{name} <> '{labels[0].labels[0]}'"
                for name in environment.columns_of(view.base, Role.LABEL)
                if labels
            ),
            *(f"s.{name} < current_date - interval '12 days'" for name in environment.columns_of(view.base, Role.TIME)),
            *(f"s.{name} > 2" for name in environment.columns_of(view.base, Role.REFERENCE)[:1]),
        ]
        yield from (_replacing(view, replace(view, filters=(*view.filters, condition))) for condition in conditions)


@operator("wrong_filter")
def condition_changed(site: Site) -> Iterator[Damage]:
    for view in (view for view in _views(site) if view.filters):
        own = view.filters[0]
        turned = (
            own.replace(" <> ", " = ")
            if " <> " in own
            else own.replace(" = ", " <> ")
            if " = " in own
            else f"{own.rpartition(',')[0]})"
        )
        yield from (_replacing(view, replace(view, filters=filters)) for filters in ((turned,), ()))


@operator("wrong_aggregate")
def function_changed(site: Site) -> Iterator[Damage]:
    for view in _views(site):
        for output in (one for one in view.outputs if one.aggregate == "sum"):
            yield from (_with_outputs(site, view, replace(output, aggregate=wrong)) for wrong in ("avg", "max"))
            yield _with_outputs(site, view, replace(output, sql=f"DISTINCT {output.sql}"))


def harmless_changes(site: Site, victim: str) -> list[str]:
    """A new column on the path, a condition there that keeps every row, and a real change off it."""
    environment, statements = site.environment, []
    on_the_path = [
        view for view in _views(site) if view.name != victim and not view.is_grouped and view.having(Role.KEY)
    ]
    for view in site.chance.sample(on_the_path, min(len(on_the_path), site.chance.randrange(3))):
        key = view.having(Role.KEY)[0]
        widened = replace(view, outputs=(*view.outputs, Output("shard", f"{key.sql} % 16")))
        statements += site.chance.choice([widened, replace(view, filters=(*view.filters, f"{key.sql} > 0"))]).create()
    for view in environment.views:
        if not environment.feeds_a_report(view.name) and site.chance.random() < 0.5:
            statements += replace(view, filters=(f"{view.outputs[0].sql} > 1",)).create()
    return statements
