"""Can vacuum reach the rows that were held back, or does somebody else hold them too?"""

from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import OldSessions
from diagnosis.fixes.measures import HorizonMoves
from monitor import units
from monitor.collectors.horizon import HOLDERS_QUERY, Holder, holders_of
from monitor.db.connection import APPLICATION_NAME

MAX_WAIT_SECONDS = 5
LEFT_SHARE = 0.5


class HorizonMeter(Meter[HorizonMoves]):
    watches_workload = False

    def before(self) -> str:
        oldest = self._oldest()
        self._age = oldest.age if oldest else 0
        return _figure(self._age)

    def recall(self) -> str:
        self._age = self.measure.diagnosed_age
        return _figure(self._age)

    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        verdict = Verdict("unmeasurable", "It was not watched for long enough.")
        for _ in self.ticks(min(within, MAX_WAIT_SECONDS)):
            oldest = self._oldest()
            if oldest is None or oldest.age <= LEFT_SHARE * self._age:
                return Verdict("verified", "Vacuum can remove the dead rows.", _figure(oldest.age if oldest else 0))
            verdict = Verdict("unchanged", f"{oldest.artifact.id} still holds vacuum back.", _figure(oldest.age))
        return verdict

    def _oldest(self) -> Holder | None:
        with self.watcher.target.server.read() as reader:
            holders = reader.rows(HOLDERS_QUERY, own=APPLICATION_NAME)
        return next(iter(holders_of(holders, self.measure.database)), None)


def _figure(age: int) -> str:
    return f"vacuum held back by {units.counted(age, 'transaction')}"
