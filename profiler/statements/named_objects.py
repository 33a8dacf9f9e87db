"""What a statement names, told without planning it: that also works for one that fails, or whose table is locked."""

from dataclasses import dataclass
from functools import lru_cache

from sqlglot import exp

from monitor.db.catalog import NamedRelation, relations_named
from monitor.db.connection import Reader
from profiler.statements.reading_form import parseable
from profiler.statements.syntax import MAX_SQL_LENGTH, Unparsed, parse_statements

_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Copy)


@dataclass(frozen=True)
class Name:
    """As the catalog has it, without quotes."""

    schema: str | None
    name: str


@dataclass(frozen=True)
class Outline:
    relations: tuple[Name, ...] = ()
    """The one that it writes to first."""
    writes: bool = False
    assigned: frozenset[str] = frozenset()
    """The columns that an UPDATE sets."""


@lru_cache(maxsize=500)
def outline_of(text: str) -> Outline:
    try:
        # The head of a long or cut-off list of values still names its table.
        trees = parse_statements(parseable(text[:MAX_SQL_LENGTH]), is_lenient=True)
    except Unparsed:
        head, bracket, _ = text.partition("(")
        return outline_of(head) if bracket else Outline()
    nodes = [node for tree in trees for node in tree.walk()]
    write = next((node for node in nodes if isinstance(node, _WRITES)), None)
    written = write.this.find(exp.Table) if write and write.this else None
    own_names = {node.alias for node in nodes if isinstance(node, exp.CTE)}
    tables = [node for node in (written, *nodes) if isinstance(node, exp.Table) and node.name not in own_names]
    names = [
        Name(_folded(table.args["db"]) if table.db else None, _folded(table.this))
        for table in tables
        if isinstance(table.this, exp.Identifier)
    ]
    sides = [item.this for item in write.expressions if item.this] if isinstance(write, exp.Update) else []
    assigned = frozenset(_folded(name) for side in sides for name in side.find_all(exp.Identifier))
    return Outline(tuple(dict.fromkeys(names)), written is not None, assigned)


def _folded(identifier: exp.Identifier) -> str:
    return identifier.name if identifier.quoted else identifier.name.lower()


def resolve(reader: Reader, names: tuple[Name, ...]) -> list[NamedRelation]:
    """A bare name that several schemas have is taken as public's, or else left out."""
    found, resolved = relations_named(reader, {name.name for name in names}), []
    for name in names:
        fitting = [one for one in found if one.name == name.name and name.schema in (None, one.schema)]
        resolved += fitting if len(fitting) == 1 else [one for one in fitting if one.schema == "public"]
    return resolved


def written_relation(reader: Reader, text: str) -> NamedRelation | None:
    outline = outline_of(text)
    return next(iter(resolve(reader, outline.relations[:1])), None) if outline.writes else None
