"""Finds an intact copy of a damaged column's values: in the same row, or in another table."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, islice, permutations

from monitor.errors import QueryFailed
from profiler.data.corrections.suspicions import RowChange, ValueLookup
from profiler.data.lineage.columns import Lineage
from profiler.data.lineage.datasets import Dataset, Field, literal
from profiler.data.lineage.naming import looks_like_a_key, name_the_same_thing, similarity
from profiler.data.sampling.samples import identity_of

ROWS = 300
MIN_AGREEING = 10
MAX_LOOKUP_TABLES = 4
MAX_TERMS = 5
SECONDS = 5
_UNPROVED = "no correct row shows that the other table agrees with this one"


@dataclass(frozen=True)
class IntactCopy:
    words: str
    change: RowChange
    doubt: str | None
    """None where it agrees with the column in every correct row."""


def find_intact_copies(lineage: Lineage, table: Dataset, column: str, where: str) -> tuple[list[IntactCopy], list[str]]:
    """Also returns the other tables that were read."""
    field = table.columns[column]
    found, read = _agreeing(lineage, table, field, where, _in_the_row(table, field), None), []
    for lookup, link, own in list(_lookup_tables(lineage, table, field))[:MAX_LOOKUP_TABLES]:
        if not found:
            read.append(lookup.name)
            found = _from_table(lineage, table, field, where, lookup, link, own)
    found = found or list(islice(_from_like_rows(lineage, table, field, where), 2))
    return _checked_on_all_rows(lineage, field, where, found), read


def _from_like_rows(lineage: Lineage, table: Dataset, field: Field, where: str) -> Iterator[IntactCopy]:
    """Another text column may determine the value in every correct row, as a city determines its country."""
    if field.family != "text" and not looks_like_a_key(field.name):
        return
    sound = f"FROM {table.name} AS t WHERE ({where}) IS NOT TRUE AND t.{field.quoted} IS NOT NULL"
    for other in [one for one in table.fields if one != field and one.family == "text"][:MAX_TERMS]:
        pairs = f"SELECT t.{other.quoted} AS key, t.{field.quoted} AS value {sound}"
        with suppress(QueryFailed):
            ((is_fixed,),) = lineage.reader.own(
                f"""SELECT count(DISTINCT (key, value)) = count(DISTINCT key) AND count(DISTINCT value) > 1
                           AND count(*) >= {MIN_AGREEING} * count(DISTINCT key)
                    FROM ({pairs} LIMIT {10 * ROWS}) AS pairs""",
                seconds=SECONDS,
            )
            if is_fixed:
                known = f"SELECT key, (array_agg(DISTINCT value))[1] AS value FROM ({pairs}) AS pairs GROUP BY 1"
                change = _change(
                    table, field, "lookup.value", where, ValueLookup(table.name, known, f"t.{other.quoted}")
                )
                yield IntactCopy(f"other rows with the same {other.quoted}", change, None)


def _checked_on_all_rows(lineage: Lineage, field: Field, where: str, found: list[IntactCopy]) -> list[IntactCopy]:
    """The copies were chosen on a sample. For a repair, they must agree with all correct rows and with each other."""
    copies = [replace(one, doubt=one.doubt or _disagreement(lineage, field, where, one.change)) for one in found]
    sound = [one for one in copies if one.doubt is None]
    if len({_digest_of_values(lineage, field, one.change) for one in sound if len(sound) > 1}) > 1:
        return [replace(one, doubt=f"{sound[0].words} and {sound[1].words} give different values") for one in sound]
    return sound or copies


def _disagreement(lineage: Lineage, field: Field, where: str, change: RowChange) -> str | None:
    differs = f"({where}) IS NOT TRUE AND NOT ({_same(field, change.values[field.name])})"
    try:
        if lineage.reader.own(f"SELECT FROM {change.source} WHERE {differs} LIMIT 1", seconds=SECONDS):
            return "those values differ from the column in some correct rows"
    except QueryFailed:
        return "those values could not be compared with every correct row"
    return None


def _digest_of_values(lineage: Lineage, field: Field, change: RowChange) -> object:
    said = f"ROW(t.tableoid, t.ctid, ({change.values[field.name]})::{field.type})::text"
    try:
        return lineage.reader.own(f"SELECT sum(hashtext({said})) FROM {change.source} WHERE {change.where}")[0][0]
    except QueryFailed:
        return object()


def _in_the_row(table: Dataset, field: Field) -> dict[str, str]:
    """Expressions that could give the column's value, each with a description."""
    others = [other for other in table.fields if other != field]
    found = {f"t.{other.quoted}": other.quoted for other in others if other.is_comparable_with(field)}
    found |= {
        f"t.{o.quoted} ->> {literal(field.name)}": f"the JSON in {o.quoted}" for o in others if o.family == "json"
    }
    if field.is_numeric and not looks_like_a_key(field.name):
        terms = [other.quoted for other in others if other.is_numeric and not looks_like_a_key(other.name)][:MAX_TERMS]
        formulas = [
            *(f"t.{term}::numeric {scale}" for term in terms for scale in ("/ 100", "* 100", "/ 1000", "* 1000")),
            *(f"t.{one}::numeric {sign} t.{other}" for one, other in combinations(terms, 2) for sign in "*+"),
            *(f"t.{one}::numeric - t.{other}" for one, other in permutations(terms, 2)),
            *(f"t.{one}::numeric / nullif(t.{other}, 0)" for one, other in permutations(terms, 2)),
            *(
                f"t.{a}::numeric * t.{b} {sign} t.{c}"
                for a, b in combinations(terms, 2)
                for c in terms
                if c not in (a, b)
                for sign in "+-"
            ),
        ]
        found |= {formula: formula.replace("t.", "").replace("::numeric", "") for formula in formulas}
    return found


