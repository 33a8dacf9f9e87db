"""A repair being prepared: the reasons not to run it, and what must be rebuilt after it."""

import hashlib
from contextlib import suppress

from diagnosis.exhibits import Exhibit
from diagnosis.fixes.actions.repairs import DataRepair, making_private
from diagnosis.fixes.fix import Fix
from diagnosis.wrong_data.patches import FULL_REFRESH, build_command
from diagnosis.wrong_data.trials import Trial
from monitor.data.dbt.artifacts import Node
from monitor.errors import CannotSee
from profiler import graph_library as nx
from profiler.data.case import Pipeline
from profiler.data.corrections.rebuilding import compare
from profiler.data.corrections.side_effects import publication_of_new_tables
from profiler.data.corrections.substitution import Substitution
from profiler.data.lineage.columns import Step
from profiler.data.lineage.datasets import Dataset
from profiler.data.lineage.parsing import replaced

SECONDS = 10
_NAME_BYTES = 63
EXPECT = "the checks pass at once."


class RepairPlan:
    def __init__(self, pipeline: Pipeline, trial: Trial) -> None:
        self.pipeline, self.lineage, self.trial = pipeline, pipeline.lineage, trial
        self.dataset = self.lineage.dataset(trial.suspicion.relation)
        self.rehearsal = trial.substitution
        self.doubts: list[str] = []
        """Why a person must decide."""
        self.afterwards: list[str] = []
        """What is left for a person to do."""
        self.exhibits: list[Exhibit] = []
        self.refreshes_in_full = False
        self.publication: str | None = None
        """A publication that would send a new table of saved rows to its subscribers."""

    def doubt(self, reason: str, *, when: object = True) -> None:
        if when:
            self.doubts.append(reason)

    def step_of(self, relation: str) -> Step:
        rebuild = self.pipeline.substituter.rebuild_of(relation)
        step = rebuild.step if rebuild else self.lineage.step(relation)
        assert step is not None, "a source has no step"
        return step

    def finish(self, action: DataRepair, title: str, cost: str) -> Fix:
        """Adds the refreshes that must follow, and makes the fix manual if there is any doubt."""
        stored = self.take_on_downstream(list(action.oids))
        refreshes = (*action.refreshes, *(statement for one in stored for statement in self.rebuilding(one)))
        oids = action.oids | {one.name: one.oid for one in stored}
        action = action.model_copy(update={"refreshes": refreshes, "oids": oids})
        views = (dataset for dataset in map(self.lineage.dataset, oids) if dataset.kind == "m")
        if blocking := [view.name for view in views if not view.unique_keys]:
            cost += f" Readers of {', '.join(blocking)} wait for the refresh: CONCURRENTLY needs a unique index."
        title += f", and then {'; '.join(dict.fromkeys(self.afterwards))}" if self.afterwards else ""
        fix = Fix(action, "approval", title, cost, EXPECT)
        return fix.as_advice(self.doubts[0]) if self.doubts else fix

    def take_on_downstream(self, changed: list[str]) -> list[Dataset]:
        """Returns what to build again, in order, and notes the doubts and the work left over.

        A view that lags its inputs may do so on purpose, and is left.
        """
        lineage, reached, stored = self.lineage, set(changed), []
        graph = nx.compose_all([lineage.downstream(name) for name in changed])
        self.doubt(
            "it has too many downstream relations to find all that need a refresh",
            when=len(graph) > lineage.max_relations,
        )
        for name in nx.topological_sort(graph) if nx.is_directed_acyclic_graph(graph) else list(graph):
            dataset, step, is_needed = lineage.dataset(name), lineage.step(name), name in self.rehearsal.rebuilt
            if name in changed or step is None or reached.isdisjoint(graph.predecessors(name)):
                continue
            if dataset.kind == "v":
                reached.add(name)
            elif step.model and dataset.is_table:
                self.afterwards.append(f"run {self.build_command(step.model)}")
                self.doubt(f"dbt must build {name} again before the checks can pass", when=is_needed)
            elif is_needed or (dataset.kind == "m" and self._is_up_to_date(name)):
                reached.add(name)
                stored.append(dataset)
                self.doubt(
                    f"all of {name} must be loaded again, and pg_stat_statements hides the constants of its load",
                    when=dataset.is_table,
                )
            elif dataset.kind == "m" or step.calls > 1:
                self.afterwards.append(
                    f"{'reload' if dataset.is_table else 'refresh'} {name} if it should include the change"
                )
        self.rehearsal |= Substitution(rebuilt=tuple(one.name for one in stored))
        return stored

    def _is_up_to_date(self, view: str) -> bool:
        with suppress(CannotSee):
            rebuild = self.pipeline.substituter.rebuild_of(view)
            return rebuild is not None and not compare(self.lineage, rebuild, SECONDS).exists
        return False

    def originals_of(self, table: Dataset, source: str, where: str) -> tuple[int, str]:
        """How many rows `t` of `source` would change, and a name for the table that will keep them as they are."""
        count = f"SELECT count(*), max(t.xmin::text) FROM {source} WHERE {where}"
        ((rows, newest),) = self.lineage.reader.own(count, seconds=SECONDS)
        mark = hashlib.sha256(f"{where} {rows} {newest}".encode()).hexdigest()[:6]
        name = f"pgmedic_{mark}_{table.bare_name}".encode()[:_NAME_BYTES].decode(errors="ignore")
        with self.lineage.reader.connected() as reader:
            publication = publication_of_new_tables(reader, table.oid)
        self.publication = self.publication or publication
        self.doubt(f"publication {publication} would send the saved originals to its subscribers", when=publication)
        return rows, f"{'pg_temp' if publication else self.lineage.quote(table.schema)}.{self.lineage.quote(name)}"

    def rebuilding(self, stored: Dataset, where: str = "true") -> list[str]:
        if stored.kind == "m" or (rebuild := self.pipeline.substituter.rerun_of(stored.name)) is None:
            return [f"REFRESH MATERIALIZED VIEW {'CONCURRENTLY ' if stored.unique_keys else ''}{stored.name}"]
        parsed, columns = self.lineage.parse(rebuild.text), stored.listed(rebuild.step.columns)
        fresh = f"({replaced(parsed.text, parsed.with_sources(lambda _: None))}) AS fresh ({columns})"
        _, saved = self.originals_of(stored, f"{stored.name} AS t", where)
        return [
            f"CREATE TABLE IF NOT EXISTS {saved} AS SELECT * FROM {stored.name} WHERE {where}",
            making_private(saved),
            f"DELETE FROM {stored.name} WHERE {where}",
            f"INSERT INTO {stored.name} ({columns}) SELECT * FROM {fresh} WHERE {where}",
        ]

    def build_command(self, model: Node) -> str:
        command = build_command(self.lineage.project, model)
        self.refreshes_in_full |= command.endswith(FULL_REFRESH)
        return command
