"""Runs a replay until it ends or is interrupted, and shows its progress."""

import hashlib
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from daemon.cli.console import say, show
from daemon.replay.episodes.checkpoint import Checkpoint
from daemon.replay.episodes.episode import Episode, RunOptions
from daemon.replay.episodes.runner import Runner
from daemon.replay.results.leaderboard import write_results
from daemon.replay.results.provenance import provenance_of
from daemon.replay.results.verdicts import verdict_on
from daemon.replay.selfplay.rounds import SelfPlay
from daemon.replay.tasks.specs import write_specs
from daemon.replay.tasks.suites import Planned
from monitor.sql.redaction import without_passwords
from reports.escaping import printable


def play_and_report(
    plan: list[Planned] | SelfPlay, rules: RunOptions, workers: int, out: Path, *, resumes: bool, as_json: bool
) -> bool:
    """False if the harness or the service failed in some episode."""
    total = plan.rounds * plan.proposals if isinstance(plan, SelfPlay) else len(plan)
    # It must not start a thread, because episodes are forked from this process.
    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    counter = bar.add_task("Replaying", total=total)

    def print_line(line: str) -> None:
        bar.console.out(printable(without_passwords(line)), highlight=False)

    def on_played(planned: Planned, episodes: list[Episode]) -> None:
        bar.update(counter, advance=1, refresh=True)
        print_line(f"{bar.tasks[0].completed:.0f}/{total} {planned.task.name}: {verdict_on(episodes[0])}")

    with closing(Checkpoint(out, _signature(plan, rules), resumes=resumes)) as checkpoint:
        if checkpoint.episodes:
            say(f"Resuming after {len(checkpoint.episodes)} of {total} episodes.")
        try:
            with bar, Runner(rules, workers, checkpoint, on_played) as runner:
                if isinstance(plan, SelfPlay):
                    plan.play(runner, checkpoint, print_line)
                else:
                    runner.play(plan)
        except KeyboardInterrupt:
            say("Interrupted. Run the same command to resume.")
            raise
        finally:
            _report(plan, rules, checkpoint, out, as_json)
        checkpoint.finish()
    return not runner.has_failed


def _signature(plan: list[Planned] | SelfPlay, rules: RunOptions) -> str:
    """All that the results depend on."""
    tasks = plan if isinstance(plan, SelfPlay) else [(one.key, one.task.name) for one in plan]
    agents = (rules.agents, rules.answer_seconds, [rival.settings for rival in rules.other_agents.values()])
    return hashlib.sha256(
        repr((version("pgmedic"), tasks, agents, rules.llm, rules.tries_fixes, rules.reads_data)).encode()
    ).hexdigest()


def _report(
    plan: list[Planned] | SelfPlay, rules: RunOptions, checkpoint: Checkpoint, out: Path, as_json: bool
) -> None:
    if isinstance(plan, SelfPlay):
        episodes, rounds = [one for results in plan.played for played in results for one in played], plan.summary()
        write_specs(plan.losses, out / "losses.jsonl")
    else:
        episodes, rounds = [episode for one in plan for episode in checkpoint.episodes.get(one.key, ())], None
    if episodes:
        table = write_results(episodes, out, rounds, provenance_of(episodes, rules))
        show((out / "leaderboard.json").read_text(encoding="utf-8") if as_json else table)
        say(f"The results are in {out.absolute()}, with charts and traces in site/index.html.")
