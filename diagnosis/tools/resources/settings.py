"""Settings at every scope, and what a plan would be without them."""

from dataclasses import dataclass

from diagnosis.tools.context import ToolContext
from diagnosis.tools.inputs import PlannedStatement
from diagnosis.tools.registry import Observation, signs_if, tool
from monitor import units
from monitor.artifacts import Artifact, ArtifactType, setting_artifact
from monitor.collectors.settings import SCOPED_QUERY, ScopedSetting, overrides_for, public_value, with_unit
from monitor.db.reader import Query, Reader
from monitor.errors import CannotSee
from monitor.history.store import SETTINGS
from monitor.signals import Sign
from profiler.baselines.deviations import BASELINE_SECONDS
from profiler.graph.artifact_graph import Edge
from profiler.plans.explain import bears_on_plans, explain, steers_planner
from profiler.plans.measured import MeasuredPlan

MIN_GAIN = 3
"""Times fewer rows handled. Smaller differences are within the error of the planner's estimates."""
COSTS_A_WORKER = 1000
"""parallel_setup_cost's default."""
_TRUE = ("on", "true", "yes", "1", "regress")


@dataclass(frozen=True)
class ServerSetting:
    """As pg_settings has it, in its own unit."""

    name: str
    default_value: str | None
    unit: str | None
    value: str | None
    context: str
    source: str
    file: str | None

    @property
    def is_from_alter_system(self) -> bool:
        """Where our own session overrides it, its file is hidden, and it may be."""
        return (self.file or "").endswith("postgresql.auto.conf") or self.source == "session"


_DEFAULT_QUERY = Query("setting_defaults", ServerSetting, reads_settings=True)


@dataclass(frozen=True)
class SettingState(Observation):
    server_value: str | None
    """As people write it. None while it is at its default."""
    default: str
    overrides: tuple[ScopedSetting, ...]
    """From the weakest scope to the strongest."""
    on_server: ServerSetting
    earlier: dict[str, str | None]
    """By the label of each scope in which it has lately changed: what it was before."""

    def override_for(self, role: str | None, database: str | None) -> ScopedSetting | None:
        """With no role or database known, any override may be the one."""
        fitting = [
            one
            for one in self.overrides
            if (role is None or one.role in (None, role)) and (database is None or one.database in (None, database))
        ]
        return fitting[-1] if fitting else None

    def is_tuned_for(self, role: str | None, database: str | None) -> bool:
        return self.server_value is not None or self.override_for(role, database) is not None

    def spelled_for(self, role: str | None, database: str | None) -> str:
        override = self.override_for(role, database)
        return f"{override.label if override else self.subject.name} is {self.value_for(role, database)}"

    def value_for(self, role: str | None, database: str | None) -> str:
        override = self.override_for(role, database)
        return override.value if override else self.server_value or self.default

    @property
    def summary(self) -> str:
        own = f"{self.server_value} on the server" if self.server_value is not None else "not set on the server"
        scoped = "".join(f"; {one.label} is {public_value(one.name, one.value)}" for one in self.overrides)
        return f"{self.subject.name} is {own} (default: {self.default or 'empty'}){scoped}."

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.GOVERNS: self.is_tuned_for(None, None)})


@dataclass(frozen=True)
class SettingTrial(Observation):
    settings: tuple[Artifact, ...] = ()
    """Those that make the plan worse, the most harmful first."""
    effect: str = "With every setting at its default, the plan would do as much work."
    shapes: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    """Now, and at the defaults."""
    rows_handled: float | None = None
    """Now, where the comparison rests on the planner's estimates."""
    saved_share: float | None = None
    """Of its time, where it was run."""

    @property
    def summary(self) -> str:
        return self.effect

    @property
    def signs(self) -> frozenset[Sign]:
        return signs_if({Sign.GOVERNS: self.settings})


@tool(ArtifactType.SETTING)
def inspect_setting(context: ToolContext, setting: Artifact) -> SettingState:
    """Shows a setting's default, its value on the server, and each role's and database's own."""
    state = read_setting(context, setting)
    context.saw(setting, state.summary)
    return state


def read_setting(context: ToolContext, setting: Artifact) -> SettingState:
    with context.server() as reader:
        known = reader.rows(_DEFAULT_QUERY, name=setting.name)
        overrides = tuple(one for one in reader.rows(SCOPED_QUERY) if one.name == setting.name)
    if not known:
        raise CannotSee("this server has no such setting")
    window, labels = context.window, {one.label for one in overrides}
    on_server = window.history.changes(SETTINGS, window.since - BASELINE_SECONDS, window.until)
    earlier = {change.name: change.old for change in on_server if change.name == setting.name}
    earlier |= {change.name: change.old for change in context.description.changed_settings if change.name in labels}
    default = with_unit(known[0].default_value or "", known[0].unit)
    server_value = context.description.tuned_settings.get(setting.name)
    return SettingState(setting, server_value, default, overrides, known[0], earlier)


