"""Draws an object's lineage, as a tree or as Mermaid."""

from collections.abc import Iterator

from profiler import graph_library as nx
from profiler.data.lineage.outlines import LineageOutline
from reports.escaping import as_mermaid_label, printable

MAX_DEPTH = 25


def as_tree(outline: LineageOutline) -> str:
    lines = [outline.root]
    for title, graph in (("Upstream", outline.upstream), ("Downstream", outline.downstream)):
        lines += ["", f"{title}:", *(list(_branches(graph, outline.root)) or ["  nothing"])]
    return "\n".join(printable(line).replace("\n", " ") for line in lines)


def _branches(graph: "nx.DiGraph[str]", root: str) -> Iterator[str]:
    """What lies deeper than a line has room for is drawn afterwards, as a tree of its own."""
    shown, tops = {root}, [root]

    def below(node: str, indent: str, depth: int) -> Iterator[str]:
        children = list(graph.successors(node)) if node in graph else []
        for child in children:
            is_last, is_new, has_more = child == children[-1], child not in shown, graph.out_degree(child) > 0
            is_put_off = is_new and has_more and depth == MAX_DEPTH
            place = "continued below" if is_put_off else "see above" if has_more and not is_new else None
            notes = filter(None, [graph.edges[node, child].get("note"), place])
            yield f"{indent}{'└─' if is_last else '├─'} {child}" + "".join(f" ({note})" for note in notes)
            shown.add(child)
            if is_put_off:
                tops.append(child)
            elif is_new:
                yield from below(child, indent + ("   " if is_last else "│  "), depth + 1)

    for top in tops:
        yield from [] if top == root else [f"{top}, continued:"]
        yield from below(top, "", 1)


def as_mermaid(outline: LineageOutline) -> str:
    """Arrows follow the data. A dotted one is from a column that only filters, joins or groups."""
    flow = nx.compose(outline.upstream.reverse(), outline.downstream)
    ids = {name: f"n{number}" for number, name in enumerate(dict.fromkeys([outline.root, *flow]))}
    lines = ["flowchart LR", *(f'    {id}["{as_mermaid_label(name)}"]' for name, id in ids.items())]
    lines += [f"    {ids[one]} {'-.->' if data else '-->'} {ids[other]}" for one, other, data in flow.edges(data=True)]
    return "\n".join([*lines, "    style n0 stroke-width:3px"])


def as_data(outline: LineageOutline) -> dict[str, object]:
    """Edges follow the data."""
    flows = {"upstream": outline.upstream.reverse(), "downstream": outline.downstream}
    edges = {
        side: [{"from": one, "to": other, "note": data.get("note")} for one, other, data in flow.edges(data=True)]
        for side, flow in flows.items()
    }
    return {"object": outline.root, **edges}
