"""One way of damaging a pipeline, and the operators that find such ways in any environment."""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from daemon.replay.pipelines.environment import Environment

LOAD = "load"
"""In place of an object: the victim's loading statement, whose id only the server knows."""


@dataclass(frozen=True)
class Damage:
    victim: str
    objects: tuple[str, ...]
    statements: tuple[str, ...]
    is_fixable: bool = True
    """The right values still exist."""
    rows: str | None = None
    """For a source table: the damaged rows, which may have arrived so instead of being updated."""
    leaves_stale: bool = False
    """What is stored downstream is not rebuilt by a routine run."""
    cold_objects: tuple[str, ...] = ()
    """Objects that are also accepted in `cold` mode, where there is no history."""


@dataclass(frozen=True)
class Site:
    environment: Environment
    chance: random.Random
    types: Mapping[tuple[str, str], str] = field(default_factory=dict)
    """By relation and column."""


@dataclass(frozen=True)
class Operator:
    kind: str
    name: str
    find: Callable[[Site], Iterator[Damage]]


def operator(kind: str) -> Callable[[Callable[[Site], Iterator[Damage]]], Operator]:
    return lambda find: Operator(kind, find.__name__, find)
