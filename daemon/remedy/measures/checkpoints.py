"""Does the same amount of WAL force fewer checkpoints? Counting by time would mistake a quiet period for a fix."""

from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import OldSessions
from diagnosis.fixes.measures import CheckpointsSpread
from monitor import units

GRACE_SECONDS = 1
"""Lets a checkpoint that was already requested begin."""
FEWEST_SPARED, PLENTY_SPARED = 2, 4
MOST_LEFT = 1 / 3


class CheckpointMeter(Meter[CheckpointsSpread]):
    def recall(self) -> str:
        wal, spacing = units.size(self.measure.wal_between), units.duration(self.measure.diagnosed_spacing)
        return f"one forced for each {wal} of WAL, {spacing} apart"

    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        self._stop.wait(GRACE_SECONDS)
        start, due, forced, written = self._position(), 0.0, 0.0, 0.0
        for _ in self.ticks(within, pause=1):
            written, forced = (now - then for now, then in zip(self._position(), start, strict=True))
            if (due := written / self.measure.wal_between) >= PLENTY_SPARED:
                break
        figure = f"{forced:.0f} forced in {units.size(written)} of WAL"
        if forced >= FEWEST_SPARED and forced > MOST_LEFT * due:
            return Verdict("unchanged", "Checkpoints are still forced.", figure)
        if due < FEWEST_SPARED or forced > MOST_LEFT * due:
            return Verdict("unmeasurable", "Too little WAL was written afterwards to tell.", figure)
        return Verdict("verified", f"That much WAL used to force {due:.0f} checkpoints.", figure)

    def _position(self) -> tuple[float, float]:
        target = self.watcher.target
        counter = "checkpoints_req FROM pg_stat_bgwriter"
        if target.known_facts().has_checkpointer_view:
            counter = "num_requested FROM pg_stat_checkpointer"
        with target.server.read() as reader:
            ((written, forced),) = reader.run(f"SELECT (pg_current_wal_lsn() - '0/0')::float8, {counter}")
        return written, forced
