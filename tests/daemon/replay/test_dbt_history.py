"""Tasks from a repository's history, with real git and dbt."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.daemon.replay.runs import ALONE, replay
from tests.diagnosis.wrong_data.shop import BUILD
from tests.harness import command

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def git(repo, *arguments):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", "-C", repo, *who, *arguments], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def history(tmp_path, dbt_program):
    """The flags for a repository whose commit `fix` mends the join of fct_orders, and which has moved on since."""
    repo = shutil.copytree(Path(__file__).parents[2] / "diagnosis/wrong_data/dbt_shop", tmp_path / "my shop")
    (tmp_path / "sources.sql").write_text(f"{BUILD}; DROP VIEW paid CASCADE")
    model = repo / "models/fct_orders.sql"

    report = repo / "models/revenue_by_day.sql"
    report.write_text(report.read_text().replace("as revenue", "as revenue, now() as built_at, '{}'::json as notes"))

    def build(*without, before=("= o.customer_id", "= o.order_id")):
        for name in without:
            (repo / name).unlink()
        right = model.read_text()
        git(repo, "init")
        for tag, text in {"first": right.replace(*before), "fix": right, "later": ""}.items():
            model.write_text(text)
            git(repo, "add", ".")
            git(repo, "commit", "--message", tag)
            git(repo, "tag", tag)
        return repo, ["--dbt-repo", repo, "--dbt-setup", tmp_path / "sources.sql", *ALONE]

    return build


@pytest.mark.parametrize("without", [(), ("tests/matches_bank.sql",)], ids=["a test notices", "no test notices"])
def test_the_fault_is_the_model_before_its_fix(history, dbt_program, tmp_path, without):
    repo, flags = history(*without)

    (episode,) = replay(tmp_path, *flags, "--commit", "fix", env=os.environ | {"PGMEDIC_DBT": str(dbt_program)})

    assert episode.reference_objects == ["model:fct_orders", "table:public.fct_orders"], episode.problem
    assert (episode.reference_path[0] == "check:matches_bank") == (not without)
    assert episode.scores.grounded_rc1, episode.incident.causes
    assert (git(repo, "status", "--porcelain", "--ignored"), git(repo, "describe", "--tags")) == ("", "later\n")


def test_a_column_that_differs_in_each_build_is_no_fault(history, dbt_program, tmp_path):
    _, flags = history(before=("join", "inner join"))

    (episode,) = replay(tmp_path, *flags, "--commit", "fix", env=os.environ | {"PGMEDIC_DBT": str(dbt_program)})

    assert (episode.took_hold, "the same rows" in episode.problem) == (False, True)


@pytest.mark.parametrize("commit", ["first", "absent", "--all"])
def test_a_commit_that_fixed_nothing_is_refused(history, tmp_path, commit):
    result = command("replay", *history()[1], f"--commit={commit}", cwd=tmp_path)

    assert (result.returncode, "name the one that fixed a model" in result.stderr) == (2, True)
