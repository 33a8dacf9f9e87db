"""Does the server still wait for resources that another program uses?"""

from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import OldSessions
from diagnosis.fixes.measures import OutsideLoadEnds
from monitor.signals import Metric
from profiler.window import Window


class OutsideLoadMeter(Meter[OutsideLoadEnds]):
    def recall(self) -> str:
        return f"sessions wait for resources that {self.measure.program} uses"

    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        return Verdict("unmeasurable", "Only the program's owner can end its load.")

    def shows_in(self, window: Window) -> bool:
        is_measured = any(reading.metric is Metric.OUTSIDE_SHARE for _, reading in window.readings)
        return not is_measured or any(one.name == self.measure.program for s in window.host for one in s.outsiders)
