"""The parts of a plan that multiply its work: joins that pair too much, and subqueries that run for each row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from monitor.sql.tokens import split_at, tokens_of
from profiler import graph_library as nx
from profiler.plans.conditions import aliases_in, conjuncts, is_equality
from profiler.plans.explain import PlanNode
from profiler.plans.measured import MeasuredPlan, loops, rows_kept, rows_read

MANY_PAIRS, MANY_MEASURED_PAIRS = 100_000, 10_000
FAN_OUT = 10
MIN_RUNS = 5
MAJOR_SHARE = 0.4

_WRAPPERS = ("Memoize", "Subquery Scan", "Result")
_GENERATORS = ("Function Scan", "Table Function Scan", "Values Scan", "ProjectSet")
_EQUALITIES = ("Hash Cond", "Merge Cond", "Join Filter", "Index Cond", "Recheck Cond", "Filter")


@dataclass(frozen=True)
class PerRow:
    node: PlanNode
    runs: float
    cost_share: float

    @property
    def tables(self) -> list[str]:
        return self.node.tables


@dataclass(frozen=True)
class WideJoin:
    node: PlanNode
    flaw: Literal["no condition", "no equality", "fan-out", "nested loop"]
    pairs: float

    @property
    def is_meant(self) -> bool:
        """A cross join with a series or a list of values lacks no condition."""
        sides = (child for child in self.node.children if child.role in ("Outer", "Inner"))
        is_generated = any(not side.tables and any(one.type in _GENERATORS for one in side.walk()) for side in sides)
        return self.flaw == "no condition" and is_generated

    @property
    def work(self) -> list[PlanNode]:
        """In a real plan, the nodes whose work it multiplies: its own, and theirs that get most of its pairs."""
        above = list(self.node.upward()) if 2 * rows_kept(self.node) >= self.pairs else [self.node]
        looped = (join for join in above if "Join Type" in join.fields and join.type != "Hash Join")
        inner = (side for join in looped for side in join.children if side.role == "Inner" and side not in above)
        return [*above, *(node for side in inner for node in side.walk())]

    @property
    def sides(self) -> str:
        sides = (child for child in self.node.children if child.role in ("Outer", "Inner"))
        return " with ".join(", ".join(side.tables) or "a subquery" for side in sides)


def per_row_parts(root: PlanNode) -> list[PerRow]:
    """Those that have most of the plan's cost, the costliest first."""
    parts = [part for part in _per_row(root) if part.runs >= MIN_RUNS and part.cost_share >= MAJOR_SHARE]
    return sorted(parts, key=lambda part: -part.cost_share)


def _per_row(root: PlanNode) -> Iterator[PerRow]:
    for node in root.walk():
        if (above := node.parent) is None:
            continue
        subplans = [child for child in above.children if child.role == "SubPlan" and not _is_hashed(child)]
        if node in subplans:
            # A filter's subquery runs for rows that no estimate shows. Its parent's cost gives them away.
            spent = above.cost - sum(child.cost for child in above.children if child not in subplans)
            runs = spent / max(0.01, sum(subplan.cost for subplan in subplans))
            spent = min(spent, runs * node.cost * len(subplans))
        elif above.type == "Nested Loop" and node.role == "Inner" and node.sibling and _is_lateral(node):
            runs, spent = node.sibling.rows, above.cost - node.sibling.cost
        else:
            continue
        wanted = above.wanted_share() * above.runs()
        yield PerRow(node, runs * wanted, min(1.0, spent * wanted / max(root.cost, 0.01)))


def repeated_subqueries(plan: MeasuredPlan) -> list[PerRow]:
    """Those that really ran for each row, the costliest first."""
    parts = [
        PerRow(node, loops(node), plan.share_of([node.parent, *node.walk()]))
        for node in plan.root.walk()
        if node.parent and loops(node) >= MIN_RUNS and node.tables
        if (node.role == "SubPlan" and not _is_hashed(node))
        or (node.role == "Inner" and node.parent.type == "Nested Loop" and _is_lateral(node))
    ]
    return sorted(parts, key=lambda part: -part.cost_share)


def _is_hashed(subplan: PlanNode) -> bool:
    """The expression that uses it says so: `hashed SubPlan 1`."""
    wanted = ["hashed", *subplan.fields.get("Subplan Name", "").split()[:2]]
    texts = (
        ([token.text for token in tokens_of(text)] for text in subplan.parent.expressions()) if subplan.parent else ()
    )
    return any(words[place : place + 3] == wanted for words in texts for place in range(len(words)))


def _is_lateral(inner: PlanNode) -> bool:
    while inner.type in _WRAPPERS and inner.children:
        inner = inner.children[0]
    return inner.type in ("Aggregate", "Limit", "WindowAgg", "Unique")


