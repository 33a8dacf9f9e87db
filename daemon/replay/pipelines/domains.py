"""The business vocabulary of a generated pipeline."""

import csv
from dataclasses import dataclass
from functools import cache
from importlib import resources


@dataclass(frozen=True)
class Domain:
    name: str
    fact: str
    measures: tuple[str, ...]
    time: str
    label: str
    labels: tuple[str, ...]
    parents: tuple[str, ...]


@cache
def domains() -> tuple[Domain, ...]:
    _, *rows = csv.reader(resources.files(__package__).joinpath("domains.csv").read_text(encoding="utf-8").splitlines())
    return tuple(
        Domain(name, fact, tuple(measures.split("|")), time, label, tuple(labels.split("|")), tuple(parents.split("|")))
        for name, fact, measures, time, label, labels, parents in rows
    )
