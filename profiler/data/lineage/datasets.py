"""Tables and views, as the catalog defines them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

from pydantic import TypeAdapter

from monitor.artifacts import Artifact, ArtifactType
from monitor.data.reader import DataReader
from monitor.db.reader import Query, Reader
from monitor.sql.tokens import has_phrase, words_of

Family = Literal["integer", "number", "time", "text", "flag", "json", "other"]


@dataclass(frozen=True)
class Field:
    name: str
    quoted: str
    number: int
    type: str
    family: Family
    is_nullable: bool
    is_generated: bool

    @property
    def is_numeric(self) -> bool:
        return self.family in ("integer", "number")

    def is_comparable_with(self, other: "Field") -> bool:
        return (self.is_numeric and other.is_numeric) or self.family == other.family


@dataclass(frozen=True)
class Key:
    name: str
    """Quoted, and without its table."""
    kind: Literal["p", "u", "i", "f"]
    """Primary key, unique constraint, unique index or foreign key."""
    is_valid: bool
    definition: str
    columns: tuple[str, ...]
    parent: str | None = None
    parent_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    oid: int
    name: str
    """As an artifact id spells it."""
    schema: str
    bare_name: str
    kind: str
    options: tuple[str, ...]
    definition: str | None
    rule_digest: str | None
    """Stays the same when something that the view reads is only renamed."""
    has_side_effects: bool
    """A write to it runs triggers or rules, or reaches other tables."""
    referenced: tuple[str, ...]
    """The columns that foreign keys point at."""
    fields: tuple[Field, ...]
    keys: tuple[Key, ...]
    depends_on: tuple[tuple[str, str | None], ...]
    bindings: tuple[str, ...] | None = None
    """The operators, once for each use, and the functions that a view's text resolved to. None in an older record."""
    operator_schemas: tuple[str, ...] = ()
    """The quoted schemas of its operators that are not built in."""

    @property
    def is_table(self) -> bool:
        return self.kind in "rpf"

    @cached_property
    def columns(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}

    @property
    def unique_keys(self) -> list[tuple[str, ...]]:
        return [key.columns for key in sorted(self.keys, key=lambda key: key.kind != "p") if key.kind != "f"]

    def artifact(self, database: str) -> Artifact:
        return Artifact(ArtifactType.TABLE if self.is_table else ArtifactType.VIEW, self.name, database)

    def column_artifact(self, column: str, database: str) -> Artifact:
        return Artifact(ArtifactType.COLUMN, f"{self.name}.{self.columns[column].quoted}", database)

    def listed(self, columns: tuple[str, ...] | list[str], prefix: str = "") -> str:
        return ", ".join(prefix + self.columns[column].quoted for column in columns)


@dataclass(frozen=True)
class Listed:
    name: str
    bare_name: str
    kind: str
    columns: list[str]
    schema: str


@dataclass(frozen=True)
class _Value:
    value: Any


_DATASET = TypeAdapter(Dataset)
_DATASET_QUERY = Query("dataset", _Value)
_DEPENDENTS_QUERY = Query("dependent_views", _Value)
_LISTING_QUERY = Query("user_relations", Listed)


def read_dataset(reader: DataReader | Reader, name: str) -> Dataset | None:
    return next((_DATASET.validate_python(row.value) for row in reader.rows(_DATASET_QUERY, name=name)), None)


def views_reading(reader: DataReader, name: str) -> list[str]:
    return [row.value for row in reader.rows(_DEPENDENTS_QUERY, name=name)]


def list_relations(reader: DataReader) -> list[Listed]:
    return reader.rows(_LISTING_QUERY)


def hides_operators(definition: str) -> bool:
    """Whether the server's text of a view has a comparison whose operator only the search_path decides."""
    is_simple_case = any(word == "case" and after != "when" for word, after in pairwise(words_of(definition)))
    return is_simple_case or has_phrase(definition, "using (", "is distinct from", "nullif (", ") in ( select")


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    """For a session with standard_conforming_strings on, as ours are."""
    return "'" + str(value).replace("'", "''") + "'"
