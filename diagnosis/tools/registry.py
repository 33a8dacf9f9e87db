"""What a tool is, and how the tools are found."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache

from diagnosis.tools.context import ToolContext
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Sign, Signal


@dataclass(frozen=True)
class Observation:
    """Facts about one artifact. Judging them is a cause's job."""

    subject: Artifact

    @property
    def summary(self) -> str:
        """Goes into prompts and reports, so it quotes no literal or row value."""
        raise NotImplementedError

    @property
    def signs(self) -> frozenset[Signal]:
        return frozenset()


def signs_if(holding: Mapping[Sign, object]) -> frozenset[Sign]:
    return frozenset(sign for sign, holds in holding.items() if holds)


ToolFunction = Callable[[ToolContext, Artifact], Observation]


@dataclass(frozen=True)
class Tool:
    category: str
    group: str
    name: str
    usage: str
    applies_to: tuple[ArtifactType, ...]
    function: ToolFunction
    needs: Sign | None = None
    takes_sql: bool = False

    def fits(self, artifact: Artifact, signs: Collection[Signal]) -> bool:
        is_for_own_sql = self.takes_sql and artifact.type is ArtifactType.DATABASE
        return artifact.type in self.applies_to and (is_for_own_sql or self.needs in (None, *signs))


def tool(
    *applies_to: ArtifactType, needs: Sign | None = None, takes_sql: bool = False
) -> Callable[[ToolFunction], Tool]:
    """Makes an API of a function. Its docstring is the usage that a model reads.

    `needs` keeps it to the artifacts that have shown that sign.
    """

    def register(function: ToolFunction) -> Tool:
        category, group = function.__module__.split(".")[-2:]
        usage = " ".join((inspect.getdoc(function) or "").split())
        return Tool(category, group, function.__name__, usage, applies_to, function, needs, takes_sql)

    return register


@cache
def registered_tools() -> dict[str, Tool]:
    package = importlib.import_module("diagnosis.tools")
    modules = [importlib.import_module(m.name) for m in pkgutil.walk_packages(package.__path__, "diagnosis.tools.")]
    return {found.name: found for module in modules for found in vars(module).values() if isinstance(found, Tool)}
