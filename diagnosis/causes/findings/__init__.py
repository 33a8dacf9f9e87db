"""What a cause kind is, and what its test finds."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Literal

from diagnosis.exhibits import Exhibit, Harm
from diagnosis.fixes.fix import Fix
from diagnosis.fixes.measures import Measure
from diagnosis.knowledge.chunks import Chunk, Step
from diagnosis.tools.observations import Observations
from diagnosis.tools.registry import defined_in
from monitor.artifacts import Artifact
from monitor.signals import Signal
from monitor.workload.statements import StatementLoad

OTHER = "other"
"""The kind of a finding that fits none of the named kinds."""
FAILING_WRITES, FAILING_LOGINS = 20, 10
"""The impact of causes that fail requests without keeping sessions busy, before `ServerSize.load_scale`."""


class Specificity(IntEnum):
    """Of the findings about one query, only the most specific are reported."""

    CHANGE = -1
    """A recorded change, before which the query was fast. Whatever else fits the query follows from it."""
    SPECIFIC = 0
    CIRCUMSTANTIAL = 1
    """It fits the facts, but so would other causes."""
    LAST_RESORT = 2
    """It only says where the time or the errors go."""
    ADVICE = 3
    """It was examined, does no harm, and is not heading for a limit. It is never reported as a cause."""


@dataclass(frozen=True)
class PlannedWork:
    """The rows that the planner expects a call to handle, beside what the calls were measured to cost."""

    rows: float
    statement: StatementLoad


@dataclass(frozen=True)
class Blame:
    """Which part of a query's time a finding accounts for. The module `shares` measures how large that part is."""

    query: Artifact
    part: Literal["query", "planning", "jit", "execution", "scans", "joins", "wide_joins", "subqueries"] = "execution"
    """`query` is all of its own work, with planning and JIT. The last three are nodes of its plan."""
    tables: tuple[str, ...] = ()
    """For `scans`: the tables or partitions, without their schemas."""
    with_jit: bool = False
    """Those nodes' estimated cost is why the plan is compiled."""


@dataclass(frozen=True)
class Finding:
    culprit: Artifact
    """The one object that is at fault."""
    database: str | None
    via: Artifact
    """The artifact through which the culprit causes the symptom. The evidence path passes it."""
    headline: str
    """The harm, as a report's title."""
    summary: str
    is_confirmed: bool
    """Its mechanism was measured. The module `certainty` may still take that back."""
    impact: float
    """In sessions kept busy or waiting, so that causes of different kinds can be ranked."""
    is_over: bool = False
    measure: Measure | None = None
    """How to tell whether a fix helped."""
    fixes: tuple[Fix, ...] = ()
    """The best first."""
    avoid: str | None = None
    """The tempting wrong fix. It follows the words "Do not"."""
    victims: frozenset[Artifact] = frozenset()
    """Explained by this finding, and so not worth a further look."""
    elsewhere: tuple[tuple[str, Artifact], ...] = ()
    """Objects of the cluster's members, each with its target, whose alerts are about this same trouble."""
    is_local: bool = False
    """For lag: it has a reason of its own, which no outage or failover elsewhere in the cluster explains."""
    variant: str = ""
    """Which form of its kind it is, where the precedence table treats the forms differently."""
    specificity: Specificity = Specificity.SPECIFIC
    exhibits: tuple[Exhibit, ...] = ()
    harm: Harm | None = None
    planned_work: PlannedWork | None = None
    """For a finding that rests on the planner's estimates."""
    explains: float | None = None
    """The measured share of its symptom that it accounts for. Under a half, it is not confirmed."""
    blames: Blame | None = None
    """For a slow query. It gives `explains`, unless a run with the cause taken away has."""
    is_estimate: bool = False
    """It would be confirmed, but that only the planner's estimates show it. It still explains other findings."""
    chain: tuple[str, ...] = ()
    """How it brings the symptom about: short clauses, each the reason for the one before, and the last its own."""
    as_effect: str = ""
    """If another finding explains it, that one takes over this sentence, and its first fix as a further one."""
    changes: tuple[str, ...] = ()
    """Sentences on what changed just before the onset and bears on it. The module `changes` adds a query's."""


Test = Callable[[Observations], Iterable[Finding]]


@dataclass(frozen=True)
class CauseKind:
    name: str
    topic: str
    summary: str
    chunk: Chunk
    test: Test

    @property
    def is_last_resort(self) -> bool:
        return self.name == OTHER


def cause(
    *,
    knowledge: str,
    steps: tuple[Step, ...],
    signals: tuple[Signal, ...] = (),
    is_last_resort: bool = False,
    module: str | None = None,
) -> Callable[[Test], CauseKind]:
    """Makes a cause kind of its test. The module's name is the kind, its folder the topic, its docstring the summary.

    `knowledge` is what an expert should know about it, and `steps` are the tool calls that gather its facts. The search
    takes them up when the incident shows one of the `signals`, or a signal that a step waits for. The findings of a
    last resort have the kind `other`. `module` is for a decorator that wraps this one.
    """

    def register(test: Test) -> CauseKind:
        home = sys.modules[module or test.__module__]
        topic, name = home.__name__.split(".")[-2:]
        chunk = Chunk(name.replace("_", " "), knowledge, signals, steps)
        return CauseKind(OTHER if is_last_resort else name, topic, (home.__doc__ or "").partition("\n")[0], chunk, test)

    return register


def advice(subject: Artifact, text: str) -> Finding:
    """For something that was examined and is harmless. A symptom about `subject` then counts as explained."""
    return Finding(subject, subject.database, subject, "", text, False, 0, specificity=Specificity.ADVICE)


@cache
def cause_kinds() -> tuple[CauseKind, ...]:
    return tuple(sorted(defined_in("diagnosis.causes", CauseKind), key=lambda kind: kind.chunk.name))
