"""Damage to stored rows."""

from collections.abc import Iterator

from daemon.replay.pipelines.damage import LOAD, Damage, Site, operator
from daemon.replay.pipelines.environment import Column, Role, Source


def _facts(site: Site) -> list[Source]:
    return [
        source for source in site.environment.sources if source.is_fact and site.environment.feeds_a_report(source.name)
    ]


def _columns(site: Site, role: Role) -> list[tuple[Source, Column]]:
    return [(source, column) for source in _facts(site) for column in source.having(role)]


def _newest(site: Site, source: Source) -> str:
    return f"{source.key[0]} > {round(source.rows * site.chance.uniform(0.88, 0.97))}"


def _some(site: Site, source: Source) -> str:
    """The newest batch, part of it, or rows here and there."""
    every = f"{source.key[0]} % {site.chance.randrange(3, 12)} = 1"
    return site.chance.choice(
        [_newest(site, source), _newest(site, source), f"{_newest(site, source)} AND {every}", every]
    )


def _setting(source: Source, column: Column, value: str, rows: str, *, is_fixable: bool = True) -> Damage:
    update = f"UPDATE {source.name} SET {column.name} = {value} WHERE {rows}"
    return Damage(source.name, (f"column:{source.name}.{column.name}",), (update,), is_fixable, rows)


@operator("null_flood")
def measure_goes_null(site: Site) -> Iterator[Damage]:
    for source, column in _columns(site, Role.MEASURE):
        yield _setting(source, column, "NULL", _some(site, source), is_fixable=column.has_intact_copy)


@operator("null_flood")
def join_key_goes_null(site: Site) -> Iterator[Damage]:
    for source, column in _columns(site, Role.REFERENCE):
        yield _setting(source, column, "NULL", _some(site, source), is_fixable=False)


@operator("orphan_rows")
def keys_of_unknown_parents(site: Site) -> Iterator[Damage]:
    for source, column in _columns(site, Role.REFERENCE):
        if column.parent:
            yield _setting(source, column, f"{column.name} + 70000", _some(site, source), is_fixable=False)


@operator("orphan_rows")
def parents_deleted(site: Site) -> Iterator[Damage]:
    for source, column in _columns(site, Role.REFERENCE):
        if (parent := site.environment.source(column.parent or "")) and site.environment.feeds_a_report(parent.name):
            purge = f"DELETE FROM {parent.name} WHERE {parent.key[0]} % 5 = 2"
            yield Damage(source.name, (f"column:{source.name}.{column.name}",), (purge,), is_fixable=False)


@operator("unit_drift")
def batch_in_another_unit(site: Site) -> Iterator[Damage]:
    for source, column in _columns(site, Role.MEASURE):
        factor = site.chance.choice(["* 100", "* 100", "* 1000", "/ 100"])
        yield _setting(
            source,
            column,
            f"{column.name} {factor}",
            _newest(site, source),
            is_fixable="*" in factor or column.has_intact_copy,
        )


@operator("temporal_shift")
def batch_in_another_time(site: Site) -> Iterator[Damage]:
    for source, column in _columns(site, Role.TIME):
        shifts = [
            "1 day",
            "-1 day",
            "365 days",
            "-7 days",
            *(["5 hours", "-8 hours", "9 hours"] if column.type != "date" else []),
        ]
        yield _setting(
            source, column, f"{column.name} + interval '{site.chance.choice(shifts)}'", _newest(site, source)
        )


@operator("category_drift")
def label_respelled(site: Site) -> Iterator[Damage]:
    for source, column in _columns(site, Role.LABEL):
        for old in column.labels:
            new = site.chance.choice([old.upper(), old.title(), f"{old[:4]}.", "code_7"])
            yield _setting(
                source,
                column,
                f"CASE {column.name} WHEN '{old}' THEN '{new}' ELSE {column.name} END",
                _newest(site, source),
            )


