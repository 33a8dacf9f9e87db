"""Plays tasks, each in a process of its own, and keeps what is done so that an interrupted run can go on."""

import importlib
import multiprocessing.connection
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import sqlglot

from daemon.replay.agents.selection import AGENT
from daemon.replay.child_process import ChildProcess, Failed
from daemon.replay.episodes.checkpoint import Checkpoint
from daemon.replay.episodes.episode import Episode, RunOptions, all_failed, play
from daemon.replay.servers.cluster import Template
from daemon.replay.tasks.suites import Planned
from diagnosis.diagnose import built_in_chunks
from diagnosis.tools.registry import registered_tools
from reports.markdown import compile_templates

STAGING_SECONDS = 900
"""The timeout for all of an episode except the agents' answers."""


class Runner(ExitStack):
    def __init__(
        self,
        options: RunOptions,
        workers: int,
        checkpoint: Checkpoint,
        on_played: Callable[[Planned, list[Episode]], None],
    ) -> None:
        super().__init__()
        self.options, self._workers, self._checkpoint, self._on_played = options, workers, checkpoint, on_played
        self._running: dict[ChildProcess[None, list[Episode]], tuple[Planned, float]] = {}
        # Whatever is loaded here, no episode has to load.
        importlib.import_module("daemon.service.supervisor")
        built_in_chunks(), registered_tools(), sqlglot.transpile("SELECT 1", read="postgres")
        compile_templates()

    @property
    def has_failed(self) -> bool:
        """Includes the episodes from before an interruption."""
        return any(one.is_cut_off for episodes in self._checkpoint.episodes.values() for one in episodes)

    def play(self, plan: Sequence[Planned]) -> list[list[Episode]]:
        """In the plan's order. An operational fault has the machine to itself, since it is made of load."""
        if self.options.template is None and any(one.task.is_about_data for one in plan):
            self.options = replace(self.options, template=self.enter_context(Template(self.options.bin_dir)))
        try:
            for planned in {one.key: one for one in plan}.values():
                if (played := self._checkpoint.episodes.get(planned.key)) is not None:
                    self._on_played(planned, played)
                    continue
                self._wait_until(self._workers - 1 if planned.task.is_about_data else 0)
                self._start(planned)
                if not planned.task.is_about_data:
                    self._wait_until(0)
            self._wait_until(0)
        finally:
            for process in self._running:
                process.close()
        return [self._checkpoint.episodes[one.key] for one in plan]

    def _start(self, planned: Planned) -> None:
        options = self.options
        process = ChildProcess[None, list[Episode]](
            lambda _: play(planned.task, planned.seed, options), leads_a_group=True
        )
        self._running[process] = planned, time.monotonic()
        process.start(None, STAGING_SECONDS + sum(map(options.seconds_for, {AGENT, *options.agents})))

    def _wait_until(self, at_most: int) -> None:
        while len(self._running) > at_most:
            multiprocessing.connection.wait([process.pipe for process in self._running], 0.5)
            for process in [process for process in self._running if process.has_ended]:
                planned, began = self._running[process]
                try:
                    episodes = process.result()
                except Failed as failure:
                    episodes = all_failed(planned.task, planned.seed, self.options, failure, time.monotonic() - began)
                del self._running[process]
                self._checkpoint.keep(planned.key, episodes)
                self._on_played(planned, episodes)
