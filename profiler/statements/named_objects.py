"""Looks up in the catalog the relations that a statement names."""

from monitor.db.catalog import NamedRelation, relations_named
from monitor.db.reader import Reader
from monitor.sql.names import Name, outline_of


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
