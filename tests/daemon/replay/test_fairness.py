"""What one agent does, and what the harness does, must not decide another's score."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import pytest

from daemon.replay.agents.agent import Agent
from daemon.replay.agents.answers import TASK
from daemon.replay.episodes.episode import PASSED, RunOptions, play
from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.stage import DidNotHold
from daemon.replay.tasks.suites import task_named
from diagnosis.causes.findings import cause_kinds
from tests.daemon.replay.runs import FILTER_TASK

IDLE = Agent(lambda *_: None)


def alone(work, *arguments):
    """An episode forks, so it needs a process with one thread."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def with_truth(name, change):
    task = task_named(name)

    def changed(stage):
        steps = task.faults[0].play(stage)
        yield next(steps)
        yield change(next(steps))

    return replace(task, faults=(replace(task.faults[0], play=changed),))


def statements_that_a_rival_finds(name):
    def try_out(_, inputs, incident):
        with inputs.target.server.read() as reader:
            incident.inspected = [str(reader.run("SELECT max(store_id) AS suspect FROM shop.orders"))]

    def pry(_, inputs, incident):
        with inputs.target.server.read() as reader:
            incident.inspected = [text for (text,) in reader.run("SELECT query FROM public.pg_stat_statements")]

    rules = RunOptions(
        postgres_bin(print), tries_fixes=False, other_agents={"earlier": Agent(try_out), "prying": Agent(pry)}
    )
    own, earlier, prying = play(task_named(name), 0, rules)
    return own.scores.grounded_rc1 and not earlier.failure, prying.incident.inspected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shop/wrong_filter/condition_changed/cold", "shop/null_flood/measure_goes_null/cold"])
def test_neither_the_damage_nor_an_earlier_agents_trials_can_be_read_from_the_statements(name):
    was_found, texts = alone(statements_that_a_rival_finds, name)

    assert was_found
    assert any(text.startswith("INSERT INTO shop.") for text in texts)
    telling = r"^UPDATE|REPLACE VIEW|WITH taken|AS suspect"
    assert [text for text in texts if re.search(telling, text)] == []


def outlasted(mark):
    task = with_truth(FILTER_TASK, lambda truth: replace(truth, holds=lambda: not mark.exists()))
    return play(
        task, 0, RunOptions(postgres_bin(print), other_agents={"slow": Agent(lambda *_: mark.touch()), "next": IDLE})
    )


@pytest.mark.slow
def test_nobody_is_scored_on_a_fault_that_has_passed(tmp_path):
    own, slow, following = alone(outlasted, tmp_path / "over")

    assert (own.scores.rc1, own.scores.fix, slow.scores.rc1) == (True, None, False)
    assert (following.scores, following.problem) == (None, PASSED)


def with_a_judge_that_fails():
    def fail():
        raise DidNotHold("The judge is gone.")

    task = with_truth(FILTER_TASK, lambda truth: replace(truth, is_mended=fail))
    return play(task, 0, RunOptions(postgres_bin(print), other_agents={"idle": IDLE}))


@pytest.mark.slow
def test_a_failure_while_fixing_leaves_the_other_agents_their_scores():
    own, idle = alone(with_a_judge_that_fails)

    assert (own.failure, own.is_cut_off, own.scores.rc1, "judge is gone" in own.problem) == ("crash", True, False, True)
    assert own.digest and own.reference_path and own.incident.causes
    assert (idle.failure, idle.scores.rc1) == (None, False)


def test_an_agent_is_told_what_each_kind_means():
    told = dict(re.findall(r"(?m)^(\w+): (.{14,})$", TASK))

    assert told.keys() == {kind.name for kind in cause_kinds()}
