"""A repair's side effects: the functions that it would call, and publications that would send its saved rows."""

from collections.abc import Iterable
from dataclasses import dataclass

from monitor.db.guard.known import is_known
from monitor.db.reader import Query, Reader


@dataclass(frozen=True)
class Call:
    place: str
    name: str
    is_built_in: bool
    extension: str | None
    only_computes: bool
    takes_raw_text: bool
    author: int
    """The role that decides what it does."""

    @property
    def is_harmless(self) -> bool:
        return is_known(
            self.name,
            is_built_in=self.is_built_in,
            extension=self.extension,
            only_computes=self.only_computes,
            takes_raw_text=self.takes_raw_text,
        )

    def __str__(self) -> str:
        return f"{self.place} calls {self.name}()"


_CODE_QUERY = Query("code_of_relations", Call)


def application_code(reader: Reader, relations: Iterable[int], types: Iterable[int] = ()) -> list[Call]:
    calls = reader.rows(_CODE_QUERY, relations=list(relations), types=list(types))
    return [call for call in calls if not call.is_harmless]


def publication_of_new_tables(reader: Reader, beside: int) -> str | None:
    """A publication that would include a new table in that schema. Its subscribers lack the table, and would stop."""
    listing = "SELECT quote_ident(pubname) FROM pg_publication WHERE puballtables"
    if not reader.run("SELECT to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL")[0][0]:
        found = reader.run(listing)
    else:
        schema = "(SELECT relnamespace FROM pg_class WHERE oid = %s::oid)"
        found = reader.run(
            f"{listing} OR oid IN (SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid = {schema})", (beside,)
        )
    return str(found[0][0]) if found else None
