"""Columns that have another name than their readers use."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

from monitor.db.reader import Query
from monitor.signals import Flaw
from monitor.sql.names import names_in
from profiler.data.corrections.substitution import Substitution
from profiler.data.corrections.suspicions import Evidence, Method, Renaming, RowChange, Suspicion, Variant, changing
from profiler.data.lineage.columns import Lineage
from profiler.data.lineage.datasets import Dataset, quoted
from profiler.data.lineage.naming import similarity
from profiler.data.profiles.snapshots import Definition

MIN_SIMILARITY = 0.5


@dataclass(frozen=True)
class _Text:
    key: str
    text: str


_FUNCTIONS_QUERY = Query("functions_with_word", _Text)
_STATEMENTS_QUERY = Query("statements_with_word", _Text)


def renamed_since(dataset: Dataset, before: Dataset) -> dict[str, str]:
    """From each new name to the old one."""
    is_rebuilt_alike = [field.type for field in dataset.fields] == [field.type for field in before.fields]
    is_reordered = dataset.oid != before.oid and set(dataset.columns) == set(before.columns)
    if is_reordered or (dataset.oid != before.oid and not is_rebuilt_alike):
        return {}
    old = {field.number: field.name for field in before.fields}
    return {
        field.name: old[field.number] for field in dataset.fields if old.get(field.number, field.name) != field.name
    }


def users_of_name(lineage: Lineage, dataset: Dataset, column: str) -> list[str]:
    """The statements, functions and models whose text names it. Views follow a rename by themselves."""

    def names_it(text: str) -> bool:
        return column.lower() in text.lower() and {column, dataset.bare_name} <= names_in(text, in_strings=True)

    target, word = lineage.target, column.lower()
    texts = {f"model {node.name}": node.compiled_code or "" for node in lineage.project.of_type("model")}
    texts |= {f"function {one.key}": one.text for one in lineage.reader.rows(_FUNCTIONS_QUERY, word=word)}
    if home := target.statements_home:
        with target.server.read(home.database) as reader:
            found = reader.rows(_STATEMENTS_QUERY, schema=home.schema, database=lineage.database, word=word)
        texts |= {f"query {one.key}": one.text for one in found}
    return [user for user, text in texts.items() if names_it(text)]


def _suspicion(
    lineage: Lineage, dataset: Dataset, name: str, grade: Evidence, summary: str, variants: list[Variant]
) -> Suspicion:
    step = lineage.step(dataset.name)
    culprit = (
        step.artifact
        if step and (step.model or not dataset.is_table)
        else dataset.column_artifact(name, lineage.database)
    )
    return Suspicion(Flaw.NAMES, grade, culprit, dataset.name, name, summary, tuple(variants), prior=0.95)


def find_missing_column(
    lineage: Lineage, dataset: Dataset, missing: str, earlier: list[Definition]
) -> Iterator[Suspicion]:
    """A view keeps a column's original name as its alias, so it can show a rename that history missed."""
    if missing in dataset.columns:
        return
    recorded = [new for one in earlier for new, old in renamed_since(dataset, one.dataset).items() if old == missing]
    steps = (
        step for reader in lineage.readers(dataset.name) if (step := lineage.step(reader)) and step.output.definition
    )
    remembered = [ref[1] for step in steps if (ref := step.passed_on(missing)) and ref[0] == dataset.name]
    alike = [
        name
        for name in dataset.columns
        if max(similarity(name, missing), SequenceMatcher(None, name, missing).ratio() - 0.15) >= MIN_SIMILARITY
    ]
    grade, how = (
        (Evidence.NEW, "was")
        if recorded
        else (Evidence.STRONG, "was, judging by a view that reads it,")
        if remembered
        else (Evidence.WEAK, "may have been")
    )
    for name in (recorded or remembered)[:1] or alike:
        field = dataset.columns[name]
        both = Substitution(
            {dataset.name: f"SELECT t.*, t.{field.quoted} AS {quoted(missing)} FROM {dataset.name} AS t"}
        )
        doubt = "the names are only similar, and the failing query may have a typo" if grade is Evidence.WEAK else None
        variant = Variant("its old name", Method.REPAIR, both, Renaming({name: missing}), grade > Evidence.WEAK, doubt)
        summary = f"{dataset.name}.{field.quoted} {how} renamed from {quoted(missing)}, which a query still uses."
        yield _suspicion(lineage, dataset, name, grade, summary, [variant])


def find_reused_names(
    lineage: Lineage, dataset: Dataset, before: Dataset, earlier_texts: dict[str, str]
) -> Iterator[Suspicion]:
    """After a rename, views keep the same column while statements use the name, so they read different columns."""
    renamed = renamed_since(dataset, before)
    for name, old in renamed.items():
        if old not in dataset.columns:
            continue
        field, successor = dataset.columns[name], dataset.columns[old]
        if set(renamed) == set(renamed.values()):
            columns = ", ".join(f"t.{f.quoted} AS {quoted(renamed.get(f.name, f.name))}" for f in dataset.fields)
            back = Substitution({dataset.name: f"SELECT {columns} FROM {dataset.name} AS t"}, earlier_texts)
            variant = Variant("the names swapped back", Method.REPAIR, back, Renaming(renamed), is_known=True)
            summary = f"{dataset.name}.{field.quoted} and {successor.quoted} have swapped names."
        else:
            where = f"t.{field.quoted} IS NULL AND t.{successor.quoted} IS NOT NULL"
            change = RowChange(dataset, {name: f"t.{successor.quoted}"}, where)
            variant = changing(f"its NULLs filled from {successor.quoted}", Method.REPAIR, change, is_known=True)
            summary = (
                f"{dataset.name}.{field.quoted} was renamed from {successor.quoted}. "
                "Views still read it, while new rows fill the column that took that name."
            )
        yield _suspicion(lineage, dataset, name, Evidence.NEW, summary, [variant])
