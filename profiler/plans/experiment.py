"""Tests an explanation: runs a slow query once more, as it is and with one thing changed."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from monitor.artifacts import Artifact
from monitor.db.reader import Reader
from monitor.errors import CannotSee, QueryFailed
from monitor.sql.tokens import parameter_numbers
from monitor.workload.statements import StatementLoad
from profiler.plans.accesses import Access
from profiler.plans.execution import Call, session_settings
from profiler.plans.explain import Plan
from profiler.plans.measured import MeasuredPlan, blocks, rows_kept, rows_read
from profiler.plans.values import drawn_values

BUDGET_SECONDS = 5
"""No run starts once a diagnosis has spent this long on them."""
SHORTEST_TIMEOUT, LONGEST_TIMEOUT, TIMEOUT_FACTOR = 0.25, 4, 3
"""A run may take three times what the application's calls do, within these seconds."""
SAME_FACTOR, SLACK_BLOCKS = 3, 30
"""A run stands for the application's calls if it reads as many blocks, within this factor."""
SEARCH_SECONDS = 1
"""For how long other values are tried, once some have done the application's work."""
CLEAR_GAIN = 2.5
"""Times as fast. Two runs of one plan on a busy host can differ by less."""
JIT_SHARE = 0.1
DISCARDED_SHARE = 0.9

GENERIC_PLAN = {"plan_cache_mode": "force_generic_plan"}
NO_NESTED_LOOPS = {"enable_nestloop": "off"}
BY_INDEX = {"enable_seqscan": "off", "enable_hashjoin": "off", "enable_mergejoin": "off"}
NO_INDEX_ORDER = {"enable_indexscan": "off"}
_PLANNER_SETTINGS = "SELECT name, reset_val FROM pg_settings WHERE name ~ '_(collapse_limit|page_cost)$'"


@dataclass(frozen=True)
class Alternative:
    settings: dict[str, str]
    plan: MeasuredPlan


@dataclass(frozen=True)
class Measurement:
    plan: MeasuredPlan
    is_typical: bool = True
    """It does as much work as the application's calls."""
    has_drawn_values: bool = False
    without_jit: MeasuredPlan | None = None
    better: Alternative | None = None
    """A much faster plan that the planner could have chosen, with the indexes that there are."""
    session: Alternative | None = None
    """What the application's sessions must have set to get this plan, and the plan without that."""
    rival: "Measurement | None" = None
    """With no `session`: a run that does as much work with other values, and a `session`."""

    @property
    def can_be_varied(self) -> bool:
        """Whether `Experiments` can run it again with a change, and compare."""
        return self.is_typical and self.plan.source == "run"

    @property
    def nodes(self) -> MeasuredPlan:
        """The one whose nodes' times can be trusted."""
        return self.without_jit or self.plan


def is_typical(plan: MeasuredPlan, statement: StatementLoad) -> bool:
    if not statement.calls:
        return statement.latency / SAME_FACTOR**2 <= plan.seconds
    low, high = sorted((blocks(plan.root), statement.per_call.blocks))
    return high <= SAME_FACTOR * low + SLACK_BLOCKS


def _finds_far_fewer(plan: MeasuredPlan, statement: StatementLoad) -> bool:
    """Then it is slow for other values than the application's, and so perhaps for another reason."""
    return SAME_FACTOR**2 * (rows_kept(plan.root) + 1) < statement.per_call.rows


