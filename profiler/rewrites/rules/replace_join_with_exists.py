"""A join that only filters, and whose copies of a row are folded up again, becomes EXISTS."""

from collections.abc import Iterator

from profiler import graph_library as nx
from profiler.rewrites.blocks import Block, Source
from profiler.rewrites.keys import determined, known
from profiler.rewrites.spans import Span, all_of
from profiler.rewrites.statement import Rewrite, Statement

_IGNORE_COPIES = ("min", "max", "bool_and", "bool_or", "every")


def ignores_copies(aggregate: Span) -> bool:
    return aggregate.words[0] in _IGNORE_COPIES or aggregate.words[2] == "distinct"


def replace_join_with_exists(statement: Statement) -> Iterator[Rewrite]:
    for block in statement.blocks:
        calls = statement.aggregates(block)
        is_folded = (block.distinct or block.has("group by") or calls) and all(map(ignores_copies, calls))
        if not (block.is_plain and is_folded and statement.is_understood(block.span)):
            continue
        if statement.computes_across_rows(block) or any(target.words == ["*"] for target in block.targets):
            continue
        outer_joins = [span for source in block.sources if source.is_optional for span in (source.on, source.item)]
        shown = statement.sources(*(block[name] for name in ("select", "group by", "having", "order by")), *outer_joins)
        kept = [source for source in block.sources if source in shown or source.is_optional]
        hidden = [source for source in block.sources if source not in determined(statement, block, set(), kept)]
        if kept and hidden and not next(source for source in block.sources if source not in hidden).is_optional:
            names = ", ".join(source.relation or source.alias for source in hidden)
            yield Rewrite(
                statement.edited((block.span, _with_exists(statement, block, hidden))),
                f"replace the join to {names} with EXISTS",
                f"The join to {names} only filters, but repeats each row for every match, to no use.",
            )


def _with_exists(statement: Statement, block: Block, hidden: list[Source]) -> str:
    tables = {test: [one for one in hidden if one in statement.sources(test)] for test in block.conditions}
    linked: nx.Graph[Source] = nx.Graph()
    linked.add_nodes_from(hidden)
    for sources in tables.values():
        nx.add_path(linked, sources)
    exists = [
        f"EXISTS (SELECT 1 FROM {', '.join(str(source.item) for source in hidden if source in group)} "
        f"WHERE {all_of(test for test, own in tables.items() if group & set(own)) or 'true'})"
        for group in nx.connected_components(linked)
    ]
    first, *others = kept = [source for source in block.sources if source not in hidden]
    joins, where = [str(first.item)], [test for test in first.on.conjuncts if not tables[test]]
    for source in others:
        on = all_of(test for test in source.on.conjuncts if not tables.get(test))
        joins.append(f"{'LEFT ' * source.is_optional}JOIN {source.item} ON {on}" if on else f"CROSS JOIN {source.item}")
    where += [test for test in block["where"].conjuncts if not tables[test]]
    changes: dict[str, object] = {"from": " ".join(joins), "where": all_of([*where, *exists])}
    if len(block.distinct) == 1 and not block.has("group by") and not statement.aggregates(block):
        outputs = [statement.aliased(target)[0] for target in block.targets]
        starred = [one.source for one in statement.columns(*outputs) if one.name == "*" and one.span in outputs]
        keyed = [source for source in starred if source and source.table and source.table.keys]
        # With a key among the outputs, no two rows are alike any more.
        if set(kept) <= determined(statement, block, known(map(statement.column, outputs)), keyed):
            changes["select"] = block["select"][1:]
    return block.rebuilt(changes)
