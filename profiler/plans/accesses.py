"""How a plan gets at each table: what it scans, what narrows the scan, and what order is wanted of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from monitor.db.catalog import Relation, Table, read_whole_table
from monitor.db.reader import Reader
from monitor.sql.index_definitions import key_of
from monitor.sql.tokens import tokens_of
from profiler.plans.conditions import Condition, Test, argument_of, conjuncts, distance_in, localised, read_condition
from profiler.plans.explain import PlanNode

_SCANS = ("Seq Scan", "Index Scan", "Index Only Scan", "Bitmap Heap Scan")
_JOINS = ("Hash Join", "Merge Join", "Nested Loop")
_APPENDS = ("Append", "Merge Append")
_PASS_THROUGH = (*_JOINS, *_APPENDS, "Hash", "Materialize", "Memoize", "Sort", "Result")
_KEEPS_ALL_OF = {
    "Left": ("Outer",), "Anti": ("Outer",), "Right": ("Inner",), "Right Anti": ("Inner",), "Full": ("Outer", "Inner"),
}  # fmt: skip
_SORTS = ("Sort", "Incremental Sort")
_TAKE_WHOLE_ROWS = (*_JOINS, "Aggregate", "Group")
"""A scan below one of these lists all of its table's columns, wanted or not."""
_SYSTEM_SCHEMAS = ("pg_catalog", "information_schema")


@dataclass(frozen=True)
class Scan:
    node: PlanNode
    part: Relation
    by_index: tuple[Condition, ...]
    by_filter: tuple[Condition, ...]

    @property
    def index_names(self) -> list[str]:
        return [node.fields["Index Name"] for node in self.node.walk() if "Index Name" in node.fields]

    @property
    def is_sequential(self) -> bool:
        return self.node.type == "Seq Scan"


@dataclass(frozen=True)
class Access:
    """One use of one table in a plan. A partitioned table has a scan for each partition."""

    table: Table
    scans: tuple[Scan, ...]
    by_join: tuple[Condition, ...]
    order: tuple[str, ...]
    """The sort keys by which only the first few rows are wanted."""
    cost_share: float
    wanted_columns: tuple[str, ...] = ()
    """All that the plan uses. Empty if it needs whole rows."""

    @property
    def costliest(self) -> Scan:
        return max(self.scans, key=lambda scan: scan.node.cost)

    @property
    def walked_order(self) -> tuple[str, bool] | None:
        """The column in whose order an index is read from one end until a LIMIT is met, and whether backwards."""
        scan = self.costliest
        is_limited = scan.node.type == "Index Scan" and any(node.type == "Limit" for node in scan.node.upward())
        for index in self.table.indexes_on(scan.part) if is_limited and not scan.by_index else ():
            if index.bare_name in scan.index_names and index.keys[0] in self.table.columns:
                return index.keys[0], scan.node.fields.get("Scan Direction") == "Backward"
        return None

    @property
    def ordered_join(self) -> PlanNode | None:
        """The topmost join between its scan and the sort that `order` would spare."""
        joins = [node for node in _below_a_sort(self.scans[0].node) if node.type in _JOINS]
        return joins[-1] if joins and self.order else None

    @property
    def conditions(self) -> tuple[Condition, ...]:
        return (*self.costliest.by_index, *self.costliest.by_filter, *self.by_join)


def read_accesses(reader: Reader, plan: PlanNode) -> list[Access]:
    """Costliest first."""
    tables: dict[tuple[str, str], Table] = {}
    grouped: dict[tuple[int, int], tuple[Table, list[Scan]]] = {}
    for node in plan.walk():
        if node.type not in _SCANS or node.fields["Schema"] in _SYSTEM_SCHEMAS:
            continue
        # TimescaleDB chooses the indexes of its compressed chunks.
        if node.fields["Relation Name"].startswith("compress_hyper_"):
            continue
        name = (node.fields["Schema"], node.fields["Relation Name"])
        if name not in tables and (whole := read_whole_table(reader, *name)):
            tables |= {(part.schema, part.bare_name): whole for part in whole.parts}
        if table := tables.get(name):
            part = next(part for part in table.parts if (part.schema, part.bare_name) == name)
            appends = [above for above in node.upward() if above.type in _APPENDS and table.has_parts]
            key = (table.relation.oid, id(appends[0] if appends else node))
            grouped.setdefault(key, (table, []))[1].append(_scan(node, part))
    accesses = [_access(table, scans, plan) for table, scans in grouped.values()]
    return sorted(accesses, key=lambda access: -access.cost_share)