def wide_joins(root: PlanNode) -> list[WideJoin]:
    """The widest first."""
    found = []
    for node in root.walk():
        sides = [child for child in node.children if child.role in ("Outer", "Inner")]
        if "Join Type" not in node.fields or len(sides) != 2:
            continue
        (outer, inner), wanted = sides, node.wanted_share()
        pairs = outer.rows * inner.rows * wanted
        if node.type == "Nested Loop" and pairs >= MANY_PAIRS and not _depends_on(inner, outer):
            found.append(WideJoin(node, _flaw_of_loop(node), pairs))
        elif node.rows * wanted >= MANY_PAIRS and node.rows >= FAN_OUT * _widest_scan(node):
            found.append(WideJoin(node, "fan-out", node.rows))
    return sorted((join for join in found if not join.is_meant), key=lambda join: -join.pairs)


def measured_wide_joins(plan: MeasuredPlan) -> list[WideJoin]:
    """Those that really handled many times the rows that they were given, and so made much of the plan's work."""
    found = []
    for node in plan.root.walk():
        sides = [child for child in node.children if child.role in ("Outer", "Inner")]
        if "Join Type" not in node.fields or len(sides) != 2:
            continue
        outer, inner = sides
        is_loop = node.type == "Nested Loop" and not _depends_on(inner, outer)
        pairs = max(rows_read(node), rows_kept(inner) if is_loop else 0)
        if pairs >= MANY_MEASURED_PAIRS and pairs >= FAN_OUT * _rows_given(node) * loops(node):
            found.append(WideJoin(node, _flaw_of_loop(node) if is_loop else "fan-out", pairs))
    major = (join for join in found if not join.is_meant and plan.share_of(join.work) >= MAJOR_SHARE)
    return sorted(major, key=lambda join: -join.pairs)


def _rows_given(join: PlanNode) -> float:
    """The different rows that its scans find, each time that it runs. A row that is looked up again counts once."""
    equal: nx.Graph[tuple[str, str]] = nx.Graph()
    equal.add_edges_from(pair for node in join.walk() for pair in _equal_columns(node))
    rows: dict[str, float] = {}
    for place, node in enumerate(join.walk()):
        is_input = node.type.endswith("Scan") or node.type in _GENERATORS or not node.children
        if not is_input or node.type in ("Bitmap Index Scan", "Subquery Scan"):
            continue
        asked = node.parent if node.parent and node.parent.type == "Memoize" and node.type in _GENERATORS else node
        alias, starts = node.fields.get("Alias", str(place)), loops(asked) / max(1, loops(join))
        # A lookup has no more different keys than the smallest scan before it that has the same key has rows.
        keys = {one for column, _ in _equal_columns(node) for one in nx.node_connected_component(equal, column)}
        different = min([starts, *(rows[other] for other, _ in keys if other in rows)])
        # Only a verbose plan shows whether a function is called with the other side's values.
        is_shown = node.type not in _GENERATORS or "Function Call" in node.fields
        is_repeated = is_shown and not any(aliases_in(text) - {alias} for text in node.expressions())
        rows[alias] = rows_kept(node) / max(1, loops(node)) * (min(1, starts) if is_repeated else different)
    return sum(rows.values())


def _tests(node: PlanNode) -> list[str]:
    return [node.fields[name] for name in _EQUALITIES if name in node.fields]


def _equal_columns(node: PlanNode) -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
    """Each as its alias and name. Unless the plan is verbose, a scan's own columns have no alias."""
    for test in (one for text in _tests(node) for one in conjuncts(text)):
        tokens = [token for token in tokens_of(test) if token.word not in ("(", ")")]
        sides = [split_at(side, "::")[0] for side in split_at(tokens, "=")]
        names = [[one.name for one in side[::2]] for side in sides if len(side) in (1, 3) and side[0].is_name]
        if len(sides) == len(names) == 2 and all(len(side) == 1 or side[1].word == "." for side in sides):
            left, right = ((name[0] if name[1:] else node.fields.get("Alias", ""), name[-1]) for name in names)
            yield left, right


def _flaw_of_loop(join: PlanNode) -> Literal["no condition", "no equality", "nested loop"]:
    tests = conjuncts(join.fields["Join Filter"]) if "Join Filter" in join.fields else []
    return "nested loop" if any(map(is_equality, tests)) else "no equality" if tests else "no condition"


def _depends_on(inner: PlanNode, outer: PlanNode) -> bool:
    aliases = {node.fields["Alias"] for node in outer.walk() if "Alias" in node.fields}
    return any(aliases & aliases_in(text) for node in inner.walk() for text in node.expressions())


def _widest_scan(join: PlanNode) -> float:
    return max(node.rows for node in join.walk() if not node.children or node.type.endswith("Scan"))


def rows_handled(root: PlanNode, table_rows: Mapping[tuple[str, str], float]) -> float:
    """A measure of work that no cost setting can bend. `table_rows` is by schema and name."""
    total = 0.0
    for node in root.walk():
        rows = node.rows
        if node.type == "Seq Scan" or (
            node.type in ("Index Scan", "Index Only Scan") and "Index Cond" not in node.fields
        ):
            rows = max(rows, table_rows.get((node.fields["Schema"], node.fields["Relation Name"]), 0))
        total += max(1, rows * node.wanted_share()) * node.runs()
    return total
