"""A fault that is given as one statement. Nothing that its author says of it is believed: its object is measured."""

from collections.abc import Iterator
from functools import partial

import psycopg

from daemon.replay.fault import MODES, UNKNOWN, Fault
from daemon.replay.pipelines.build import Build
from daemon.replay.pipelines.damage import Damage, Site
from daemon.replay.pipelines.environment import Environment, Role
from daemon.replay.pipelines.faults import fixed_environment, play_damage
from daemon.replay.stage import DidNotHold
from monitor.sql.tokens import find_phrase, tokens_of

PROPOSED = "proposed"
NOT_ALLOWED = "begins with no UPDATE, DELETE, INSERT, ALTER TABLE or CREATE OR REPLACE VIEW"

_ALLOWED = ("update", "delete", "insert", "alter table", "create or replace view")
_RELATIONS = """
    SELECT format('%I.%I', nspname, relname), relkind,
           ARRAY(SELECT quote_ident(attname) FROM pg_attribute
                 WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
           concat_ws(' ', pg_get_viewdef(c.oid), relowner, relacl, reloptions, relrowsecurity, relpersistence,
                     ARRAY(SELECT (attname, atttypid, atttypmod, attnotnull, atthasdef) FROM pg_attribute
                           WHERE attrelid = c.oid ORDER BY attnum),
                     ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid ORDER BY 1))
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'v', 'm') AND nspname NOT IN ('pg_catalog', 'information_schema')"""

State = dict[tuple[str, str | None], object]
"""By relation and column. With no column: its definition and, of a table, which rows it has."""


def is_allowed(sql: str) -> bool:
    return find_phrase(tokens_of(sql), *_ALLOWED) == 0


def proposed_fault(name: str, sql: str) -> Fault | None:
    """Its name is ENVIRONMENT/proposed/MODE."""
    place, _, said = name.partition(f"/{PROPOSED}/")
    mode, fixed = next((mode for mode in MODES if mode == said), None), fixed_environment(place)
    if mode is None or fixed is None:
        return None
    play = partial(play_damage, fixed[1], partial(_measured, sql), mode)
    return Fault(name, (UNKNOWN,), play, {}, None, mode != "cold", is_fixable=False, mode=mode, domain=fixed[0])


def _measured(sql: str, build: Build, site: Site) -> Iterator[Damage]:
    before = _state(build)
    with build.connection.transaction(force_rollback=True):
        try:
            # Prepared, so that the server refuses a second statement.
            build.connection.execute(sql.encode(), prepare=True)
        except psycopg.Error as error:
            raise DidNotHold(f"The server refused it: {error.diag.message_primary or error}.") from None
        after = _state(build)
    changed = {key for key in before.keys() | after.keys() if before.get(key) != after.get(key)}
    # With other rows, every column differs.
    within = {(relation, column) for relation, column in changed if column and (relation, None) in changed}
    if len(changed := changed - within) != 1:
        raise DidNotHold(f"It changes {len(changed)} objects, and not one.")
    ((relation, column),) = changed
    is_altered = any(key[0] == relation and key[1] and key not in within for key in before)
    altered = sorted(name for _, name in within) if is_altered else []
    yield Damage(relation, _objects(site.environment, relation, column, altered), (sql,), is_fixable=False)


def _state(build: Build) -> State:
    state: State = {}
    for name, kind, columns, definition in build.ask(_RELATIONS):
        state[name, None] = definition
        if kind == "r":
            source = build.environment.source(name)
            key = ", ".join(one for one in source.key if one in columns) if source else ""
            sums = ", ".join(f"sum(hashtext(ROW({key or 0}, {column})::text))" for column in ("0", *columns))
            ((rows, *values),) = build.ask(f"SELECT {sums} FROM {name}")
            state[name, None] = definition, rows
            state |= {(name, column): value for column, value in zip(columns, values, strict=True)}
    return state


def _objects(environment: Environment, relation: str, column: str | None, altered: list[str]) -> tuple[str, ...]:
    """`altered` are the columns that a change to the table's definition has touched."""
    view, source = environment.view(relation), environment.source(relation)
    if not environment.feeds_a_report(relation) or (view and view.storage != "view"):
        raise DidNotHold(f"{relation} is no source or view that feeds a report.")
    if source is None:
        return (f"view:{relation}",)
    if column:
        return (f"column:{relation}.{column}",)
    if altered:
        return (f"table:{relation}", *(f"column:{relation}.{name}" for name in altered))
    # Rows that came or went can be told by their key, their time, or the references that they leave dangling.
    telling = [f"{relation}.{name}" for name in (*source.key, *environment.columns_of(relation, Role.TIME))]
    telling += [f"{s.name}.{one.name}" for s in environment.sources for one in s.columns if one.parent == relation]
    return (f"table:{relation}", *(f"column:{name}" for name in telling))
