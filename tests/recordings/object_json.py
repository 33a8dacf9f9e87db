"""pgmedic's objects as JSON, and back.

An object is stored once, in a table, under its class's name and not its module's, so a class may move. A field that
has gone is skipped, and a new field takes its default.
"""

import dataclasses
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import cache, cached_property

import networkx as nx
from pydantic import BaseModel
from sqlglot import exp

from diagnosis.tools.registry import Observation
from monitor.artifacts import Artifact
from monitor.errors import CannotSee
from profiler.data.lineage.columns import Lineage
from profiler.graph.artifact_graph import ArtifactGraph

PACKAGES = ("diagnosis", "profiler", "monitor")
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS = {"dict": dict, "defaultdict": dict, "Counter": Counter}


class Outdated(Exception):
    """The code has changed in a way that the stored objects cannot follow."""


class Encoder:
    def __init__(self):
        self.table = []
        self._numbers = {}
        self._kept = []  # So that no id is used twice.

    def encode(self, value):
        """Anything but a JSON scalar or a list becomes {tag: content}."""
        tag = type(value).__name__
        if isinstance(value, Enum):
            return {"enum": [tag, value.name]}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list):
            return [self.encode(one) for one in value]
        if tag in _COLLECTIONS:
            return {tag: [self.encode(one) for one in value]}
        if tag in _MAPPINGS:
            return {tag: [[self.encode(key), self.encode(one)] for key, one in value.items()]}
        if isinstance(value, datetime):
            return {"datetime": value.isoformat()}
        if isinstance(value, exp.Expr):
            return {"sql": value.dump()}
        if isinstance(value, nx.DiGraph):
            return {"graph": self.encode([list(value.nodes(data=True)), list(value.edges(data=True))])}
        if isinstance(value, Observation):  # Nothing else refers to it, and it compresses better without a number.
            return {"inline": self._row_of(value)}
        key = value if isinstance(value, Artifact) else id(value)
        if key not in self._numbers:
            self._numbers[key] = number = len(self.table)
            self._kept.append(value)
            self.table.append(None)
            self.table[number] = self._row_of(value)
        return {"object": self._numbers[key]}

    def _row_of(self, value):
        return [type(value).__name__, {name: self.encode(one) for name, one in _fields_of(value).items()}]


def _fields_of(value):
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, ArtifactGraph):
        return vars(value)
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"A {type(value).__name__} cannot be recorded: make it a dataclass, or add it to {__name__}.")
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # A Lineage reads the live server. In its place, keep the answers that the object gets from it.
    if live := [name for name, one in fields.items() if isinstance(one, Lineage)]:
        fields |= dict.fromkeys(live)
        for name in _cached_properties(type(value)):
            with suppress(CannotSee):
                fields[name] = getattr(value, name)
    return fields


def _cached_properties(kind):
    return [name for name, member in vars(kind).items() if isinstance(member, cached_property)]


class Decoder:
    """It builds an object when it is first asked for, so what only a removed tool returned does no harm."""

    def __init__(self, table):
        self._table, self._built = table, {}

    def decode(self, stored):
        if isinstance(stored, list):
            return [self.decode(one) for one in stored]
        if not isinstance(stored, dict):
            return stored
        ((tag, content),) = stored.items()
        match tag:
            case "object":
                return self._built[content] if content in self._built else self._build(*self._table[content], content)
            case "inline":
                return self._build(*content)
            case "enum":
                return _class_named(content[0], frozenset(content[1:]))[content[1]]
            case "datetime":
                return datetime.fromisoformat(content)
            case "sql":
                return exp.Expr.load(content)
            case "graph":
                graph, (nodes, edges) = nx.DiGraph(), self.decode(content)
                graph.update(edges, nodes)
                return graph
        items = self.decode(content)
        return _MAPPINGS[tag](dict(items)) if tag in _MAPPINGS else _COLLECTIONS[tag](items)

    def _build(self, name, stored, number=None):
        kind = _class_named(name, frozenset(stored))
        if issubclass(kind, BaseModel):
            known = {field: self.decode(one) for field, one in stored.items() if field in kind.model_fields}
            self._built[number] = kind.model_validate(known)
            return self._built[number]
        self._built[number] = built = object.__new__(kind)  # Before its fields, which may refer back to it.
        for field, one in stored.items():
            if kind is ArtifactGraph or field in _members_of(kind):
                object.__setattr__(built, field, self.decode(one))
        for field in dataclasses.fields(kind) if kind is not ArtifactGraph else ():
            if field.name not in stored:
                object.__setattr__(built, field.name, _default_of(kind, field))
        return built


def _default_of(kind, field):
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise Outdated(f"{kind.__name__}.{field.name} is not in this recording: give it a default, or record again.")
    return field.default


@cache
def _members_of(kind):
    if issubclass(kind, Enum):
        return frozenset(kind.__members__)
    if issubclass(kind, BaseModel):
        return frozenset(kind.model_fields)
    return frozenset([*getattr(kind, "__dataclass_fields__", ()), *_cached_properties(kind)])


@cache
def _class_named(name, members):
    """Of two classes with one name, the one that has more of the members."""
    if not (found := _classes()[name]):
        raise Outdated(f"There is no class {name} any more: rename it in the recordings too, or record again.")
    return max(found, key=lambda kind: len(members & _members_of(kind)))


@cache
def _classes():
    """Those of the modules that are loaded, so the tools and causes must be."""
    found = defaultdict(list)
    for name, module in list(sys.modules.items()):
        for member in vars(module).values() if name.partition(".")[0] in PACKAGES else ():
            if isinstance(member, type) and member.__module__ == name:
                found[member.__name__].append(member)
    return found
