"""The replay command."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from daemon.cli import options
from daemon.cli.console import Exit, say, show_either, start_logging
from diagnosis.extras import require_extra
from monitor.errors import UsageError

if TYPE_CHECKING:
    from daemon.replay.tasks.suites import Planned, Task
    from diagnosis.config import LlmConfig

MAX_EPISODES = 100_000
_WHAT, _WHO, _SELF_PLAY = "Tasks", "Agents", "Self-play"


def _in(panel: str, metavar: str | None, help: str, *flags: str, **more: Any) -> Any:
    return Option(*flags, metavar=metavar, help=help, rich_help_panel=panel, **more)


def replay(
    suite: Annotated[
        str | None, _in(_WHAT, "NAME", "quick (default), ops, pipeline, corpus, regressions or all.")
    ] = None,
    tasks_file: Annotated[
        Path | None, _in(_WHAT, "FILE", "Tasks as JSON Lines, instead of a suite.", "--tasks")
    ] = None,
    projects: Annotated[list[str] | None, _in(_WHAT, "A,B", "Only these environments, batches or domains.")] = None,
    only: Annotated[list[str] | None, _in(_WHAT, "GLOB", "Only the tasks whose names match.")] = None,
    dbt_repo: Annotated[str | None, _in(_WHAT, "DIR", "Take a fault from this dbt project's git history.")] = None,
    commit: Annotated[str | None, _in(_WHAT, "REV", "The commit there that fixed a model.")] = None,
    dbt_setup: Annotated[str | None, _in(_WHAT, "FILE", "SQL that creates the project's source tables.")] = None,
    seed: Annotated[int, _in(_WHAT, "N", "Random seed for names, sizes and combinations.")] = 0,
    repeats: Annotated[int, _in(_WHAT, "N", "Run N times, with consecutive seeds.", min=1, max=1000)] = 1,
    list_only: Annotated[bool, _in(_WHAT, None, "List the tasks without running them.", "--list")] = False,
    scaffolds: Annotated[list[str] | None, _in(_WHO, "A,B", "Such as pgmedic, react, top-query, every-tool.")] = None,
    models: Annotated[list[str] | None, _in(_WHO, "A,B", "Run each model in each scaffold that uses one.")] = None,
    agent: Annotated[list[str] | None, _in(_WHO, "NAME=COMMAND", "Your own agent. It gets the tools over MCP.")] = None,
    reasoner: Annotated[str, _in(_WHO, "offline|llm", "What leads pgmedic's own search.")] = "offline",
    baselines: Annotated[bool, _in(_WHO, None, "Also score the two baseline agents.")] = True,
    ablations: Annotated[bool, _in(_WHO, None, "Also score the search with a part left out.", "--ablations")] = False,
    timeout: Annotated[
        float, _in(_WHO, "SECONDS", "Time to answer, on top of llm.max_time.", min=0.1, max=86400)
    ] = 120,
    self_play: Annotated[bool, _in(_SELF_PLAY, None, "A generator proposes the faults.", "--self-play")] = False,
    rounds: Annotated[int | None, _in(_SELF_PLAY, "N", "Default: 4.", min=1, max=1000)] = None,
    proposals: Annotated[int | None, _in(_SELF_PLAY, "N", "Faults per round. Default: 12.", min=1, max=1000)] = None,
    gen_mode: Annotated[Literal["rule", "llm", "hybrid"] | None, _in(_SELF_PLAY, None, "Default: rule.")] = None,
    fix: Annotated[bool, Option(help="Try each report's fix.")] = True,
    read_data: Annotated[bool, Option(help="Let the watching role read tables in operational faults.")] = True,
    workers: Annotated[int, Option(metavar="N", min=1, max=64, help="Parallel wrong-data episodes.")] = 1,
    out: Annotated[Path, Option(metavar="DIR", help="Folder for the results.")] = Path("replay-results"),
    resume: Annotated[bool, Option(help="Continue an interrupted run in that folder.")] = True,
    config_file: options.ConfigFile = None,
    base_url: options.BaseUrl = None,
    model: options.Model = None,
    as_json: options.AsJson = False,
) -> None:
    """Score pgmedic and other agents on benchmark faults, each in a throwaway server."""
    from daemon.cli.replay_run import play_and_report
    from daemon.replay.agents.selection import AGENT, ablated, default_scaffolds, external_agents, other_agents_of
    from daemon.replay.episodes.episode import RunOptions
    from daemon.replay.selfplay.rounds import SelfPlay
    from daemon.replay.servers.binaries import postgres_bin

    start_logging(logging.ERROR)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # The faults' own clients are cut off on purpose.
    sources = {"--suite": suite, "--tasks": tasks_file, "--dbt-repo": dbt_repo, "--self-play": self_play}
    if len(given := [flag for flag, value in sources.items() if value]) > 1:
        raise UsageError(f"{given[0]} and {given[1]} both choose the tasks: leave one out.")
    _require("--self-play", self_play, rounds=rounds, proposals=proposals, gen_mode=gen_mode)
    _require("--dbt-repo", dbt_repo, commit=commit, dbt_setup=dbt_setup)
    if self_play and (only or projects or list_only or repeats > 1):
        raise UsageError("In self-play the generator chooses: leave out --only, --projects, --list and --repeats.")
    own = _history_task(dbt_repo, commit, dbt_setup) if dbt_repo else None
    plan = [] if self_play else _plan(suite, tasks_file, own, _split(projects), only or [], range(seed, seed + repeats))
    if list_only:
        names = list(dict.fromkeys(one.task.name for one in plan))
        show_either(as_json, {"tasks": names}, "\n".join(names))
        return

    if reasoner not in ("offline", "llm"):
        raise UsageError(f"There is no reasoner {reasoner}: choose offline or llm.")
    needs_a_leader = not {"react", "model-alone"}.isdisjoint(_split(scaffolds))
    needs_default = reasoner == "llm" or gen_mode in ("llm", "hybrid") or needs_a_leader
    if (model and not needs_default) or (base_url and not needs_default and not models):
        raise UsageError("The offline reasoner uses no model: add --reasoner llm, or name some with --models.")
    named = [_model(config_file, base_url, name) for name in _split(models)]
    default = (
        _model(config_file, base_url, model) if needs_default and (model or not named) else next(iter(named), None)
    )
    for_service, leading = (
        default if reasoner == "llm" else None,
        named or [*filter(None, [default] if needs_a_leader else [])],
    )
    chosen = _split(scaffolds) or default_scaffolds(has_baselines=baselines and not self_play, has_models=bool(named))
    chosen += ablated(has_model=bool(for_service)) if ablations else []
    other_agents = other_agents_of(chosen, leading, for_service) | external_agents(agent or [])
    if agent:
        require_extra("mcp")
    if not other_agents and AGENT not in chosen:
        raise UsageError("There is no agent to score: name a scaffold, or give --agent.")
    rules = RunOptions(
        postgres_bin(say), for_service, fix, other_agents, AGENT in chosen, timeout, reads_data=read_data
    )
    contest = SelfPlay(rounds or 4, proposals or 12, gen_mode or "rule", seed, default) if self_play else None
    if not play_and_report(contest or plan, rules, workers, out, resumes=resume, as_json=as_json):
        raise typer.Exit(Exit.FAILED)


def _split(given: list[str] | None) -> list[str]:
    return list(dict.fromkeys(name.strip() for one in given or () for name in one.split(",") if name.strip()))


def _require(flag: str, value: object, **dependants: object) -> None:
    for name in (name for name, given in dependants.items() if given is not None and not value):
        raise UsageError(f"--{name.replace('_', '-')} belongs to {flag}: give that as well.")


def _history_task(repo: str, commit: str | None, setup: str | None) -> "Task":
    from daemon.replay.tasks.specs import Spec
    from daemon.replay.tasks.suites import DBT, task_of

    if commit is None:
        raise UsageError("--dbt-repo needs the commit that fixed a model: give --commit.")
    return task_of(Spec(task=DBT, repo=repo, commit=commit, setup=setup))


def _plan(
    suite: str | None, file: Path | None, own: "Task | None", projects: list[str], only: list[str], seeds: range
) -> "list[Planned]":
    from daemon.replay.tasks.suites import matching, of_projects, planned, read_tasks, suite_tasks

    plan, fixed = [], [own] if own else read_tasks(file) if file else None
    for seed in seeds:
        tasks = fixed or suite_tasks(suite or ("all" if only or projects else "quick"), seed)
        tasks = of_projects(tasks, projects) if projects else tasks
        plan += [planned(task, seed) for task in (matching(tasks, only) if only else tasks)]
        if len(plan) > MAX_EPISODES:
            raise UsageError(f"That is over {MAX_EPISODES:,} episodes: give fewer --repeats.")
    return list({one.key: one for one in plan}.values())


def _model(config_file: Path | None, base_url: str | None, model: str | None) -> "LlmConfig":
    sources = options.Sources(config_file, None, None, None)
    if llm := sources.read(needs_target=False, llm={"base_url": base_url, "model": model}).llm:
        return llm
    raise UsageError("That needs a model: give --base-url and --model.")