@operator("duplicate_keys")
def key_dropped_and_rows_copied(site: Site) -> Iterator[Damage]:
    for source in (source for source in site.environment.sources if site.environment.feeds_a_report(source.name)):
        rows = _some(site, source) if source.is_fact else f"{source.key[0]} % 4 = 1"
        drop = f"ALTER TABLE {source.name} DROP CONSTRAINT {source.constraint}"
        yield Damage(
            source.name,
            (f"constraint:{source.name}.{source.constraint}",),
            (drop, f"INSERT INTO {source.name} SELECT * FROM {source.name} WHERE {rows}"),
            cold_objects=tuple(f"column:{source.name}.{column}" for column in source.key),
        )


@operator("renamed_column")
def values_swapped_in_a_batch(site: Site) -> Iterator[Damage]:
    for source in _facts(site):
        (one, other), rows = (column.name for column in source.having(Role.MEASURE)[:2]), _newest(site, source)
        swap = f"UPDATE {source.name} SET {one} = {other}, {other} = {one} WHERE {rows}"
        yield Damage(source.name, (f"column:{source.name}.{one}", f"column:{source.name}.{other}"), (swap,), rows=rows)


@operator("renamed_column")
def table_swapped_under_its_views(site: Site) -> Iterator[Damage]:
    for source in _facts(site):
        schema, _, table = source.name.rpartition(".")
        old = f'{table[:-1]} Old"' if table.endswith('"') else f"{table}_old"
        readers = [view for view in site.environment.views if source.name in view.inputs]
        if len(readers) == 1 and readers[0].storage == "view":
            statements = (
                f"ALTER TABLE {source.name} RENAME TO {old}",
                f"CREATE TABLE {source.name} (LIKE {schema}.{old} INCLUDING ALL)",
                f"INSERT INTO {source.name} SELECT * FROM {schema}.{old}",
                f"DELETE FROM {schema}.{old} WHERE {_newest(site, source)}",
            )
            yield Damage(readers[0].name, (f"view:{readers[0].name}",), statements)


@operator("stale_data")
def source_stops_loading(site: Site) -> Iterator[Damage]:
    for source in _facts(site):
        lost = f"DELETE FROM {source.name} WHERE {source.having(Role.TIME)[0].name} > current_date - interval '12 days'"
        yield Damage(source.name, (f"table:{source.name}",), (lost,), is_fixable=False)


def _while_rows_are_away(site: Site, name: str, rows: str, *statements: str) -> tuple[str, ...]:
    source = site.environment.fact_under(name).name
    return (
        f"CREATE TEMP TABLE away AS SELECT * FROM {source} WHERE {rows}",
        f"DELETE FROM {source} WHERE {rows}",
        *statements,
        f"INSERT INTO {source} SELECT * FROM away",
        "DROP TABLE away",
    )


@operator("stale_data")
def refresh_forgotten(site: Site) -> Iterator[Damage]:
    for view in (view for view in site.environment.views if view.storage == "materialized"):
        rows = _newest(site, site.environment.fact_under(view.name))
        yield Damage(
            view.name,
            (f"view:{view.name}",),
            _while_rows_are_away(site, view.name, rows, *view.rebuild()),
            leaves_stale=True,
        )


@operator("incremental_drift")
def late_rows_skipped(site: Site) -> Iterator[Damage]:
    for view in (view for view in site.environment.views if view.storage == "loaded"):
        source = site.environment.fact_under(view.name)
        late = (
            f"{source.key[0]} BETWEEN {source.rows * 0.7:.0f} AND {source.rows * 0.8:.0f} AND {source.key[0]} % 3 = 0"
        )
        statements = (*_while_rows_are_away(site, view.name, late, *view.rebuild()), view.load())
        yield Damage(view.name, (LOAD,), statements, leaves_stale=True)


@operator("incremental_drift")
def batch_loaded_twice(site: Site) -> Iterator[Damage]:
    for view in (view for view in site.environment.views if view.storage == "loaded"):
        yield Damage(
            view.name,
            (LOAD,),
            (view.load(f"current_date - interval '{site.chance.randrange(3, 9)} days'"),),
            leaves_stale=True,
        )
