import json
import random
from collections import Counter

import pytest

from daemon.replay.episodes.episode import Episode
from daemon.replay.episodes.scoring import Scores
from daemon.replay.selfplay.generators import LossWeights, by_rule
from daemon.replay.tasks.suites import read_tasks
from tests.daemon.replay.runs import ALONE, board, replay, task_file

TRIPLED = "UPDATE shop.orders SET total = total * 3 WHERE id > 8000"
REFUSED = {
    "UPDATE shop.orders SET total = total * 3, shipping = 0": "changes 2 objects",
    "UPDATE shop.orders SET total = total": "changes 0 objects",
    "UPDATE shop.stores SET channel = upper(channel)": "No check would notice",
    f"{TRIPLED}; DELETE FROM shop.stores": "multiple commands",
    "UPDATE pg_class SET reltuples = 0": "permission denied",
}


def test_the_generator_leans_toward_what_beat_the_diagnoser():
    def game(operator, is_won):
        scores = Scores(grounded_rc1=is_won, harm=False, seconds=0, tool_calls=0, tokens=0)
        return Episode(task=f"shop/kind/{operator}/cold", seed=0, agent="pgmedic", took_hold=True, scores=scores)

    def drawn_after(*past):
        leaning = LossWeights(past, random.Random(1))
        return Counter(by_rule(leaning).task.split("/")[2] for _ in range(400))

    fresh, taught = drawn_after(), drawn_after(game("offset_added", False), *[game("condition_added", True)] * 5)

    assert taught["offset_added"] > 4 * fresh["offset_added"] > 0
    assert taught["condition_added"] < fresh["condition_added"] / 3


@pytest.mark.slow
def test_a_proposal_counts_only_if_it_changes_one_object_and_breaks_a_check(tmp_path):
    specs = ({"task": "shop/proposed/warm", "sql": sql} for sql in (TRIPLED, *REFUSED))

    counted, *others = replay(tmp_path, *task_file(tmp_path, *specs), *ALONE, "--workers", 2)

    assert (counted.reference_objects, counted.scores.grounded_rc1) == (["column:shop.orders.total"], True)
    assert [(one.scores, one.problem) for one in others if one.scores or REFUSED[one.sql] not in one.problem] == []
    assert len(board(tmp_path)["unscored"]) == len(REFUSED)


@pytest.mark.slow
def test_a_proposal_that_changes_a_type_is_that_columns_fault(tmp_path):
    spec = {"task": "freight_1/proposed/warm", "sql": 'ALTER TABLE "Raw"."Shipment Log" ALTER "Freight" TYPE integer'}

    (episode,) = replay(tmp_path, *task_file(tmp_path, spec), *ALONE)

    assert episode.reference_objects == ['table:"Raw"."Shipment Log"', 'column:"Raw"."Shipment Log"."Freight"']


@pytest.mark.slow
def test_both_ratings_move_and_the_losses_can_be_played_again(tmp_path, scripted_model):
    model = scripted_model(answers={"propose": {"sql": "DELETE FROM nothing"}})
    flags = ["--self-play", "--rounds", 2, "--proposals", 2, "--gen-mode", "hybrid", "--scaffolds", "top-query"]

    episodes = replay(tmp_path, *flags, "--base-url", model.config["base_url"], "--model", "scripted")

    # Two losses from 1000 each: 16, and then 32 · 0.4541.
    assert [list(one.values()) for one in board(tmp_path)["rounds"]] == [
        [1, 2, 1, 0, 984, 1016],
        [2, 2, 1, 0, 969.5, 1030.5],
    ]
    losses = [(task.name, task.spec.seed) for task in read_tasks(tmp_path / "out/losses.jsonl")]
    assert losses == [(one.task, one.seed) for one in episodes if one.scores]
    assert losses[0][0].split("/")[2] in model.prompts[1]
    assert "This did not count" in json.dumps(model.prompts[1])


@pytest.mark.slow
def test_what_was_lost_in_self_play_is_won(tmp_path):
    episodes = replay(tmp_path, "--suite", "regressions", *ALONE, "--workers", 2)

    assert {one.scores.grounded_rc1 for one in episodes} == {True}
