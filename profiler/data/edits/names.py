"""Output columns and tables that are not what their names say."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from sqlglot import exp

from monitor.signals import Flaw
from profiler.data.corrections.suspicions import Grade, Suspicion
from profiler.data.edits.draft import Draft, Edit, joined
from profiler.data.lineage.naming import likeness, looks_like_a_key, name_the_same_thing, words_of
from profiler.data.lineage.parsing import Replacement

MIN_LIKENESS = 0.3
MAX_ALTERNATIVES = 6
_SET_ASIDE = {
    "archive", "archived", "backup", "bak", "before", "bk", "bkp", "copy", "deprecated", "legacy", "obsolete", "old",
    "orig", "original", "pre", "prev", "previous", "replaced", "retired", "temp", "tmp", "unused", "v",
}  # fmt: skip


def _plain_outputs(draft: Draft, select: exp.Select) -> dict[str, exp.Column]:
    """Each output that is made from one column."""
    made = {one.alias_or_name: list(one.find_all(exp.Column)) for one in select.expressions if not one.find(exp.Count)}
    return {name: columns[0] for name, columns in made.items() if len(columns) == 1 and draft.field_of(columns[0])}


def _alternatives(draft: Draft, column: exp.Column) -> list[str]:
    own = draft.field_of(column)
    others = {name: draft.field_at(ref) for name, ref in draft.siblings(column).items() if name != column.name}
    return [name for name, field in others.items() if own and field and field.is_comparable_with(own)]


def alias_edits(draft: Draft, grade: Grade) -> Iterator[Suspicion]:
    relevant = {id(column) for column in draft.find(exp.Column)}
    for select in draft.find(exp.Select):
        outputs = _plain_outputs(draft, select)
        better = {
            name: best for name, column in outputs.items() if (best := _better_source(draft, select, name, column))
        }
        if grade is Grade.STRONG and any(id(outputs[name]) in relevant for name in better):
            taken = {(outputs[name].table, outputs[name].name) for name in better}
            are_crossed = taken == set(better.values())
            edits = [
                draft.swap(outputs[n], draft.spelled(*source), everywhere=not are_crossed)
                for n, source in better.items()
            ]
            what = "gives " + " and ".join(f"{outputs[name].name} the name {name}" for name in better)
            words = "each name on the column that it describes"
            yield draft.suspicion(Flaw.NAMES, grade, what, [(words, joined(*edits))], prior=0.9, is_known=True)
        elif grade is Grade.WEAK:
            yield from _blind_edits(draft, outputs, relevant)


def _better_source(draft: Draft, select: exp.Select, name: str, column: exp.Column) -> tuple[str, str] | None:
    own = draft.field_of(column)
    fitting = [
        (likeness(name, other), alias == column.table, (alias, other))
        for alias, source in draft.parsed.sources_of(select).items()
        for other, ref in draft.columns_in(source).items()
        if own and (field := draft.field_at(ref)) and field.is_comparable_with(own)
        if alias == column.table or not looks_like_a_key(other)
        # That two names end in "id" says nothing.
        if not looks_like_a_key(name)
        or name_the_same_thing(("", name), (draft.parsed.datasets[ref[0]].bare_name, other))
    ]
    score, _, best = max(fitting, default=(0, False, ("", "")))
    is_told_by_its_table = looks_like_a_key(name) and words_of(column.name) == ["id"]
    return best if score >= MIN_LIKENESS and score > likeness(name, column.name) and not is_told_by_its_table else None


def _blind_edits(draft: Draft, outputs: dict[str, exp.Column], relevant: set[int]) -> Iterator[Suspicion]:
    def put(column: exp.Column, other: exp.Column) -> Edit:
        return draft.swap(column, draft.spelled(other.table, other.name), everywhere=False)

    renamed = {name: column for name, column in outputs.items() if name != column.name and not looks_like_a_key(name)}
    for (one, first), (other, second) in combinations(renamed.items(), 2):
        fields = draft.field_of(first), draft.field_of(second)
        if {id(first), id(second)} & relevant and fields[0] and fields[1] and fields[0].is_comparable_with(fields[1]):
            edit = joined(put(first, second), put(second, first))
            what = f"seems to have {one} and {other} crossed"
            yield draft.suspicion(Flaw.NAMES, Grade.WEAK, what, [("the two swapped", edit)], prior=0.55)
    for name, column in renamed.items():
        if id(column) in relevant and likeness(name, column.name) < MIN_LIKENESS:
            others = [other for other in _alternatives(draft, column) if not looks_like_a_key(other)][:MAX_ALTERNATIVES]
            edits = [
                (f"{other} in its place", draft.swap(column, draft.spelled(column.table, other))) for other in others
            ]
            yield draft.suspicion(Flaw.NAMES, Grade.WEAK, f"makes {name} from {column.name}", edits, prior=0.25)


def swapped_out_tables(draft: Draft, grade: Grade) -> Iterator[Suspicion]:
    """A view goes on reading a table that was renamed, and not the one that has taken its name or its place."""
    for table in draft.find(exp.Table):
        dataset, written = draft.parsed.dataset_of(table), draft.parsed.written(table)
        if dataset is None or not dataset.is_table or not isinstance(written, exp.Table):
            continue
        words = words_of(dataset.bare_name)
        stem = [word for word in words if word not in _SET_ASIDE and not word.isdigit()]
        for other in draft.lineage.listing:
            if other.kind not in "rp" or other.name == dataset.name or not set(dataset.columns) <= set(other.columns):
                continue
            theirs = words_of(other.bare_name)
            is_set_aside = theirs == stem != words
            is_a_relative = bool(stem) and theirs[:1] == stem[:1] and not (set(theirs) - {"v"}) & _SET_ASIDE
            if is_set_aside if grade is Grade.STRONG else is_a_relative and not is_set_aside:
                start, name = written.parts[0].meta["start"], written.this.meta
                alias = "" if written.alias else f" {draft.parsed.text[name['start'] : name['end'] + 1]}"
                edit = (f"{other.name} in its place", [Replacement(start, name["end"] + 1, other.name + alias)])
                what = f"reads {dataset.name}{', which was set aside,' if is_set_aside else ''} and not {other.name}"
                doubt = None if is_set_aside else "the other table may be a copy, and not its successor"
                prior = 0.9 if is_set_aside else 0.3
                found = draft.suspicion(
                    Flaw.NAMES, grade, what, [edit], prior=prior, is_known=is_set_aside, doubt=doubt
                )
                yield replace(found, set_aside=dataset.name)
