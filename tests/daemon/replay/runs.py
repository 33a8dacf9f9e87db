"""`daemon replay`, as its user runs it."""

import json

from pydantic import TypeAdapter

from daemon.replay.episodes.episode import Episode
from tests.harness import command

FILTER_TASK = "shop/wrong_filter/condition_changed/warm"
FILTER_ANSWER = {"object": "view:shop.valid_orders", "kind": "wrong_filter"}
ALONE = ("--no-baselines", "--no-fix")


def task_file(folder, *tasks):
    lines = (json.dumps({"task": task} if isinstance(task, str) else task) for task in tasks)
    (folder / "tasks.jsonl").write_text("\n".join(lines))
    return "--tasks", folder / "tasks.jsonl"


def replay(folder, *flags, exits=0, **options):
    result = command("replay", *flags, "--out", folder / "out", **options)
    assert result.returncode == exits, result.stderr
    return TypeAdapter(list[Episode]).validate_json((folder / "out/episodes.json").read_bytes())


def board(folder):
    return json.loads((folder / "out/leaderboard.json").read_text())


def rows(folder):
    return {row["agent"]: row for row in board(folder)["rows"]}