def _lookup_tables(lineage: Lineage, table: Dataset, field: Field) -> Iterator[tuple[Dataset, Field, Field]]:
    """Yields each other table, its linking column, and this table's. Copies of this table come first."""
    identity = identity_of(table)
    keys = [f for f in table.fields if f != field and (looks_like_a_key(f.name) or (f.name,) == identity)]
    found = []
    for other in (one for one in lineage.listing if one.kind in "rpm" and one.name != table.name):
        closeness = max((similarity(field.name, name) for name in other.columns), default=0)
        is_copy = set(table.columns) <= set(other.columns)
        for key in keys:
            is_own = (key.name,) == identity
            links = (
                name
                for name in other.columns
                if (
                    name_the_same_thing((table.bare_name, key.name), (other.bare_name, name)) and looks_like_a_key(name)
                )
                or (is_own and name_the_same_thing((table.bare_name, "id"), (other.bare_name, name)))
                or (name == key.name and is_own and (is_copy or closeness == 1))
            )
            if (link := next(links, None)) and (
                closeness >= 0.5 or (is_own and field.is_numeric and not looks_like_a_key(field.name))
            ):
                found.append((not is_copy, not is_own, -closeness, other.name, link, key.name))
    for *_, name, link, own in sorted(found)[: 2 * MAX_LOOKUP_TABLES]:
        lookup = lineage.dataset(name)
        if lookup.columns[link].is_comparable_with(table.columns[own]):
            yield lookup, lookup.columns[link], table.columns[own]


