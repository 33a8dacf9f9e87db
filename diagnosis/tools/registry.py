"""What a tool is, and how the tools are found."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from diagnosis.tools.context import ToolContext
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Signal

Member = TypeVar("Member")
AnySignal = TypeVar("AnySignal", bound=Signal)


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
        """What the search should follow up: members of `Sign`, or words of the tool's own."""
        return frozenset()


def signs_if(holding: Mapping[AnySignal, object]) -> frozenset[AnySignal]:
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
    needs: Signal | None = None
    takes_sql: bool = False

    def fits(self, artifact: Artifact, signs: Collection[Signal]) -> bool:
        is_for_own_sql = self.takes_sql and artifact.type is ArtifactType.DATABASE
        return artifact.type in self.applies_to and (is_for_own_sql or self.needs in (None, *signs))


def tool(
    *applies_to: ArtifactType, needs: Signal | None = None, takes_sql: bool = False
) -> Callable[[ToolFunction], Tool]:
    """Makes an API of a function. Its docstring is the usage that a model reads.

    `needs` keeps it to the artifacts that have shown that sign.
    """

    def register(function: ToolFunction) -> Tool:
        category, group = function.__module__.split(".")[-2:]
        usage = " ".join((inspect.getdoc(function) or "").split())
        return Tool(category, group, function.__name__, usage, applies_to, function, needs, takes_sql)

    return register


def defined_in(package: str, kind: type[Member]) -> list[Member]:
    """The module-level values of that type, in every module under the package."""
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    modules = [importlib.import_module(one.name) for one in found]
    return list(dict.fromkeys(one for module in modules for one in vars(module).values() if isinstance(one, kind)))


@cache
def registered_tools() -> dict[str, Tool]:
    """A tool that several causes use is under diagnosis/tools. Any other may be in its cause's own module."""
    tools: dict[str, Tool] = {}
    for found in (*defined_in("diagnosis.tools", Tool), *defined_in("diagnosis.causes", Tool)):
        if (first := tools.setdefault(found.name, found)) is not found:
            modules = f"{first.function.__module__} and {found.function.__module__}"
            raise ValueError(f"{modules} both define the tool {found.name}: rename one")
    return tools
