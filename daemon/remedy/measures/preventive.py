"""A preventive fix has no effect to measure yet."""

from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import OldSessions
from diagnosis.fixes.measures import ShowsLater


class PreventiveMeter(Meter[ShowsLater]):
    def recall(self) -> str:
        return "not measured"

    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        return Verdict("unmeasurable", f"It is in place. Its effect shows {self.measure.when}.", only_prevents=True)
