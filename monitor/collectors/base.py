"""What a collector is, and what it is given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal

from monitor.config import MonitorConfig, TargetConfig
from monitor.connection import Server
from monitor.errors import BlindSpot, Unreachable
from monitor.facts import ServerFacts
from monitor.history import History, Stream
from monitor.signals import Metric, Reading


@dataclass
class Target:
    """A watched cluster."""

    config: TargetConfig
    intervals: MonitorConfig
    server: Server
    history: History
    facts: ServerFacts | None = None
    postmaster_pid: int | None = None
    """Set once a backend is proved to be a process of this host."""

    def known_facts(self) -> ServerFacts:
        if self.facts is None:
            raise Unreachable("The server has not been reached yet: check the DSN.")
        return self.facts

    def databases(self) -> list[str]:
        """Those that are watched and that the role may enter."""
        facts = self.known_facts()
        return [name for name in facts.databases if self.config.watches(name) and name not in facts.closed_databases]


class Collector(ABC):
    """Reads one thing, records its detail in history, and returns its metrics."""

    name: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]] = ()
    cadence: ClassVar[Literal["sessions", "counters", "catalog"]] = "counters"
    is_paced: ClassVar[bool] = False
    """Its cost grows with the catalog, so it runs less often where it is expensive."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.blind_spots: list[BlindSpot] = []

    @abstractmethod
    def collect(self, now: float) -> list[Reading] | None:
        """None when nothing could be measured yet, as on the first read of a counter."""

    def close(self) -> None:  # noqa: B027 - most collectors hold nothing open
        pass

    @classmethod
    @cache
    def stream(cls) -> Stream[list[Reading]]:
        return Stream(f"metrics.{cls.name}", list[Reading])
