"""Which faults are played, alone and together."""

import difflib
import os
import random
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from daemon.replay.fault import DECOY, Fault, all_faults
from daemon.replay.pipelines.faults import DRAWN, corpus_fault
from daemon.replay.pipelines.proposals import NOT_ALLOWED, PROPOSED, is_allowed, proposed_fault
from daemon.replay.tasks.dbt_history import history_fault
from daemon.replay.tasks.specs import BadField, Spec, read_specs, refusal
from monitor.errors import UsageError

SUITES = ("quick", "ops", "pipeline", "corpus", "regressions", "all")
CORPUS = Path(__file__).parent.with_name("corpus")
DBT = "dbt"
PAIRS, TRIPLES = 12, 6
CORES = 2
DECOY_SHARE = 0.5

_QUICK = (
    "core/blocking_session/idle_reader_ahead_of_a_migration",
    "core/missing_index/inner_side_of_a_join",
    "core/stale_statistics/batch_too_small_for_autoanalyze",
    "core/bad_setting/role_without_index_scans",
    "core/correlated_subquery/below_the_average_of_its_part",
    "core/deadlock/two_tables_in_opposite_orders",
    "core/xmin_holder/idle_with_a_snapshot",
    "core/replication_lag/replay_paused_on_one_of_two",
    "core/server_down/stopped_by_an_administrator",
    "core/slow_function/trigger_signs_every_change",
    "core/healthy/plain_pgbench",
    "warehouse/unit_drift/batch_in_another_unit/warm",
    "retailer/wrong_join_key/part_of_the_key/cold",
    "core/row_contention/one_counter_for_everybody+core/sequence_exhaustion/wide_sequence_behind_a_narrow_column",
)
# An open transaction would make the other fault a different one.
_CLASHES = ({"blocking_session", "table_bloat"},)


@dataclass(frozen=True)
class Task:
    name: str
    faults: tuple[Fault, ...]
    spec: Spec

    @property
    def causes(self) -> tuple[Fault, ...]:
        return tuple(fault for fault in self.faults if not fault.is_harmless)

    @property
    def is_about_data(self) -> bool:
        return self.faults[0].mode is not None

    @property
    def project(self) -> str:
        return self.name.partition("/")[0]

    @property
    def domain(self) -> str | None:
        return self.faults[0].domain if self.is_about_data else "operations"

    def environment(self, seed: int) -> str:
        """An operational fault builds its own, and a drawn one is new with each seed."""
        if self.project == DRAWN:
            return f"{self.name} {seed}"
        return self.project if self.is_about_data and self.project != DBT else self.name


@dataclass(frozen=True)
class Planned:
    task: Task
    seed: int

    @property
    def spec(self) -> Spec:
        """It gives this very task again."""
        return self.task.spec.model_copy(update={"seed": self.seed})

    @property
    def key(self) -> str:
        return self.spec.model_dump_json(exclude_none=True)


def planned(task: Task, seed: int = 0) -> Planned:
    return Planned(task, seed + (task.spec.seed or 0))


def task_named(name: str) -> Task:
    """A name is that of a fault, or of several with + between them."""
    return task_of(Spec(task=name))


def task_of(spec: Spec, folder: Path = Path()) -> Task:
    """Paths start from the `folder`."""
    is_proposed = spec.task.split("/")[1:2] == [PROPOSED]
    needed = {"repo", "commit"} if spec.task == DBT else {"sql"} if is_proposed else set()
    given = set(spec.model_dump(exclude_none=True)) - {"task", "seed", *(["setup"] if spec.task == DBT else [])}
    for field in sorted(needed ^ given):
        raise BadField(field, "This task needs it." if field in needed else "This task does not take it.")
    if spec.repo is not None and spec.commit is not None:
        setup = _path(folder, spec.setup) if spec.setup else None
        fault = history_fault(_path(folder, spec.repo), spec.commit, setup)
        return Task(fault.name, (fault,), spec)
    if spec.sql and not is_allowed(spec.sql):
        raise BadField("sql", f"It {NOT_ALLOWED}.")
    faults = []
    for name in spec.task.split("+"):
        found = proposed_fault(name, spec.sql) if spec.sql else all_faults().get(name) or corpus_fault(name)
        if found is None:
            raise BadField("task", f"There is no fault {name}: replay --list shows them.")
        if found in faults:
            raise BadField("task", f"It names {name} twice.")
        faults.append(found)
    if len(faults) > 1 and any(fault.mode for fault in faults):
        raise BadField("task", "A fault of wrong data is played alone: give each its own line.")
    if len(faults) > 1 and (exclusive := next((fault for fault in faults if fault.cores is None), None)):
        raise BadField("task", f"{exclusive.name} needs the server to itself: give it a line of its own.")
    return Task(spec.task, tuple(faults), spec)