@tool(ArtifactType.PLAN)
def try_default_settings(context: ToolContext, plan: Artifact) -> SettingTrial:
    """Runs or plans a statement again with each tuned setting at its default, and compares the two."""
    planned, (tuned, defaults) = context.planned(plan), tuned_defaults(context, plan)
    if (run := context.measured_if_possible(plan)) and run.can_be_varied:
        trial = _rerun(context, plan, run.plan, defaults)
    else:
        with context.server(plan.database) as reader:
            trial = _replanned(reader, plan, planned, defaults) or _overhead(plan, planned, tuned, defaults)
    for setting in trial.settings[:1]:
        context.saw(plan, trial.effect)
        context.link(plan, Edge.GOVERNS, setting, Sign.GOVERNS)
    return trial


def tuned_defaults(context: ToolContext, plan: Artifact) -> tuple[dict[str, str], dict[str, str]]:
    """The values and the defaults of the tuned settings that bear on a statement's plans."""
    with context.server(plan.database) as reader:
        tuned = {name: context.setting(name) for name in context.description.tuned_settings if " " not in name}
        tuned |= overrides_for(reader, context.statement(plan).settings_role, plan.database)
        tuned = {name: value for name, value in tuned.items() if bears_on_plans(name)}
        return tuned, {name: d.default_value or "" for name in tuned for d in reader.rows(_DEFAULT_QUERY, name=name)}


def _rerun(context: ToolContext, plan: Artifact, now: MeasuredPlan, defaults: dict[str, str]) -> SettingTrial:
    """Each alone, and then all together."""
    with context.experiments(plan) as (experiments, reader):
        for names in (*([name] for name in defaults), *([list(defaults)] if len(defaults) > 1 else [])):
            if run := experiments.faster_under(reader, context.statement(plan), {n: defaults[n] for n in names}, now):
                names = sorted(names, key=lambda name: not name.startswith("enable_"))
                times = f"{units.duration(run.seconds)} instead of {units.duration(now.seconds)}"
                effect = f"With {' and '.join(names)} at the default, the query ran in {times}."
                shapes = (now.root.shape(), run.root.shape())
                return SettingTrial(
                    plan, tuple(map(setting_artifact, names)), effect, shapes, None, 1 - run.seconds / now.seconds
                )
    return SettingTrial(plan)


def _replanned(reader: Reader, plan: Artifact, planned: PlannedStatement, tuned: dict[str, str]) -> SettingTrial | None:
    root, defaults = planned.plan.root, {name: value for name, value in tuned.items() if steers_planner(name)}

    def gain(*names: str) -> tuple[float, tuple[str, ...]]:
        settings = planned.plan.settings | {name: defaults[name] for name in names}
        other = explain(reader, planned.plan.form.sql, settings)
        return planned.rows_handled() / planned.rows_handled(other), other.shape()

    if not defaults or (best := gain(*defaults))[0] < MIN_GAIN or best[1] == root.shape():
        return None
    # Those whose return alone helps, or else those without whose return nothing does.
    needed = sorted((name for name in defaults if gain(name)[0] >= MIN_GAIN), key=lambda name: -gain(name)[0])
    needed = needed or [name for name in defaults if gain(*(defaults.keys() - {name}))[0] < MIN_GAIN] or [*defaults]
    names, factor = " and ".join(needed), units.number(best[0])
    effect = f"With {names} at the default, the plan would handle an estimated {factor} times fewer rows."
    return SettingTrial(
        plan, tuple(map(setting_artifact, needed)), effect, (root.shape(), best[1]), planned.rows_handled()
    )


def _overhead(
    plan: Artifact, planned: PlannedStatement, tuned: dict[str, str], defaults: dict[str, str]
) -> SettingTrial:
    """What EXPLAIN cannot show, since it never compiles, runs in parallel or prunes by a parameter."""
    cost = planned.plan.root.cost
    for name, value in tuned.items():
        effect = None
        if name.startswith("jit_") and name.endswith("above_cost") and tuned.get("jit", "on") in _TRUE:
            if 0 <= float(value) <= cost < float(defaults[name]):
                effect = f"The plan is cheap, but is JIT-compiled for each call because {name} is so low."
        elif name in ("force_parallel_mode", "debug_parallel_query") and value in _TRUE and cost < COSTS_A_WORKER:
            effect = f"Its plan is cheap, and {name} starts a worker process for each call."
        elif name == "parallel_setup_cost" and float(value) < cost < COSTS_A_WORKER:
            if planned.statement.share_waiting("IPC:"):
                effect = f"Its plan is cheap, and is given worker processes because {name} is so low."
        elif (
            name == "enable_partition_pruning"
            and value not in _TRUE
            and any(len(a.scans) > 2 for a in planned.accesses)
        ):
            effect = f"It reads every partition, because {name} is off."
        if effect:
            return SettingTrial(plan, (setting_artifact(name),), effect)
    return SettingTrial(plan)
