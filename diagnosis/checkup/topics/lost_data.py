"""Data that a crash, a failover or logical replication would lose."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from diagnosis.checkup.findings import Finding, Harm
from diagnosis.checkup.survey import Survey
from diagnosis.checkup.tables import FOREIGN_KEYS_QUERY, Part, Tables, WholeTable, sizes_of
from diagnosis.fixes.fix import by_hand
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.collectors.sizes import LARGE_BYTES
from monitor.db.reader import Query
from profiler.failures.explanation import briefly


class _Sequence(NamedTuple):
    name: str
    table_oid: int


class _Keyless(NamedTuple):
    oid: int
    publication: str
    usable_index: str | None


class _Subscription(NamedTuple):
    name: str
    slot: str | None
    tables: int


_SEQUENCES_QUERY = Query("checkup_unlogged_sequences", _Sequence)
_KEYLESS_QUERY = Query("checkup_keyless_published", _Keyless)
_DISABLED_QUERY = Query("checkup_disabled_subscriptions", _Subscription)


def find_unlogged_data(survey: Survey, database: str) -> Iterator[Finding]:
    tables = survey.tables(database)
    wholes = sorted((one for one in tables.wholes if not one.root.is_of_extension), key=lambda one: -one.least_bytes)
    candidates = [(whole, parts) for whole in wholes if (parts := list(filter(_may_hold_rows, whole.parts)))]
    filled = []
    with survey.read(database) as reader:
        sequences = reader.rows(_SEQUENCES_QUERY)
        for whole, parts in survey.worst("unlogged_table", candidates):
            sizes = {one.oid: one.least_bytes for one in parts}
            sizes |= {} if whole.is_locked else sizes_of(reader, list(sizes))
            if parts := [part for part in parts if sizes[part.oid]]:
                filled.append((whole, parts, sum(sizes.values())))
    for whole, parts, size in filled:
        yield _unlogged(survey, tables, whole, parts, size)
    for sequence in (one for one in sequences if one.table_oid in tables.parts):
        table = tables.parts[sequence.table_oid].name
        set_logged = f"ALTER SEQUENCE {sequence.name} SET LOGGED"
        yield Finding(
            "unlogged_sequence",
            Artifact(ArtifactType.SEQUENCE, sequence.name, database),
            "warning",
            Harm.OUTAGE,
            f"The sequence {sequence.name} is unlogged. After a crash or a failover it starts over, and repeats the "
            f"values that {table} already has.",
            (f"{table} takes its values from it, and is logged.",),
            (by_hand("make the sequence logged", "it is locked for a moment.", "it keeps its place.", set_logged),),
        )


def _may_hold_rows(part: Part) -> bool:
    """Its counters may be late, or may have been reset."""
    has_counters = part.inserted or part.deleted
    return part.is_unlogged and (part.live_rows > 0 or (not has_counters and part.planner_rows != 0))


def _unlogged(survey: Survey, tables: Tables, whole: WholeTable, parts: list[Part], size: float) -> Finding:
    referenced = defaultdict(list)
    for key in survey.rows(FOREIGN_KEYS_QUERY, whole.database):
        referenced[key.child].append(key.parent)
    ordered: dict[int, Part] = {}

    def add(part: Part, way: frozenset[int]) -> None:
        """A logged table cannot refer to an unlogged one."""
        for oid in referenced[part.oid]:
            if (parent := tables.parts.get(oid)) and parent.is_unlogged and oid not in way and oid not in ordered:
                add(parent, way | {oid})
        ordered[part.oid] = part

    for part in parts:
        add(part, frozenset([part.oid]))
    name, rows = whole.naming(parts), sum(part.rows for part in parts)
    others = " The unlogged tables that it refers to must go first." if len(ordered) > len(parts) else ""
    return Finding(
        "unlogged_table",
        whole.artifact,
        "warning",
        Harm.DATA_LOSS,
        f"The rows in {name} are unlogged. A crash deletes them, and no standby or base backup has them.",
        (f"That is {units.size(size)}{f', in about {rows:,.0f} rows' if rows > 0 else ''}.",),
        (
            by_hand(
                f"make {name} logged, or dismiss this if the rows can be loaded again",
                f"it rewrites {units.size(size)} through the WAL, and blocks reads and writes meanwhile.{others}",
                "the rows survive a crash, and writes get slower.",
                *briefly(*(f"ALTER TABLE {part.name} SET LOGGED" for part in ordered.values())),
                undo=tuple(f"ALTER TABLE {part.name} SET UNLOGGED" for part in reversed(ordered.values())),
            ),
        ),
        extent=size / (size + LARGE_BYTES),
        table=whole.name,
    )


def find_unreplicated(survey: Survey, database: str) -> Iterator[Finding]:
    tables, keyless = survey.tables(database), defaultdict(list)
    with survey.read(database) as reader:
        yield from (_disabled(one, database) for one in reader.rows(_DISABLED_QUERY))
        for one in reader.rows(_KEYLESS_QUERY):
            if whole := tables.whole_of(one.oid):
                keyless[whole.name].append(one)
    found = [(whole, own) for name, own in keyless.items() if (whole := tables.whole_of(name))]
    for whole, own in survey.worst("no_replica_identity", sorted(found, key=lambda one: -one[0].least_bytes)):
        parts = [tables.parts[one.oid] for one in own]
        identities = [f"USING INDEX {one.usable_index}" if one.usable_index else "FULL" for one in own]
        statements = (f"ALTER TABLE {p.name} REPLICA IDENTITY {how}" for p, how in zip(parts, identities, strict=True))
        cost = "it locks the table for a moment."
        if "FULL" in identities:
            cost += " With FULL, each change logs the whole old row, and a subscriber may scan for it. A key is better."
        name = whole.naming(parts)
        yield Finding(
            "no_replica_identity",
            whole.artifact,
            "warning",
            Harm.OUTAGE,
            f"There is no replica identity on {name}, so an UPDATE or DELETE that has to be published fails.",
            (f"The publication {own[0].publication} includes it, and publishes updates or deletes.",),
            (by_hand(f"give {name} a replica identity", cost, "its changes are replicated.", *briefly(*statements)),),
            table=whole.name,
        )


def _disabled(subscription: _Subscription, database: str) -> Finding:
    name, enable = subscription.name, [f"ALTER SUBSCRIPTION {subscription.name} ENABLE"] if subscription.slot else []
    slot = f" Its slot {subscription.slot} keeps WAL on the publisher meanwhile." if subscription.slot else ""
    return Finding(
        "subscription_disabled",
        Artifact(ArtifactType.SUBSCRIPTION, name, database),
        "warning",
        Harm.OUTAGE,
        f"The subscription {name} is disabled, so its tables get no changes.{slot}",
        (f"It has {units.counted(subscription.tables, 'table')}.",),
        (
            by_hand(
                f"find out why {name} was disabled, and enable it or drop it",
                "if an error disabled it, that error comes again.",
                "its tables catch up.",
                *enable,
            ),
        ),
    )
