"""Where keys begin to repeat, or to go missing."""

from collections.abc import Sequence

from sqlglot import exp

from profiler.data.lineage.columns import Lineage
from profiler.data.lineage.naming import looks_like_a_key, own_key
from profiler.data.trails.departures.departure import Departure, Expected
from profiler.data.trails.grain import Uniqueness
from profiler.data.trails.hops import Event, Hop, Problem, Trail
from profiler.data.trails.selects import SECONDS


def of_repeats(lineage: Lineage, trail: Trail, hops: Sequence[Hop], expected: Expected) -> Departure | None:
    """Rows may repeat a key anywhere above the last relation that is meant to have one row for it."""
    claims = [
        (place, claim)
        for place, hop in enumerate(hops)
        if hop.relation and hop.figures.has_repeats and (claim := _claim(lineage, hop, expected))
    ]
    declared = max((place for place, claim in claims if claim is Uniqueness.DECLARED), default=0)
    likely = max((place for place, _ in claims), default=0)

    def first_after(start: int) -> Hop | None:
        events = (hop for hop in hops[start:] if hop.event and hop.built_relation)
        if (hop := next(events, None)) is None or hop.event is not Event.ORIGINATES or hop is hops[start]:
            return hop
        # The table's rows are valid, and nothing on the way picks one of them: the last to read it had to.
        readers = [one for one in hops[start:] if one.relation and one is not hop]
        return readers[0] if readers else hop

    guilty, other = first_after(likely), first_after(declared)
    if guilty is None:
        return Departure(trail, other, is_firm=False) if other else None
    later = [hop for hop in hops[hops.index(guilty) + 1 :] if hop.event]
    if guilty.event is Event.MULTIPLIES and later and _spoils_the_joined_side(later[0], guilty):
        return Departure(trail, later[0], is_firm=later[0].event is Event.KEEPS_SEVERAL)
    if guilty.event is Event.MULTIPLIES and (not later or later[0].event is Event.GROUPS):
        return Departure(trail, guilty, is_firm=False)
    if guilty.event is None:
        return Departure(trail, guilty, is_firm=False, rival=hops[-1])
    if guilty.event is Event.ORIGINATES and other and other is not guilty:
        return Departure(trail, guilty, is_firm=False, rival=other)
    return Departure(
        trail,
        guilty,
        is_firm=True,
        rival=other if other and other.built_relation != guilty.built_relation and other.event else None,
    )


def _spoils_the_joined_side(inner: Hop, join: Hop) -> bool:
    """Whether that side sets out to have one row for each key of the join, and fails to at `inner`."""
    is_own = inner.built_relation == join.built_relation
    if inner.event is Event.GROUPS:
        # The join could be on a further key only if its other side had one.
        others = [one for alias, one in _sources_at(join).items() if join.clause and alias != join.clause.alias_or_name]
        at_hand = {name for one in others if join.place.owner for name in join.place.owner.parsed.names_in(one)}
        return not any(looks_like_a_key(name) and (name in at_hand or not is_own) for name in inner.split_by)
    if inner.event is Event.MULTIPLIES:
        driving = next(iter(_sources_at(inner).values()), None)
        return is_own and driving is not None and bool(driving.args.get("group"))
    return inner.event is Event.KEEPS_SEVERAL


def _sources_at(hop: Hop) -> dict[str, exp.Expr]:
    owner, select = hop.place.owner, hop.place.source
    return owner.parsed.sources_of(select) if owner and not isinstance(select, str) else {}


def _claim(lineage: Lineage, hop: Hop, expected: Expected) -> Uniqueness:
    assert hop.relation is not None
    claim, keys = expected(hop.relation, hop.place.keys.columns), hop.place.keys
    if hop.event is not Event.ORIGINATES or claim is Uniqueness.DECLARED:
        return claim
    flags = [one.quoted for one in lineage.dataset(hop.relation).fields if one.family == "flag"]
    currents = "".join(f", count(*) FILTER (WHERE {flag})" for flag in flags)
    query = f"SELECT count(DISTINCT ROW(t.*)::text){currents} FROM {hop.relation} AS t WHERE {keys.sql}"
    different, *flagged = lineage.reader.guarded(query, SECONDS)[0]
    if different == hop.figures.keys:  # They are exact copies.
        return Uniqueness.DECLARED
    # A flag that marks one row for each key makes the others its earlier versions.
    return Uniqueness.UNKNOWN if hop.figures.keys in flagged else claim


def of_absence(lineage: Lineage, trail: Trail, events: Sequence[Hop]) -> Departure:
    """For missing rows and for NULLs, each of which can come from the other."""
    last, earlier = events[-1], events[-2] if events[1:] else None
    if last.event is not Event.ORIGINATES:
        is_outer = earlier and earlier.event is Event.UNMATCHED and earlier.built_relation != last.built_relation
        return Departure(trail, last, is_firm=not is_outer, rival=earlier if is_outer else None)
    if earlier is None or last.relation is None:
        return Departure(trail, last, is_firm=False)
    table, column = lineage.dataset(last.relation), last.place.column
    if last.place.problem is Problem.MISSING:
        keys = set(last.place.keys.columns)
        is_parent = own_key(table) in keys or keys in map(set, table.unique_keys)
        # Rows need have no children, and so a join to children must allow for none.
        return Departure(trail, earlier, is_firm=not is_parent, rival=last if is_parent else None)
    return Departure(trail, earlier, is_firm=False, rival=last) if column else Departure(trail, last, is_firm=False)
