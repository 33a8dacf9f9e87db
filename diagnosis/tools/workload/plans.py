"""How the server runs a statement."""

from dataclasses import dataclass

from diagnosis.tools.probe import Probe, table_artifact
from diagnosis.tools.registry import Observation, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType
from monitor.signals import Sign
from profiler.accesses import Access
from profiler.conditions import Test
from profiler.graph import Edge

ACCESSES_SHOWN = 4


@dataclass(frozen=True)
class PlanShape(Observation):
    accesses: tuple[Access, ...]
    joins: tuple[str, ...]

    @property
    def summary(self) -> str:
        scans = [
            f"{access.costliest.node.type} on {access.table.relation.name}{_narrowing(access)} "
            f"({units.percent(access.cost_share)} of the estimated cost)"
            for access in self.accesses[:ACCESSES_SHOWN]
        ]
        return "; ".join([*scans, *self.joins] or ["It reads no table"]) + "."

    @property
    def signs(self) -> frozenset[Sign]:
        narrowed = any(a.order or any(c.test is not Test.OTHER for c in a.conditions) for a in self.accesses)
        estimated = self.joins or any(condition.column for access in self.accesses for condition in access.conditions)
        return frozenset([Sign.NARROWED_SCAN] * narrowed + [Sign.RESTS_ON_ESTIMATES] * bool(estimated))


def _narrowing(access: Access) -> str:
    columns = dict.fromkeys(column for condition in access.conditions for column in condition.columns)
    return f" by {', '.join(columns)}" if columns else ""


@tool(ArtifactType.PLAN)
def explain_statement(probe: Probe, plan: Artifact) -> PlanShape:
    """Plans a statement without running it: which tables it scans, how, by which columns, and how it joins them."""
    planned = probe.planned(plan)
    joins = dict.fromkeys(node.type for node in planned.plan.root.walk() if "Join Type" in node.fields)
    shape = PlanShape(plan, tuple(planned.accesses), tuple(joins))
    probe.saw(plan, shape.summary)
    for access in planned.accesses:
        probe.lead(plan, Edge.READS, table_artifact(access.table.relation, plan.database), share=access.cost_share)
    return shape
