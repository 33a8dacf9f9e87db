"""A suspicion about one object, and the corrections that would test it."""

from dataclasses import dataclass
from enum import IntEnum

from monitor.artifacts import Artifact
from monitor.signals import Flaw, Signal
from profiler.data.corrections.substitution import Substitution
from profiler.data.lineage.datasets import Dataset, Key

STOPPED_FEED = 0.75
"""The prior for a table that got rows every day until recently."""


class Evidence(IntEnum):
    """How much evidence there is for a suspicion before any trial."""

    GUESS = 0
    WEAK = 1
    """It is there, and may always have been."""
    STRONG = 2
    """It came in with one batch, or contradicts a name or a key."""
    NEW = 3
    """It was not there while the checks passed."""


class Method(IntEnum):
    EXCLUSION = 0
    """Leaves rows out. That makes many checks pass, whatever is wrong."""
    STAND_IN = 1
    """Puts in placeholder values, for the trial only."""
    REPAIR = 2


@dataclass(frozen=True)
class ValueLookup:
    """Another table's values, as a query with the columns key and value. It is joined as `lookup`."""

    relation: str
    query: str
    on: str

    @property
    def join(self) -> str:
        return f" LEFT JOIN ({self.query}) AS lookup ON lookup.key = {self.on}"


@dataclass(frozen=True)
class RowChange:
    """Its SQL is about the row `t`."""

    table: Dataset
    values: dict[str, str]
    where: str
    lookup: ValueLookup | None = None

    @property
    def source(self) -> str:
        return f"{self.table.name} AS t{self.lookup.join if self.lookup else ''}"

    @property
    def substitution(self) -> Substitution:
        columns = (
            f"CASE WHEN {self.where} THEN ({self.values[f.name]})::{f.type} ELSE t.{f.quoted} END AS {f.quoted}"
            if f.name in self.values
            else f"t.{f.quoted}"
            for f in self.table.fields
        )
        return Substitution({self.table.name: f"SELECT {', '.join(columns)} FROM {self.source}"})


@dataclass(frozen=True)
class Relabelling:
    column: str
    labels: dict[str, str]
    """From each new label to the one that the pipeline expects."""


@dataclass(frozen=True)
class Deduplication:
    key: tuple[str, ...]
    constraint: Key | None


@dataclass(frozen=True)
class Redefinition:
    old: str
    new: str
    is_restoring: bool = False


@dataclass(frozen=True)
class Renaming:
    names: dict[str, str]
    """From each column's name to the one that its readers use."""


@dataclass(frozen=True)
class Rebuilding:
    first: str | None
    last: str | None
    only_lags: bool
    """It lacks rows or repeats them, and holds none that its inputs no longer give."""


Correction = RowChange | Relabelling | Deduplication | Redefinition | Renaming | Rebuilding


@dataclass(frozen=True, eq=False)
class Variant:
    words: str
    """What it does, to follow "with": "those values divided by 100". No row value is in them."""
    method: Method
    substitution: Substitution
    correction: Correction | None = None
    is_known: bool = False
    """Evidence apart from the trial says that this is how it was."""
    doubt: str | None = None
    """Why the result may not be exactly right, even if every check passes."""
    is_proved: bool = False
    """Another column or table has these values, and agrees in every correct row; or a key forbids the duplicates."""


@dataclass(frozen=True)
class Location:
    """It was found by following one symptom's rows, or measured directly, and so stands without a trial."""

    symptom: str
    """The name of its check."""
    is_firm: bool
    is_rival: bool = False
    """It is the second of two readings."""
    passed: frozenset[str] = frozenset()
    """The relations whose failing rows are just what their queries give, so that their anomalies are only effects."""
    is_of_repeats: bool = False
    is_of_nulls: bool = False
    is_by_elimination: bool = False
    missing_from: str | None = None
    """The table that has no row for the failing rows' keys."""
    stopped_with: tuple[str, ...] = ()
    """The other sources of its schema that get no rows either."""


@dataclass(frozen=True, eq=False)
class Suspicion:
    flaw: Signal
    """A Flaw, or a name that one cause's own detector gives it."""
    grade: Evidence
    culprit: Artifact
    relation: str
    column: str | None
    summary: str
    """No row value is in it."""
    variants: tuple[Variant, ...]
    where: str | None = None
    """A condition on the row `t` that is true for the bad rows."""
    share: float = 0
    """The share of the table's rows that are bad."""
    prior: float = 0.5
    """Ranks suspicions that have equal evidence and explain equally much."""
    since: str | None = None
    was_there: bool = False
    """It was much the same in the last healthy snapshot."""
    parent: tuple[str, str] | None = None
    """The table and column in which orphans find no row."""
    set_aside: str | None = None
    """The table that a definition should no longer read, so that nothing about it is a fault."""
    alternative: str | None = None
    """Another explanation that fits the facts, and that no trial can rule out. The cause then stays suspected."""
    rows_differ: bool = False
    """Those that share a key are no copies, and may all be valid."""
    location: Location | None = None
    author: str | None = None
    """The unique id of the macro, ephemeral model or seed whose file holds the fault."""
    earlier_code: str | None = None
    """The author's, before the change."""

    @property
    def is_stopped_feed(self) -> bool:
        return self.flaw is Flaw.STALENESS and self.prior >= STOPPED_FEED


def changing(
    words: str,
    method: Method,
    change: RowChange,
    *,
    is_known: bool = False,
    doubt: str | None = None,
    is_proved: bool = False,
) -> Variant:
    correction = change if method is Method.REPAIR else None
    return Variant(words, method, change.substitution, correction, is_known, doubt, is_proved)


def with_typical_value(table: Dataset, column: str, value: str, where: str) -> Variant:
    return changing("a typical value in those rows", Method.STAND_IN, RowChange(table, {column: value}, where))


def without_rows(table: Dataset, where: str) -> Variant:
    rest = f"SELECT t.* FROM {table.name} AS t WHERE ({where}) IS NOT TRUE"
    return Variant("those rows left out", Method.EXCLUSION, Substitution({table.name: rest}))


def redefining(
    words: str,
    relation: str,
    old: str,
    new: str,
    *,
    is_restoring: bool = False,
    is_known: bool = False,
    doubt: str | None = None,
) -> Variant:
    return Variant(
        words,
        Method.REPAIR,
        Substitution(definitions={relation: new}),
        Redefinition(old, new, is_restoring),
        is_known,
        doubt,
    )
