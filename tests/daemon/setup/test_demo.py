import os
import signal
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness import PROGRAM, wait_for

CHECKOUT = Path(__file__).parents[3]


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
@pytest.mark.needs_idle_machine
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill -9"])
def test_an_interrupted_demo_leaves_nothing_behind(ending):
    with subprocess.Popen([*PROGRAM, "demo"], stderr=subprocess.PIPE, text=True, start_new_session=True) as demo:
        assert any("Letting pgmedic watch" in line for line in demo.stderr)
        started = psutil.Process(demo.pid).children(recursive=True)
        data_dir = next(Path(line[2]) for process in started if "-D" in (line := process.cmdline()))

        os.killpg(demo.pid, ending)

        assert "Traceback" not in demo.stderr.read()
    wait_for(lambda: all(map(is_gone, started)) and not data_dir.parent.exists())


@pytest.mark.slow
@pytest.mark.needs_idle_machine
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_demo_works_outside_the_checkout(tmp_path, source):
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT], check=True)
        (package,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    subprocess.run([tmp_path / "env/bin/pip", "install", "--quiet", package], check=True)

    demo = subprocess.run([tmp_path / "env/bin/daemon", "demo"], cwd=tmp_path, capture_output=True, text=True)

    assert demo.returncode == 0, demo.stderr
    saved = Path(demo.stdout.rpartition("saved as ")[2].strip()).read_text()
    assert saved.count("**Fix (verified):**") == 2
    assert saved in demo.stdout
    usage = subprocess.run([tmp_path / "env/bin/pgmedic", "--help"], capture_output=True, text=True)
    assert "Usage: pgmedic" in usage.stdout
