"""Whether the watching role may read a table's rows."""

from dataclasses import dataclass

from monitor.db.catalog import Relation
from monitor.db.reader import Query, Reader


@dataclass(frozen=True)
class TableAccess:
    may_read: bool
    deleted: int
    """Rows, since its counters began."""


_QUERY = Query("table_access", TableAccess)


def access_to(reader: Reader, part: Relation) -> TableAccess:
    return next(iter(reader.rows(_QUERY, oid=part.oid)), TableAccess(False, 0))
