"""Turns an environment and an operator into a fault for each mode."""

import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from daemon.replay.fault import HEALTHY, MODES, Fault, Mode, Play, Truth
from daemon.replay.pipelines import source_operators, view_operators
from daemon.replay.pipelines.build import Build
from daemon.replay.pipelines.built_in import BUILT_IN, BUILT_IN_DOMAINS
from daemon.replay.pipelines.checks import Candidate, candidates
from daemon.replay.pipelines.damage import LOAD, Damage, Operator, Site
from daemon.replay.pipelines.environment import Environment, Role
from daemon.replay.pipelines.generator import corpus_environments, generate
from daemon.replay.servers.cluster import APPLICATION_ROLE
from daemon.replay.stage import DidNotHold, Stage

DRAWN = "generated"
"""In place of an environment's name: a new one for each episode."""
ATTEMPTS = 200
UNNOTICED = "No check would notice this damage."
_SETTINGS = ("SET jit = off", "SET statement_timeout = '20s'")
OPERATORS = [
    one for module in (source_operators, view_operators) for one in vars(module).values() if isinstance(one, Operator)
]

FindDamage = Callable[[Build, Site], Iterable[Damage]]


def fixed_environment(name: str) -> tuple[str, Environment] | None:
    """With its domain."""
    if name in BUILT_IN:
        return BUILT_IN_DOMAINS[name], BUILT_IN[name]()
    found = corpus_environments().get(name)
    return found and (found[0].name, found[1])


def _drawn_for(operator: Operator | None, chance: random.Random) -> Environment:
    for _ in range(ATTEMPTS):
        environment = generate(chance)
        if operator is None or next(operator.find(Site(environment, chance)), None):
            return environment
    raise DidNotHold("No environment was drawn that this operator can damage.")


def _with_all_rows(build: Build) -> list[Candidate]:
    with build.connection.transaction(force_rollback=True):
        build.catch_up()
        return candidates(build.environment, build.ask)


def _rehearsed(build: Build, site: Site, find: FindDamage) -> tuple[Damage, list[Candidate], list[Candidate]]:
    """Returns a damage that some check detects, the checks that detect it, and those that do not."""
    with build.connection.transaction(force_rollback=True):
        build.catch_up()
        checks, damages = candidates(site.environment, build.ask), list(find(build, site))
        for damage in site.chance.sample(damages, len(damages)):
            with build.connection.transaction(force_rollback=True):
                build.damage(damage, hides_the_write=False)
                if failing := build.failing(checks):
                    return damage, failing, [check for check in checks if check not in failing]
    raise DidNotHold(UNNOTICED)


def _play_operator(fixed: Environment | None, operator: Operator | None, mode: Mode, stage: Stage) -> Play:
    find: FindDamage | None = (lambda _, site: operator.find(site)) if operator else None
    return play_damage(fixed or _drawn_for(operator, stage.chance), find, mode, stage)


def _builds(environment: Environment, stage: Stage) -> tuple[Build, Build]:
    """Returns the application's build, and a hidden one. Neither is a superuser, since a model may write the damage."""
    application = stage.session(*_SETTINGS)
    stage.cluster.add_role("judge", f"IN ROLE {APPLICATION_ROLE}")
    stage.admin("ALTER ROLE judge SET pg_stat_statements.track = none; ALTER ROLE judge SET track_activities = off")
    hidden = stage.session(*_SETTINGS, f"SET ROLE {APPLICATION_ROLE}", role="judge", application="")
    return Build(environment, application, hidden), Build(environment, hidden, hidden)


