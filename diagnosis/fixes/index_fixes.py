"""Fixes that build or drop indexes."""

import hashlib
import re
from collections.abc import Iterable

from diagnosis.fixes.actions.indexes import BuildIndex, DropIndexes, KeptIndex, NewIndex
from diagnosis.fixes.fix import Fix
from monitor import units
from monitor.db.catalog import Relation, Table
from monitor.sql.redaction import without_literals
from profiler.plans.index_design import IndexDesign

MAX_NAME_BYTES = 63
OUR_INDEX_NAME = re.compile(r"_[0-9a-f]{4}_idx$")
BLOCKING_BUILD = "build the index without CONCURRENTLY; that blocks writes until it is done."


def index_fix(design: IndexDesign, table: Table, database: str, search_path: str) -> Fix:
    parts = design.parts_without(table)
    # With some partitions indexed already, the parent would adopt those too, and our undo would drop them.
    needs_parent = table.relation.is_partitioned and len(parts) == len(table.parts) and all(p.depth == 1 for p in parts)
    action = BuildIndex(
        database=database,
        method=design.method,
        keys=design.spelled_keys,
        column_types={table.columns[name].bare_name: table.columns[name].type for name in design.columns},
        search_path=None if set(design.keys) <= set(design.columns) else search_path,
        parts=tuple(_new_index(part, design) for part in parts),
        parent=_new_index(table.relation, design) if needs_parent else None,
    )
    return Fix(
        action,
        "approval",
        title=f"build an index on {table.relation.name} ({without_literals(', '.join(design.keys))})",
        cost=(
            f"it reads {units.size(sum(part.size_bytes for part in parts))} twice, blocking neither reads nor writes. "
            "Each later write has one more index to update."
        ),
        expect="the query is several times faster as soon as the index is built.",
    )


def _new_index(relation: Relation, design: IndexDesign) -> NewIndex:
    """A name that needs no quotes, and whose hash keeps it from meeting another."""
    words = re.sub(r"[^a-z0-9]+", "_", f"{relation.bare_name} {' '.join(design.columns)}".lower()).strip("_0123456789")
    suffix = hashlib.sha256(f"{relation.name} {design.method} {design.spelled_keys}".encode()).hexdigest()[:4]
    name = f"{words[: MAX_NAME_BYTES - 9] or 'index'}_{suffix}_idx"
    return NewIndex(
        table=relation.name, table_oid=relation.oid, name=name, qualified_name=f"{relation.quoted_schema}.{name}"
    )


def dropping(table: Table, names: Iterable[str], database: str, *, are_needless: bool) -> DropIndexes:
    kept = []
    for index, *attached in map(table.family_of, names):
        leaves = {one.name: one.definition for one in attached if not one.is_partitioned}
        kept.append(
            KeptIndex(name=index.name, definition=index.definition, partitions=leaves if index.is_partitioned else None)
        )
    relation = table.relation
    return DropIndexes(
        database=database, table=relation.name, table_oid=relation.oid, indexes=tuple(kept), are_needless=are_needless
    )