def _path(folder: Path, written: str) -> Path:
    return folder / os.path.expanduser(written)  # noqa: PTH111, since Path's raises for an unknown user.


def _together(*faults: Fault) -> Task:
    return Task(name := "+".join(fault.name for fault in faults), faults, Spec(task=name))


def suite_tasks(suite: str, seed: int) -> list[Task]:
    if suite not in SUITES:
        raise UsageError(f"There is no suite {suite}: choose from {', '.join(SUITES)}.")
    if suite == "quick":
        return [task_named(name) for name in _QUICK]
    if suite in ("corpus", "regressions"):
        return read_tasks(CORPUS / f"{'tasks' if suite == 'corpus' else suite}.jsonl")
    alone = [_together(fault) for fault in all_faults().values() if fault.kind != DECOY]
    pipeline = [task for task in alone if task.is_about_data]
    ops = [*(task for task in alone if not task.is_about_data), *_combinations(random.Random(seed))]
    if suite == "all":
        return [*ops, *pipeline, *(task for task in suite_tasks("corpus", seed) if task.name not in all_faults())]
    return ops if suite == "ops" else pipeline


def _combinations(chance: random.Random) -> Iterator[Task]:
    combinable = [f for f in all_faults().values() if f.cores is not None and not f.is_harmless and not f.needs_history]
    for size in [2] * PAIRS + [3] * TRIPLES:
        while not _can_be_combined(drawn := chance.sample(combinable, size)):
            pass
        yield _together(*drawn)


def _can_be_combined(faults: list[Fault]) -> bool:
    kinds = [kind for fault in faults for kind in fault.kinds]
    settings = [name for fault in faults for name in fault.settings]
    is_distinct = len(set(kinds)) == len(kinds) and len(set(settings)) == len(settings)
    return is_distinct and sum(f.cores or 0 for f in faults) <= CORES and not any(c <= set(kinds) for c in _CLASHES)


def with_decoy(task: Task, chance: random.Random) -> tuple[Fault, ...]:
    """Only where the faults can share a server."""
    if any(fault.cores is None for fault in task.faults) or chance.random() >= DECOY_SHARE:
        return task.faults
    return (*task.faults, chance.choice([fault for fault in all_faults().values() if fault.kind == DECOY]))


def matching(tasks: list[Task], patterns: list[str]) -> list[Task]:
    """A pattern with no + in it picks only single faults."""

    def fits(task: Task, pattern: str) -> bool:
        return fnmatchcase(task.name, pattern) and ("+" in pattern or "+" not in task.name)

    for idle in (pattern for pattern in patterns if not any(fits(task, pattern) for task in tasks)):
        raise UsageError(f"No task matches {idle}: replay --suite all --list shows them.")
    return [task for task in tasks if any(fits(task, pattern) for pattern in patterns)]


def of_projects(tasks: list[Task], projects: list[str]) -> list[Task]:
    """A project is the first part of a task's name, or a domain."""

    def projects_of(task: Task) -> set[str | None]:
        return {task.project, task.domain}

    known = {name for task in tasks for name in projects_of(task) if name}
    for unknown in (name for name in projects if name not in known):
        near = difflib.get_close_matches(unknown, known, n=3) or sorted(known)[:8]
        raise UsageError(f"None of these tasks is of a project {unknown}: try {', '.join(near)}, or another --suite.")
    return [task for task in tasks if not projects_of(task).isdisjoint(projects)]


def read_tasks(path: Path) -> list[Task]:
    tasks = []
    for number, spec in read_specs(path):
        try:
            tasks.append(task_of(spec, path.parent))
        except BadField as problem:
            raise refusal(path, number, problem) from None
    if not tasks:
        raise UsageError(f"{path} has no task: put one on each line.")
    return tasks
