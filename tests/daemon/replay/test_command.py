import csv
import json
import signal
import subprocess

import pytest

from daemon.replay.tasks.suites import read_tasks, suite_tasks
from monitor.errors import UsageError
from tests.daemon.replay.runs import ALONE, FILTER_TASK, replay, rows, task_file
from tests.harness import PROGRAM, command, wait_for

TASK = "core/blocking_session/idle_reader_ahead_of_a_migration"


@pytest.mark.slow
@pytest.mark.needs_idle_machine
def test_one_task_is_played_fixed_and_written_out(tmp_path):
    (tmp_path / "tasks.jsonl").write_text(json.dumps({"task": TASK}))

    result = command("replay", "--tasks", "tasks.jsonl", "--seed", 3, "--out", "out", cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    episode, *_ = json.loads((tmp_path / "out/episodes.json").read_text())
    assert (episode["task"], episode["seed"], episode["agent"], episode["took_hold"]) == (TASK, 3, "pgmedic", True)
    assert episode["incident"]["causes"][0]["object"] in episode["reference_objects"]
    assert "idle_reader" not in json.dumps(episode["incident"])
    rows = json.loads((tmp_path / "out/leaderboard.json").read_text())["rows"]
    assert {row["agent"]: row["rc1"] for row in rows} == {"pgmedic": 1, "top-query": 0, "every-tool": 1}
    assert (rows[0]["agent"], rows[0]["fix"]) == ("pgmedic", 1)
    assert [row["agent"] for row in csv.DictReader((tmp_path / "out/leaderboard.csv").open())] == [
        row["agent"] for row in rows
    ]
    assert result.stdout.strip() == (tmp_path / "out/leaderboard.md").read_text().strip()


def test_the_seed_draws_the_combinations():
    first, again, other = ([task.name for task in suite_tasks("ops", seed)] for seed in (1, 1, 2))

    assert first == again != other


def test_a_task_file_as_windows_saves_it(tmp_path):
    (path := tmp_path / "tasks.jsonl").write_bytes(f'\ufeff{{"task": "{TASK}"}}\r\n\r\n'.encode())

    assert [task.name for task in read_tasks(path)] == [TASK]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "has no task"),
        (b'\n{"name": "x"}', 'Line 2 .* field "name": It is not known'),
        (b'{"task": "core/nothing"}', 'Line 1 .* field "task": There is no fault core/nothing'),
        (b'{"task": "x", "seed": "7"}', 'Line 1 .* field "seed"'),
        (b'{"task": "shop/proposed/cold"}', 'field "sql": This task needs it'),
        (b'{"task": "shop/proposed/cold", "sql": "DROP TABLE x"}', 'field "sql": It begins with no UPDATE'),
        (b'{"task": "dbt", "repo": "~nobody_here/x", "commit": "HEAD"}', 'field "repo": .* is not a dbt project'),
        (f'{{"task": "{TASK}+{TASK}"}}'.encode(), 'field "task": It names .* twice'),
        (f'{{"task": "{TASK}+core/server_down/stopped_by_an_administrator"}}'.encode(), "the server to itself"),
        (b'{"task": "dbt", "repo": "nowhere", "commit": "HEAD"}', 'field "repo": .* is not a dbt project'),
        (f'{{"task": "{TASK}", "commit": "HEAD"}}'.encode(), 'field "commit": This task does not take it'),
        ("{“task”: “x”}".encode(), "Line 1 .* straight quotes"),
        (b'[\n  {"task": "x"}\n]', "Line 1 .* one object on each line"),
        ('{"task": "x"}'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_task_file_is_refused_with_its_cause(tmp_path, content, cause):
    (path := tmp_path / "tasks.jsonl").write_bytes(content)

    with pytest.raises(UsageError, match=cause):
        read_tasks(path)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--scaffolds", "react"], "needs a model"),
        (["--scaffolds", "oracle"], "no scaffold oracle"),
        (["--projects", "clinik"], "try clinic"),
        (["--only", "core/deadlock/*", "--only", "core/typo/*"], "No task matches core/typo/*"),
        (["--agent", "mine=no-such-program"], "no program no-such-program"),
        (["--rounds", "2"], "belongs to --self-play"),
        (["--tasks", "tasks.jsonl"], 'Line 2 of tasks.jsonl, field "task"'),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, flags, cause):
    task_file(tmp_path, TASK, "core/nothing")

    result = command("replay", *flags, cwd=tmp_path)

    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "replay-results").exists()


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_goes_on_where_it_was(tmp_path, how):
    flags = [*task_file(tmp_path, FILTER_TASK), *ALONE, "--repeats", "3"]
    checkpoint = tmp_path / "out/unfinished.jsonl"
    with subprocess.Popen([*PROGRAM, "replay", *flags, "--out", tmp_path / "out"]) as first:
        wait_for(lambda: checkpoint.exists() and checkpoint.read_text().endswith("}"))
        first.send_signal(how)
    kept = json.loads(checkpoint.read_text().splitlines()[1])["episodes"][0]

    other = command("replay", *flags, "--seed", 9, "--out", tmp_path / "out")
    episodes = replay(tmp_path, *flags, "--workers", 2)

    assert (other.returncode, "unfinished run" in other.stderr) == (2, True)
    assert [(one.seed, one.scores.grounded_rc1) for one in episodes] == [(0, True), (1, True), (2, True)]
    assert episodes[0].model_dump(mode="json") == kept
    assert not checkpoint.exists()


@pytest.mark.slow
def test_a_service_that_answers_too_late_scores_zero(tmp_path):
    flags = ["--scaffolds", "pgmedic,top-query", "--no-fix", "--timeout", 0.1]

    episode, unasked = replay(tmp_path, *task_file(tmp_path, TASK), *flags, exits=5)

    assert (unasked.agent, unasked.scores, list(rows(tmp_path))) == ("top-query", None, ["pgmedic"])
    assert (episode.failure, episode.scores.grounded_rc1, rows(tmp_path)["pgmedic"]["timeouts"]) == ("timeout", 0, 1)


@pytest.mark.slow
def test_a_resumed_run_remembers_that_the_service_failed(tmp_path):
    flags = [*task_file(tmp_path, FILTER_TASK), *ALONE, "--repeats", "2"]
    checkpoint = tmp_path / "out/unfinished.jsonl"
    with subprocess.Popen([*PROGRAM, "replay", *flags, "--out", tmp_path / "out"]) as first:
        wait_for(lambda: checkpoint.exists() and checkpoint.read_text().endswith("}"))
        first.kill()
    signature, line = checkpoint.read_text().splitlines()[:2]
    (kept := json.loads(line))["episodes"][0] |= {"failure": "crash", "is_cut_off": True}
    checkpoint.write_text(f"{signature}\n{json.dumps(kept)}")

    assert [one.failure for one in replay(tmp_path, *flags, exits=5)] == ["crash", None]
