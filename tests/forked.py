"""Runs the command line in a fork of a process that has already imported pgmedic, which saves a second or two."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["pytest", __name__, "daemon.cli", "daemon.service.supervisor", "daemon.replay.episodes.runner"]
)


def run(arguments, cwd=None, before=None):
    """As subprocess.run would. `before` is called in the new process, and must be picklable."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        process = _CONTEXT.Process(target=_main, args=(arguments, cwd or Path.cwd(), dict(os.environ), outputs, before))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in outputs))


def _main(arguments, cwd, environment, outputs, before):
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["daemon", *arguments]
    if before:
        before()
    runpy.run_module("daemon", run_name="__main__", alter_sys=True)
