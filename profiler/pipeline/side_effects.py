"""What else a repair would set off: functions that it would call, and publications that would send its originals."""

from collections.abc import Iterable
from dataclasses import dataclass

from monitor.connection import Query, Reader
from monitor.guard.known import is_known_built_in, is_known_in_extension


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
        """An application's own function can do anything, whatever it is declared as."""
        if self.takes_raw_text or self.name == "pg_input_is_valid":  # Either can be told to run any domain's checks.
            return False
        if self.extension:
            return self.only_computes or is_known_in_extension(self.extension, self.name)
        return self.is_built_in and (self.only_computes or is_known_built_in(self.name))

    def __str__(self) -> str:
        return f"{self.place} calls {self.name}()"


_CODE_QUERY = Query("code_of_relations", Call)


def application_code(reader: Reader, relations: Iterable[int], types: Iterable[int] = ()) -> list[Call]:
    calls = reader.rows(_CODE_QUERY, relations=list(relations), types=list(types))
    return [call for call in calls if not call.is_harmless]


def publication_of_new_tables(reader: Reader, beside: int) -> str | None:
    """One that would take in a new table in that table's schema. Its subscribers lack the table, and would stop."""
    listing = "SELECT quote_ident(pubname) FROM pg_publication WHERE puballtables"
    if not reader.run("SELECT to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL")[0][0]:
        found = reader.run(listing)
    else:
        schema = "(SELECT relnamespace FROM pg_class WHERE oid = %s::oid)"
        found = reader.run(
            f"{listing} OR oid IN (SELECT pnpubid FROM pg_publication_namespace WHERE pnnspid = {schema})", (beside,)
        )
    return str(found[0][0]) if found else None
