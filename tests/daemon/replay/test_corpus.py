import json

import pytest

from daemon.replay.corpus.__main__ import statistics_of
from daemon.replay.episodes.episode import Episode, RunOptions
from daemon.replay.pipelines.generator import corpus_environments
from daemon.replay.results.provenance import provenance_of
from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.tasks.suites import CORPUS, suite_tasks
from tests.daemon.replay.runs import ALONE, board, replay, task_file

MANIFEST = [json.loads(line) for line in (CORPUS / "manifest.jsonl").read_text().splitlines()]


def test_the_tasks_the_manifest_and_the_statistics_agree():
    tasks = suite_tasks("corpus", 0)

    assert [(task.name, task.spec.seed) for task in tasks] == [(entry["task"], entry["seed"]) for entry in MANIFEST]
    assert (CORPUS / "statistics.md").read_text() == statistics_of(MANIFEST), "run make corpus"


def test_83_environments_in_62_domains_took_hold_and_no_two_have_one_shape():
    generated = [entry for entry in MANIFEST if entry["origin"] == "generated" and entry["fault_type"] != "healthy"]
    shapes = {corpus_environments()[entry["environment"]][1].shape() for entry in generated}

    assert (len(shapes), len({entry["domain"] for entry in generated})) == (83, 62)


@pytest.mark.slow
def test_a_spec_and_its_seed_give_the_task_that_was_frozen(tmp_path):
    sample = [*[entry for entry in MANIFEST if entry["mode"]][::40], MANIFEST[-1]]
    specs = ({"task": entry["task"], "seed": entry["seed"]} for entry in sample)

    episodes = replay(tmp_path, *task_file(tmp_path, *specs), *ALONE, "--workers", 2)

    assert [one.digest for one in episodes] == [entry["digest"] for entry in sample], "run make corpus"
    assert (board(tmp_path)["run"]["corpus_tasks"], board(tmp_path)["run"]["changed_tasks"]) == (len(sample), [])


def test_a_task_that_came_out_otherwise_is_named_in_the_results():
    played = {"agent": "pgmedic", "took_hold": True}
    same, other = (Episode(**played, **entry) for entry in MANIFEST[:2])
    episodes = [same, other.model_copy(update={"digest": "0"}), same.model_copy(update={"seed": 9, "digest": "1"})]

    run = provenance_of(episodes, RunOptions(postgres_bin(print)))

    assert (run["corpus_tasks"], run["changed_tasks"]) == (2, [other.task])
