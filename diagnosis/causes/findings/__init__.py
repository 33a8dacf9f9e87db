"""What a cause kind is, and what its test finds."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from types import ModuleType

from diagnosis.exhibits import Exhibit, Harm
from diagnosis.fixes.fix import Fix
from diagnosis.fixes.measures import Measure
from diagnosis.knowledge.chunks import Chunk
from diagnosis.tools.observations import Observations
from diagnosis.tools.registry import Observation
from monitor.artifacts import Artifact
from monitor.workload.statements import StatementLoad


class Specificity(IntEnum):
    """Of the findings that concern one statement, only those of the best standing are reported."""

    SPECIFIC = 0
    CIRCUMSTANTIAL = 1
    """It fits the facts, and so would other things."""
    LAST_RESORT = 2
    """Only where the time or the errors were followed to."""
    ADVICE = 3
    """It was looked into, and neither hurts nor heads for a limit. It is never a cause."""


@dataclass(frozen=True)
class PlannedWork:
    """The rows that the planner expects a call to handle, beside what the calls were measured to cost."""

    rows: float
    statement: StatementLoad


@dataclass(frozen=True)
class Finding:
    culprit: Artifact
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
    fixes: tuple[Fix, ...] = ()
    """The best first."""
    avoid: str | None = None
    victims: frozenset[Artifact] = frozenset()
    """Explained by this finding, and so not worth a further look."""
    explains: tuple[str, ...] = ()
    """As its kind's `explains`, for this finding alone."""
    effect_of: tuple[str, ...] = ()
    """Kinds that explain it wherever they are found."""
    specificity: Specificity = Specificity.SPECIFIC
    exhibits: tuple[Exhibit, ...] = ()
    harm: Harm | None = None
    planned_work: PlannedWork | None = None
    """For a finding that rests on the planner's estimates."""
    ranks_last: bool = False
    """It explains no other finding, and so never comes before one."""


@dataclass(frozen=True)
class CauseKind:
    name: str
    chunk: Chunk
    needs: tuple[type[Observation], ...]
    test: Callable[[Observations], Iterable[Finding]]
    explains: tuple[str, ...] = ()
    """Kinds that are its effects when they are found through the same artifact."""


def advice(subject: Artifact, text: str) -> Finding:
    return Finding(subject, subject.database, subject, "", text, False, 0, specificity=Specificity.ADVICE)


def cause_modules() -> list[ModuleType]:
    package = importlib.import_module("diagnosis.causes")
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    modules = [importlib.import_module(one.name) for one in found]
    return sorted((module for module in modules if hasattr(module, "KIND")), key=lambda m: m.__name__.split(".")[-1])


@cache
def cause_kinds() -> tuple[CauseKind, ...]:
    """Each module of diagnosis.causes defines one, as KIND. Those of kind `other` share its name."""
    return tuple(module.KIND for module in cause_modules())