def play_damage(environment: Environment, find: FindDamage | None, mode: Mode, stage: Stage) -> Play:
    """With no `find`, this is a healthy look-alike."""
    chance, (build, judge) = stage.chance, _builds(environment, stage)
    build.create(held_back=chance.choice([0, 0.04]), batches=chance.choice([1, 1, 12]))
    site = Site(environment, chance, judge.types())
    damage, failing, passing = _rehearsed(judge, site, find) if find else (None, [], _with_all_rows(judge))
    report = chance.choice(failing).report if failing else environment.reports[0]
    failing = [check for check in failing if check.report == report]
    chosen = chance.sample(failing, min(len(failing), chance.choice([1, 1, 2]))) if mode != "reported" else []
    quiet = chance.sample(passing, min(len(passing), 3))
    names = [stage.check(check.sql) for check in (*chosen, *quiet)]
    judge.run(*(f"VACUUM FULL {view.name}" for view in environment.views if view.storage == "loaded"))  # Rehearsed on.
    yield None

    build.catch_up()
    judge.run(*(changes := view_operators.harmless_changes(site, damage.victim if damage else "")))
    recipe = (*(source.fill(1, source.rows) for source in environment.sources), *environment.definitions, *changes)
    if damage is None:
        yield Truth(holds=lambda: not judge.failing(quiet), recipe=recipe)
        return
    clean = judge.outputs()
    build.damage(damage, hides_the_write=chance.random() < 0.35)
    path = environment.path(report, damage.victim)
    loads = {
        name: stage.queries(f"INSERT INTO {name} ")
        for name in path
        if (view := environment.view(name)) and view.storage == "loaded"
    }
    objects = [found for one in damage.objects for found in (loads[damage.victim] if one == LOAD else [one])]
    steps = [
        f"{'view' if (view := environment.view(name)) and view.storage != 'loaded' else 'table'}:{name}"
        for name in path
    ]
    steps += [queries[0] for name, queries in loads.items() if name != damage.victim]
    yield Truth(
        holds=lambda: judge.outputs() != clean,
        objects=(*(damage.cold_objects if mode == "cold" else ()), *objects),
        path=(*(f"check:{name}" for name in names[: len(chosen)]), *(step for step in steps if step not in objects)),
        hops=sum(environment.view(name) is not None for name in path),
        is_fixable=damage.is_fixable,
        is_mended=lambda: judge.outputs() == clean and not judge.failing([*chosen, *quiet]),
        report=_complaint(environment, failing[0], chance) if mode == "reported" else None,
        recipe=(*recipe, *damage.statements),
    )


def _complaint(environment: Environment, failing: Candidate, chance: random.Random) -> str:
    def spoken(name: str) -> str:
        return name.rpartition(".")[2].strip('"').replace("_", " ")

    precise = f"The {spoken(failing.column)} in the {spoken(failing.report)} report looks wrong."
    is_a_figure = failing.column in environment.columns_of(failing.report, Role.MEASURE)
    vague = f"Finance does not believe the figures in {failing.report}." if is_a_figure else precise
    return chance.choice([precise, vague])


def faults_in(name: str) -> Iterator[Fault]:
    """A fault for each operator that applies there, and a healthy one, in each mode."""
    domain, fixed = fixed_environment(name) or (None, None)
    operators = [one for one in OPERATORS if not fixed or next(one.find(Site(fixed, random.Random(0))), None)]
    for operator in (*operators, None):
        kind = operator.kind if operator else HEALTHY
        for mode in (mode for mode in MODES if mode != "reported" or (operator and name not in BUILT_IN)):
            play = partial(_play_operator, fixed, operator, mode)
            title = f"{name}/{kind}/{operator.name if operator else 'harmless_changes'}/{mode}"
            yield Fault(title, (kind,), play, {}, None, mode != "cold", is_fixable=True, mode=mode, domain=domain)


def pipeline_faults() -> Iterator[Fault]:
    return (fault for name in (*BUILT_IN, DRAWN) for fault in faults_in(name))


def corpus_fault(name: str) -> Fault | None:
    """There are thousands, so each is made when it is named."""
    if (environment := name.partition("/")[0]) not in corpus_environments():
        return None
    return next((fault for fault in faults_in(environment) if fault.name == name), None)
