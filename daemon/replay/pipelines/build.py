"""An environment in a real database."""

from dataclasses import dataclass
from typing import Any

import psycopg

from daemon.replay.pipelines.checks import Candidate, control_tables
from daemon.replay.pipelines.damage import Damage
from daemon.replay.pipelines.environment import Environment, Role


@dataclass
class Build:
    environment: Environment
    connection: psycopg.Connection[Any]
    hidden: psycopg.Connection[Any]
    """What runs here stays out of pg_stat_statements, where an agent could read the answer."""

    def ask(self, statement: str) -> list[tuple[Any, ...]]:
        cursor = self.connection.execute(statement.encode())
        return [] if cursor.description is None else cursor.fetchall()

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.ask(statement)

    def run_hidden(self, *statements: str) -> None:
        """Keeps the statements out of pg_stat_statements, except the pipeline's loads, which are recorded nowhere
        else."""
        loads = tuple(f"INSERT INTO {view.name} " for view in self.environment.views if view.storage == "loaded")
        for statement in statements:
            (self.connection if statement.startswith(loads) else self.hidden).execute(statement.encode())

    def create(self, held_back: float, batches: int) -> None:
        """`held_back` is the share of the facts that has yet to arrive."""
        self.run(*(f"CREATE SCHEMA IF NOT EXISTS {schema}" for schema in self.environment.schemas))
        for source in self.environment.sources:
            rows, steps = (round(source.rows * (1 - held_back)), batches) if source.is_fact else (source.rows, 1)
            self.run(
                source.create(),
                *(source.fill(rows * n // steps + 1, rows * (n + 1) // steps) for n in range(steps)),
                f"ANALYZE {source.name}",
            )
        stored = (view for view in self.environment.views if view.storage != "view")
        self.run_hidden(*self.environment.definitions, *(f"ANALYZE {view.name}" for view in stored))
        self.run(*(f"CREATE TABLE {name} AS {query}" for name, query in control_tables(self.environment).items()))

    def catch_up(self) -> None:
        for source in (source for source in self.environment.sources if source.is_fact):
            self.run(source.fill(self.ask(f"SELECT count(*) FROM {source.name}")[0][0] + 1, source.rows))
        self.rebuild()
        for name, query in control_tables(self.environment).items():
            self.run(f"DROP TABLE {name}", f"CREATE TABLE {name} AS {query}")

    def rebuild(self) -> None:
        self.run(*(statement for view in self.environment.views for statement in view.rebuild()))

    def damage(self, damage: Damage, *, hides_the_write: bool) -> None:
        self.run_hidden(*damage.statements)
        if hides_the_write and damage.rows and (source := self.environment.source(damage.victim)):
            taken = f"WITH taken AS (DELETE FROM {source.name} RETURNING *)"
            self.run_hidden(f"{taken} INSERT INTO {source.name} SELECT * FROM taken ORDER BY {source.key[0]}")
        if not damage.leaves_stale:
            self.rebuild()

    def failing(self, checks: list[Candidate]) -> list[Candidate]:
        return [check for check in checks if self.ask(f"SELECT 1 FROM ({check.sql}) AS failing LIMIT 1")]

    def outputs(self) -> list[object]:
        """A row count and a hash of each view that feeds a report. Numbers are compared by value."""
        found: list[object] = []
        for view in (view for view in self.environment.views if self.environment.feeds_a_report(view.name)):
            row = ", ".join(
                f"round({one.name}::numeric, 4)" if one.role is Role.MEASURE else one.name for one in view.outputs
            )
            found += self.ask(f"SELECT count(*), sum(hashtext(ROW({row})::text)) FROM {view.name}")
        return found

    def types(self) -> dict[tuple[str, str], str]:
        listing = """
            SELECT format('%I.%I', n.nspname, c.relname), quote_ident(attname), format_type(atttypid, atttypmod)
            FROM pg_attribute JOIN pg_class AS c ON c.oid = attrelid JOIN pg_namespace AS n ON n.oid = relnamespace
            WHERE c.relkind = 'v' AND n.nspname NOT IN ('pg_catalog', 'information_schema')"""
        return {(relation, column): type for relation, column, type in self.ask(listing)}
