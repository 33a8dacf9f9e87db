"""Chooses among a setting's candidate values by running a read-only statement under each, with SET LOCAL."""

import time
from contextlib import suppress
from dataclasses import dataclass

from daemon.progress import Progress
from diagnosis.fixes.actions.settings import SetSetting, SizeRange
from monitor import units
from monitor.db.guard.rules import Guard, Purpose
from monitor.db.reader import Reader
from monitor.errors import CannotSee, Refused
from monitor.sql.names import outline_of
from monitor.sql.tokens import parameter_numbers
from monitor.watcher import Watcher
from profiler.plans.explain import Plan, adopt, plan_statement
from profiler.window import Window

RECENT_SECONDS = 900
SLOWEST_SECONDS = 3
"""A statement that takes longer is not run again for a trial."""
ROUNDS = 2
AS_GOOD = 1.1


@dataclass(frozen=True)
class Run:
    seconds: float
    spills: bool

    def __str__(self) -> str:
        return f"{units.duration(self.seconds)}{' on disk' if self.spills else ''}"


def values_to_try(action: SetSetting, watcher: Watcher, progress: Progress) -> tuple[list[SetSetting], str | None]:
    """The best value and the trial's results. If no trial is possible, the values to try on the live load, in order."""
    if (knob := action.knob) is None:
        return [action], None
    candidates = knob.candidates or (knob.estimate,)
    with suppress(CannotSee):
        if runs := _tried(action, knob, candidates, watcher, progress):
            now, tried = runs[0], dict(zip(candidates, runs[1:], strict=True))
            figures = ", ".join([f"{now} now", *(f"{run} at {size} MB" for size, run in tried.items())])
            fitting = {size: run.seconds for size, run in tried.items() if not run.spills}
            if not fitting or min(fitting.values()) > AS_GOOD * now.seconds:
                raise Refused(f"No value did better in a trial ({figures}), so nothing was changed.")
            best = min(size for size, seconds in fitting.items() if seconds <= AS_GOOD * min(fitting.values()))
            return [action.at(best)], f"In a trial it took {figures}."
    return [action.at(size) for size in candidates if size >= knob.estimate], None


def _tried(
    action: SetSetting, knob: SizeRange, candidates: tuple[int, ...], watcher: Watcher, progress: Progress
) -> list[Run] | None:
    """One run with the current value, and then one with each candidate."""
    if knob.query is None:
        return None
    target, now = watcher.target, time.time()
    statement = Window(target.history, now - RECENT_SECONDS, now).statement(knob.query)
    if not statement or not statement.example or statement.latency > SLOWEST_SECONDS:
        return None
    if parameter_numbers(statement.example.query) or outline_of(statement.example.query).writes:
        return None
    with target.server.read(knob.query.database, passing=True) as reader:
        plan = plan_statement(reader, statement, guesses_types=False)
        if parameter_numbers(plan.form.sql):
            return None
        progress(f"Trying {action.name} at {', '.join(map(str, candidates))} MB, in pgmedic's own session.")
        reader.set("statement_timeout", f"{3 * SLOWEST_SECONDS}s")
        values: list[dict[str, str]] = [{}, *({action.name: f"{size}MB"} for size in candidates)]
        # In turns, so that a busy moment does not fall on one value alone.
        rounds = [[_run(reader, plan, value) for value in values] for _ in range(ROUNDS)]
    runs = [min(own, key=lambda run: run.seconds) for own in zip(*rounds, strict=True)]
    return runs if runs[0].spills else None


def _run(reader: Reader, plan: Plan, value: dict[str, str]) -> Run:
    with reader.attempt(undo=True):
        adopt(reader, plan.settings | value)
        Guard(Purpose.RUN).require(reader, plan.form.sql)
        (((explained,),),) = reader.run(f"EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) {plan.form.sql}")
    return Run(explained["Execution Time"] / 1000, explained["Plan"]["Temp Written Blocks"] > 0)
