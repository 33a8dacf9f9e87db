"""The contributor's page is true: its files exist, and its examples work with no other edit."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs" / "contributing.md").read_text("utf-8")
EXAMPLES = dict(re.findall(r"^```python\n# (\S+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
KINDS = ["catalog_bloat", "padded_text"]


@pytest.fixture
def python_in_a_copy(tmp_path):
    for package in ("daemon", "diagnosis", "monitor", "profiler", "reports", "webhook"):
        shutil.copytree(ROOT / package, tmp_path / package)
    for path, source in EXAMPLES.items():
        (tmp_path / path).write_text(source, "utf-8")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_every_file_that_it_names_exists():
    paths = re.findall(r"`((?:daemon|diagnosis|monitor|profiler|reports|webhook|tests)/[^` ]*)`", PAGE)

    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_its_causes_get_an_expert_their_tools_and_their_faults(python_in_a_copy):
    listing = """if True:
        from daemon.replay.fault import all_faults
        from diagnosis.diagnose import Expertise
        from diagnosis.tools.registry import registered_tools
        print(*(tool for expert in Expertise().experts for tool in expert.tools if tool in registered_tools()))
        print(*(fault.kind for fault in all_faults().values()))"""

    assert {"inspect_catalogs", "find_padding", *KINDS} <= set(python_in_a_copy("-c", listing).split())


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_its_cause_is_found_in_its_fault(python_in_a_copy, tmp_path, kind):
    python_in_a_copy("-m", "daemon", "replay", "--only", f"*/{kind}/*", "--scaffolds", "pgmedic,every-tool", "--no-fix")

    episodes = json.loads((tmp_path / "replay-results" / "episodes.json").read_text("utf-8"))
    assert [(one["incident"]["causes"][0]["kind"], one["scores"]["rc1"]) for one in episodes] == [(kind, True)] * 2