def _scan(node: PlanNode, part: Relation) -> Scan:
    def conditions(*fields: str) -> tuple[Condition, ...]:
        texts = [text for name in fields if name in node.fields for text in conjuncts(node.fields[name])]
        return tuple(read_condition(text, [node.fields["Alias"]]) for text in texts)

    return Scan(node, part, conditions("Index Cond", "Recheck Cond"), conditions("Filter"))


def _access(table: Table, scans: list[Scan], plan: PlanNode) -> Access:
    node = scans[0].node
    aliases = {node.fields["Alias"]}
    if table.is_hypertable:
        aliases.add(table.relation.bare_name)
    if table.has_parts:
        # Above the Append, the partitions o_1 and o_2 go by the name o.
        aliases.add(re.sub(r"_\d+$", "", node.fields["Alias"]))
    cost = sum(scan.node.cost * scan.node.runs() for scan in scans)
    share = min(1.0, cost / plan.cost) if plan.cost else 0
    by_join, columns = tuple(_join_conditions(node, aliases)), _wanted_columns(table, aliases, plan)
    return Access(table, tuple(scans), by_join, _wanted_order(table, node, aliases), share, columns)


def _wanted_columns(table: Table, aliases: set[str], plan: PlanNode) -> tuple[str, ...]:
    words: set[str] = set()
    for node in plan.walk():
        texts = [*node.expressions(), *node.fields.get("Sort Key", ()), *node.fields.get("Group Key", ())]
        if node.type in _SCANS and node.parent and node.parent.type in _TAKE_WHOLE_ROWS:
            texts = [text for text in texts if text not in node.fields.get("Output", ())]
        for text in texts:
            tokens = tokens_of(text)
            # With only one table in the plan, its outputs have no alias.
            for place, token in enumerate(tokens):
                is_qualified = place >= 2 and tokens[place - 1].word == "."
                if tokens[place - 2].name in aliases if is_qualified else token.is_name:
                    words.add(token.text)
    return () if words & {"*", "ctid", "xmin"} else tuple(name for name in table.columns if name in words)


def _join_conditions(scan: PlanNode, aliases: set[str]) -> Iterator[Condition]:
    """The equalities by which a join could look rows up here, instead of reading them all."""
    for node in scan.upward():
        join = node.parent
        if join is None or join.type not in _PASS_THROUGH or node.role in ("SubPlan", "InitPlan"):
            return
        if join.type not in _JOINS or not node.sibling or node.role in _KEEPS_ALL_OF.get(join.fields["Join Type"], ()):
            continue
        for name in ("Hash Cond", "Merge Cond", "Join Filter"):
            for text in conjuncts(join.fields[name]) if name in join.fields else ():
                condition = read_condition(text, aliases, lookups=node.sibling.rows)
                if condition.test is Test.EQUAL and not condition.is_self_contained:
                    yield condition


def _below_a_sort(scan: PlanNode) -> list[PlanNode]:
    """The scan, and the nodes above it that could keep its order if it were read first."""
    nodes = []
    for node in scan.upward():
        nodes.append(node)
        if (above := node.parent) is None or above.type not in _PASS_THROUGH or above.type in _SORTS:
            break
        join = above.fields.get("Join Type", "Inner")
        leads = join == "Inner" or (node.role,) == _KEEPS_ALL_OF.get(join, ("Outer",))
        if not leads or node.role in ("SubPlan", "InitPlan"):
            break
    return nodes


def _wanted_order(table: Table, scan: PlanNode, aliases: set[str]) -> tuple[str, ...]:
    nodes = _below_a_sort(scan)
    above, is_joined = nodes[-1].parent, any(node.type in _JOINS for node in nodes)
    if above and above.type in _SORTS and above.parent and above.parent.type == "Limit":
        keys = [localised(key, aliases) for key in above.fields["Sort Key"]]
    elif above and above.type == "Aggregate" and above.fields["Strategy"] == "Plain" and not is_joined:
        keys = [localised(argument_of(one, "min", "max") or "", aliases) for one in above.fields.get("Output", ())]
        keys = keys[:1] if len(set(keys)) == 1 and keys[0][1] == (keys[0][0],) else []
    else:
        return ()
    is_own = all(
        columns and set(columns) <= set(table.columns) and (not needs_more or distance_in(text))
        for text, columns, needs_more in keys
    )
    # An operator after USING would be read as an operator class.
    is_usual = is_own and not any(key_of(text).operator_class for text, _, _ in keys)
    return tuple(text for text, _, _ in keys) if is_usual else ()