def _from_table(
    lineage: Lineage, table: Dataset, field: Field, where: str, lookup: Dataset, link: Field, own: Field
) -> list[IntactCopy]:
    values = [other for other in lookup.fields if other != link and other.is_comparable_with(field)]
    values = sorted(values, key=lambda other: -similarity(field.name, other.name))[:MAX_TERMS]
    options = {_only_value(v.quoted): f"{lookup.name}.{v.quoted}" for v in values}
    if field.is_numeric and not looks_like_a_key(field.name):
        terms = [v.quoted for v in values if not looks_like_a_key(v.name)]
        sums = [*terms, *(f"{term} / 100.0" for term in terms), *(f"{a} * {b}" for a, b in combinations(terms, 2))]
        options |= {f"sum({term})": f"the sum of {term} in {lookup.name}" for term in sums}
    if not options:
        return []
    listed = ", ".join(f"{option} AS v{place}" for place, option in enumerate(options))
    wanted = f"{link.quoted} IN (SELECT {own.quoted} FROM t)"
    probed = f"SELECT {link.quoted} AS key, {listed} FROM {lookup.name} WHERE {wanted} GROUP BY 1"
    candidates = {f"lookup.v{place}": words for place, words in enumerate(options.values())}
    found = _agreeing(lineage, table, field, where, candidates, ValueLookup(lookup.name, probed, f"t.{own.quoted}"))
    aggregates = dict(zip(options.values(), options, strict=True))

    def for_all_rows(copy: IntactCopy) -> IntactCopy:
        query = f"SELECT {link.quoted} AS key, {aggregates[copy.words]} AS value FROM {lookup.name} GROUP BY 1"
        change = _change(table, field, "lookup.value", where, ValueLookup(lookup.name, query, f"t.{own.quoted}"))
        return replace(copy, change=change)

    return [for_all_rows(w) for w in found if w.doubt is None or w.words == f"{lookup.name}.{field.quoted}"]


def _only_value(column: str) -> str:
    first = f"(array_agg({column}) FILTER (WHERE {column} IS NOT NULL))[1]"
    return f"CASE WHEN count(DISTINCT {column}) = 1 THEN {first} END"


def _change(table: Dataset, field: Field, value: str, where: str, lookup: ValueLookup | None) -> RowChange:
    differs = f"({value})::{field.type} <> t.{field.quoted} OR t.{field.quoted} IS NULL AND ({value}) IS NOT NULL"
    return RowChange(table, {field.name: value}, f"({where}) AND ({differs})", lookup)


def _same(field: Field, value: str) -> str:
    own = f"t.{field.quoted}"
    if "->>" in value or field.family == "text":
        return f"({value})::text = {own}::text"
    if not field.is_numeric:
        return f"({value})::{field.type} = {own}"
    if looks_like_a_key(field.name):
        return f"({value}) = {own}"
    digits = f"greatest(scale({own}::numeric), {0 if field.family == 'integer' else 2})"
    return f"abs(({value})::numeric - {own}::numeric) <= 0.5 * 10 ^ -{digits}"


def _agreeing(
    lineage: Lineage, table: Dataset, field: Field, where: str, candidates: dict[str, str], lookup: ValueLookup | None
) -> list[IntactCopy]:
    """Compares the candidates with a few hundred bad rows and as many correct ones."""
    own = f"t.{field.quoted}"

    def counts(value: str) -> str:
        same = _same(field, value)
        return (
            f"ARRAY[count(*) FILTER (WHERE NOT is_bad AND {same}), "
            f"count(*) FILTER (WHERE NOT is_bad AND NOT ({same})), "
            f"count({value}) FILTER (WHERE is_bad AND ({same}) IS NOT TRUE)]"
        )

    rows = (
        f"(SELECT t.*, true AS is_bad FROM {table.name} AS t WHERE {where} LIMIT {ROWS}) UNION ALL "
        f"(SELECT t.*, false FROM {table.name} AS t WHERE ({where}) IS NOT TRUE AND {own} IS NOT NULL LIMIT {ROWS})"
    )
    found = []
    with suppress(QueryFailed):
        ((variety, *tallies),) = lineage.reader.own(
            f"WITH t AS MATERIALIZED ({rows}) SELECT count(DISTINCT {own}) FILTER (WHERE NOT is_bad)"
            f"{''.join(f', {counts(value)}' for value in candidates)} FROM t{lookup.join if lookup else ''}",
            seconds=SECONDS,
        )
        for (value, words), (agreeing, differing, helped) in zip(candidates.items(), tallies, strict=True):
            is_proved = agreeing >= MIN_AGREEING and variety > 1
            if helped and not differing and (is_proved or (lookup and not agreeing)):
                found.append(
                    IntactCopy(words, _change(table, field, value, where, lookup), None if is_proved else _UNPROVED)
                )
    return found[:2]
