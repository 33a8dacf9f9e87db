"""How much of a table is dead rows or free space."""

from monitor.collectors.relations import NOTABLE_DEAD_SHARE
from monitor.db.catalog import Relation, Table
from monitor.db.reader import Reader
from monitor.db.role_functions import column_shapes
from profiler.plans.sampling import TableSample
from profiler.plans.table_access import access_to

MIN_PAGES = 100
MIN_DEAD_ROWS = 2000
PAGE_BYTES, ROW_OVERHEAD_BYTES = 8192, 28
FEW_ROWS_A_PAGE = 15
THINNED_FACTOR = 3
"""Times the pages for each row that the last VACUUM or ANALYZE found."""


def dead_share(part: Relation) -> float:
    return part.dead_rows / max(1, part.dead_rows + part.live_rows)


def may_be_bloated(table: Table) -> bool:
    """By the counters alone. After a vacuum they show no dead rows, but few live ones for the pages."""
    return any(
        (part.dead_rows >= MIN_DEAD_ROWS and dead_share(part) >= NOTABLE_DEAD_SHARE)
        or (part.pages >= MIN_PAGES and max(part.live_rows, part.planner_rows) < FEW_ROWS_A_PAGE * part.pages)
        or _has_thinned(part)
        for part in table.parts
    )


def _has_thinned(part: Relation) -> bool:
    """It has grown, and no counter has the rows for that. It is all that shows while track_counts is off."""
    if part.pages < MIN_PAGES or part.planner_rows <= 0 or not part.planner_pages:
        return False
    return (
        part.pages / max(part.live_rows, part.planner_rows) >= THINNED_FACTOR * part.planner_pages / part.planner_rows
    )


def filled_share(reader: Reader, part: Relation) -> float | None:
    """Of the room that its fillfactor allows, by a sample or else the counters. None if small or unknown."""
    width = sum(shape.width * (1 - shape.null_share) for shape in column_shapes(reader, part.oid).values())
    if not width or part.pages < MIN_PAGES:
        return None
    fillfactor = float(dict(option.split("=", 1) for option in part.options).get("fillfactor", 100)) / 100
    if access_to(reader, part).may_read:
        rows = TableSample(reader, [part], (), {}).table_rows
    elif part.vacuumed_at or part.analyzed_seconds_ago is not None:
        rows = part.live_rows
    else:  # The counter of live rows starts from zero at a reset, and nothing has corrected it since.
        return None
    return min(1.0, rows * (width + ROW_OVERHEAD_BYTES) / (part.pages * PAGE_BYTES * fillfactor))
