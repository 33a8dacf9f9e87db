"""Which target an alert is about."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from monitor.addresses import host_of, short_name
from monitor.alerting.alerts import OWN_LABEL, Alert
from monitor.collectors.base import Target
from monitor.config import is_loopback
from monitor.db.dsn import address_of

UNMATCHED = "(unmatched)"
"""The target of alerts that match none."""
_NAMING_LABELS = ("target", "ins", "pod", "instance", "ip", "server", "cnpg_cluster", "cls")
"""pgmedic's own rule file, Pigsty, CloudNativePG and postgres_exporter, from one server to a whole cluster."""


@dataclass(frozen=True)
class _Candidate:
    target: Target
    host: str
    port: str

    @property
    def match(self) -> dict[str, str]:
        return self.target.config.match

    def is_called(self, name: str) -> bool:
        """A host's short name stands for its long one, but two long ones must be the same."""
        # CloudNativePG names a cluster's service NAME-rw.
        own = (
            self.target.config.name.lower(),
            self.host,
            short_name(self.host),
            short_name(self.host).removesuffix("-rw"),
        )
        return name in own or short_name(name) == self.host


class Router:
    def __init__(self, targets: Sequence[Target]) -> None:
        self._candidates = [_candidate(target) for target in targets]

    def target_of(self, alert: Alert) -> str:
        """Where it could be either of two, it is neither: the wrong server's diagnosis would mislead."""
        labels, configs = alert.labels, [one.target.config for one in self._candidates]
        if labels.get(OWN_LABEL) in [config.name for config in configs]:
            return labels[OWN_LABEL]
        if len(configs) == 1:
            return configs[0].name
        if matching := [one for one in self._candidates if one.match and one.match.items() <= labels.items()]:
            most = max(len(one.match) for one in matching)
            left, is_told_apart = [one for one in matching if len(one.match) == most], True
        else:
            left, is_told_apart = self._named_by(labels)
        tests: list[Callable[[_Candidate], bool]] = [
            lambda one: _port_in(labels) == one.port,
            lambda one: bool(one.target.facts and labels.get("datname") in one.target.facts.databases),
        ]
        for test in tests:
            if narrowed := list(filter(test, left)):
                left, is_told_apart = narrowed, True
        return left[0].target.config.name if len(left) == 1 and is_told_apart else UNMATCHED

    def _named_by(self, labels: dict[str, str]) -> tuple[list[_Candidate], bool]:
        """Some rules drop the label that a target is matched by. Also returns whether any label names a server."""
        left = [one for one in self._candidates if _may_have(labels, one.match) and _port_in(labels) in ("", one.port)]
        if not (names := [name for label in _NAMING_LABELS if label in labels and (name := _host_in(labels[label]))]):
            return left, False
        return next(filter(None, ([one for one in left if one.is_called(name)] for name in names)), []), True


def _port_in(labels: dict[str, str]) -> str:
    return labels.get("server", "").rpartition(":")[2] if ":" in labels.get("server", "") else ""


def _may_have(labels: dict[str, str], match: dict[str, str]) -> bool:
    return all(labels.get(label, value) == value for label, value in match.items())


def _host_in(address: str) -> str | None:
    """None for an exporter's own idea of "here", which says nothing of where that is."""
    host = host_of(address)
    return None if host == "local" or host.startswith("/") or is_loopback(host) else host


def _candidate(target: Target) -> _Candidate:
    address = address_of(target.config.dsn)
    return _Candidate(target, _host_in(address) or socket.gethostname().lower(), address.rpartition(":")[2])
