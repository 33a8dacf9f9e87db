"""A sample of a table, with all that the anomaly detectors need to know about it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from monitor.signals import Signal
from profiler.data.corrections.suspicions import Evidence, Suspicion, Variant
from profiler.data.lineage.datasets import Dataset, Field, Key
from profiler.data.profiles.table_profile import TableProfile
from profiler.data.sampling.samples import RowSample


@dataclass(frozen=True)
class ExaminedTable:
    database: str
    sample: RowSample
    now: float
    wanted: Collection[str]
    """The columns that the checks depend on."""
    before: TableProfile | None = None
    defined_before: Dataset | None = None
    """Both from the last healthy snapshot."""
    expected_labels: dict[str, set[str]] = field(default_factory=dict)
    """By column: what the SQL downstream compares it with."""
    joined_on: tuple[tuple[str, ...], ...] = ()
    """The columns by which the SQL downstream looks its rows up."""
    expected_unique: tuple[tuple[str, ...], ...] = ()
    """The columns in which a check looks for duplicates."""
    former_keys: tuple[Key, ...] = ()
    """The keys of all its recorded definitions, the newest first."""
    other_sources: tuple[Dataset, ...] = ()
    """The other sources that the same checks depend on."""
    needs_recent_rows: bool = True

    @property
    def table(self) -> Dataset:
        return self.sample.table

    def name_of(self, column: Field) -> str:
        return f"{self.table.name}.{column.quoted}"

    def suspicion(
        self,
        flaw: Signal,
        grade: Evidence,
        column: Field,
        summary: str,
        variants: list[Variant],
        where: str | None,
        share: float = 0,
        prior: float = 0.5,
    ) -> Suspicion:
        culprit = self.table.column_artifact(column.name, self.database)
        return Suspicion(
            flaw, grade, culprit, self.table.name, column.name, summary, tuple(variants), where, share, prior
        )
