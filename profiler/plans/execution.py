"""Runs or plans a read-only statement once, with the settings of the application's session."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from monitor.collectors.settings import overrides_for
from monitor.db.guard.rules import Guard, Purpose
from monitor.db.reader import Reader
from monitor.errors import CannotSee
from monitor.workload.statements import StatementLoad
from profiler.plans.explain import Plan, adopt, bears_on_plans
from profiler.plans.measured import MeasuredPlan
from profiler.plans.values import Values

_PREPARED_NAME = "pgmedic_run"
_OVERRIDDEN = "SELECT name, reset_val FROM pg_settings WHERE name IN ('jit', 'max_parallel_workers_per_gather')"
"""Our own reads turn these off."""
_TYPES = "SELECT parameter_types::pg_catalog.text[] FROM pg_catalog.pg_prepared_statements WHERE name = %s"


def session_settings(reader: Reader, statement: StatementLoad, plan: Plan) -> dict[str, str]:
    """All that bear on its plans, with JIT and parallel workers."""
    overrides = overrides_for(reader, statement.settings_role, statement.artifact.database)
    own = {name: value for name, value in overrides.items() if bears_on_plans(name)}
    return {"plan_cache_mode": "auto"} | dict(reader.run(_OVERRIDDEN)) | own | plan.settings


@dataclass(frozen=True)
class Call:
    """A statement with its values and its session's settings."""

    sql: str
    values: Values
    settings: Mapping[str, str]

    def under(self, settings: Mapping[str, str]) -> "Call":
        return replace(self, settings={**self.settings, **settings})

    def plan(self, reader: Reader) -> MeasuredPlan:
        """It is not run. It is planned twice, since a session's first plan also has to read the catalog."""
        with self._prepared(reader, Purpose.PLAN) as execute:
            return [_explained(reader, "SUMMARY", execute) for _ in range(2)][-1]

    def run(self, reader: Reader, seconds: float) -> MeasuredPlan:
        """The server cancels it after `seconds`. No row leaves the server."""
        with self._prepared(reader, Purpose.RUN) as execute:
            _explained(reader, "SUMMARY", execute)
            reader.allow(seconds)
            return _explained(reader, "ANALYZE, BUFFERS", execute)

    @contextmanager
    def _prepared(self, reader: Reader, purpose: Purpose) -> Iterator[str]:
        """The values go by way of settings, so that pg_stat_statements and the log never have them in a text."""
        with reader.attempt(undo=True):
            adopt(reader, dict(self.settings))
            Guard(purpose).require(reader, self.sql)
            if not self.values:
                yield self.sql
                return
            reader.run(f"PREPARE {_PREPARED_NAME} AS {self.sql}")
            try:
                with reader.attempt(undo=True):
                    yield f"EXECUTE {_PREPARED_NAME}({', '.join(self._arguments(reader))})"
            finally:
                with suppress(CannotSee):  # A prepared statement outlives the transaction.
                    reader.run(f"DEALLOCATE {_PREPARED_NAME}")

    def _arguments(self, reader: Reader) -> Iterator[str]:
        ((types,),) = reader.run(_TYPES, (_PREPARED_NAME,))
        # A value of a domain is checked by the application's code.
        Guard(Purpose.RUN).require(reader, f"SELECT {', '.join(f'NULL::{type}' for type in types)}")
        for number, (value, type) in enumerate(zip(self.values, types, strict=True), 1):
            if value is not None:
                reader.set(f"pgmedic.value_{number}", value)
            yield "NULL" if value is None else f"pg_catalog.current_setting('pgmedic.value_{number}')::{type}"


def _explained(reader: Reader, options: str, statement: str) -> MeasuredPlan:
    document: dict[str, Any] = reader.run(f"EXPLAIN ({options}, VERBOSE, FORMAT JSON) {statement}")[0][0][0]
    return MeasuredPlan.of(document, "run")