@dataclass
class Experiments:
    """Those of one diagnosis. The caller decides whether the server may be asked to run anything."""

    spent_seconds: float = 0
    _calls: dict[Artifact, Call] = field(default_factory=dict)

    @property
    def _is_spent(self) -> bool:
        return self.spent_seconds >= BUDGET_SECONDS

    def measure(
        self,
        reader: Reader,
        statement: StatementLoad,
        plan: Plan,
        accesses: Sequence[Access],
        set_by_clients: Mapping[str, str],
    ) -> Measurement:
        """`set_by_clients` are settings that its sessions may have."""
        settings, tried = session_settings(reader, statement, plan), list[tuple[Call, Measurement]]()
        began = self.spent_seconds
        for values in drawn_values(reader, plan, accesses, statement):
            call, matches = Call(plan.form.sql, values, settings), [one for _, one in tried if one.is_typical]
            if any(values == earlier.values for earlier, _ in tried) or (tried and self._is_spent):
                continue
            with suppress(CannotSee if matches else _NotForTheseValues):
                # Values that get another plan can still do the same work, if the sessions keep a generic one.
                if not matches or call.plan(reader).root.shape() != matches[0].plan.root.shape():
                    tried.append(self._reproduce(reader, statement, call, set_by_clients))
            if matches := [one for _, one in tried if one.is_typical]:
                is_generic = matches[0].plan.root.shape() == plan.root.shape()
                if matches[-1].session or not is_generic or self.spent_seconds - began >= SEARCH_SECONDS:
                    break
        if not tried:
            raise CannotSee("it did not finish in time, or failed, when it was run again")
        call, found = max(tried, key=lambda one: one[1].is_typical)
        if not found.session:
            found = replace(found, rival=next((one for _, one in tried if one.session), None))
        self._calls[statement.artifact] = call
        if not found.is_typical:
            return found
        if found.plan.jit_seconds >= JIT_SHARE * found.plan.seconds:
            found = replace(found, without_jit=self.rerun(reader, statement, {"jit": "off"}))
        return replace(found, better=self._better(reader, statement, found.nodes))

    def settings_of(self, reader: Reader, statement: StatementLoad) -> dict[str, str]:
        """The planner's, as `measure` ran it."""
        return dict(reader.run(_PLANNER_SETTINGS)) | dict(self._calls[statement.artifact].settings)

    def rerun(
        self, reader: Reader, statement: StatementLoad, settings: Mapping[str, str], sql: str | None = None
    ) -> MeasuredPlan | None:
        """With the values of `measure`, and other settings or another text. None if it failed or took too long."""
        call = self._calls[statement.artifact].under(settings)
        with suppress(CannotSee):
            return self._run(reader, statement, replace(call, sql=sql or call.sql))
        return None

    def faster_under(
        self, reader: Reader, statement: StatementLoad, settings: Mapping[str, str], than: MeasuredPlan
    ) -> MeasuredPlan | None:
        """The run with these settings, if they give another plan and that is clearly faster."""
        call = self._calls[statement.artifact].under(settings)
        with suppress(CannotSee):
            plan = call.plan(reader)
            if (plan.root.shape(), plan.is_compiled) != (than.root.shape(), than.is_compiled):
                run = self._run(reader, statement, call, than.seconds)
                return run if CLEAR_GAIN * run.seconds <= than.seconds else None
        return None

    def _reproduce(
        self, reader: Reader, statement: StatementLoad, call: Call, set_by_clients: Mapping[str, str]
    ) -> tuple[Call, Measurement]:
        """No view shows what a session has SET, or whether it keeps a generic plan. The right guess does its work."""
        plain = self._run(reader, statement, call)
        found = Measurement(plain, is_typical(plain, statement), bool(call.values))
        is_too_cheap = CLEAR_GAIN * plain.seconds < statement.latency * statement.working_share
        # For a parameter left NULL the planner may see that no row can match, which no call of the application enjoys.
        is_comparable = any("Relation Name" in node.fields for node in plain.root.walk())
        guesses = (GENERIC_PLAN if call.values else {}, set_by_clients) if is_too_cheap and is_comparable else ()
        for guess in filter(None, guesses):
            other = call.under(guess)
            with suppress(CannotSee):
                if other.plan(reader).root.shape() != plain.root.shape() or not found.is_typical:
                    run = self._run(reader, statement, other)
                    is_like_theirs = is_typical(run, statement) and not _finds_far_fewer(run, statement)
                    if is_like_theirs and run.seconds >= CLEAR_GAIN * plain.seconds:
                        return other, replace(found, plan=run, is_typical=True, session=Alternative(dict(guess), plain))
        return call, found

    def _better(self, reader: Reader, statement: StatementLoad, plan: MeasuredPlan) -> Alternative | None:
        for settings in _other_ways(plan):
            # A node that is turned off gets a huge cost, which would start the compiler.
            if other := self.faster_under(reader, statement, settings | {"jit": "off"}, plan):
                return Alternative(settings, other)
        return None

    def _run(self, reader: Reader, statement: StatementLoad, call: Call, seconds: float = 0) -> MeasuredPlan:
        """`seconds` is a shorter timeout than the usual one."""
        if self._is_spent:
            raise CannotSee("this diagnosis had used its time for running queries")
        began = time.monotonic()
        try:
            return call.run(
                reader, min(LONGEST_TIMEOUT, max(SHORTEST_TIMEOUT, seconds or TIMEOUT_FACTOR * statement.latency))
            )
        except QueryFailed as failure:
            raise failure if failure.is_denied else _NotForTheseValues() from None
        finally:
            self.spent_seconds += time.monotonic() - began


class _NotForTheseValues(CannotSee):
    pass


def calls_for_a_trial(logged: MeasuredPlan) -> bool:
    """Its counts point to another plan, or it is a generic one, with its parameters still in it."""
    conditions = (text for node in logged.root.walk() for text in node.expressions())
    is_generic = bool(
        {number for text in conditions for number in parameter_numbers(text)} - logged.root.init_parameters
    )
    return is_generic or any(_other_ways(logged))


def _other_ways(plan: MeasuredPlan) -> Iterator[dict[str, str]]:
    """Only those that the plan's own counts give a reason to try."""
    busiest = plan.busiest
    if any(one.is_too_low and one.loops_above for one in plan.misestimates):
        yield NO_NESTED_LOOPS
    if any(not one.is_too_low for one in plan.misestimates):
        yield BY_INDEX
    is_ordered_scan = busiest.type == "Index Scan" and any(node.type == "Limit" for node in busiest.upward())
    if is_ordered_scan and rows_kept(busiest) <= (1 - DISCARDED_SHARE) * rows_read(busiest):
        yield NO_INDEX_ORDER
