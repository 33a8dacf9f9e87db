"""For an invalid index that slows no statement, its being invalid is the whole symptom."""

from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import OldSessions
from diagnosis.fixes.measures import IndexTurnsValid


class ValidityMeter(Meter[IndexTurnsValid]):
    def recall(self) -> str:
        return "invalid"

    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        valid = "SELECT FROM pg_index WHERE indexrelid = to_regclass(%s) AND indisvalid"
        with self.watcher.target.server.read(self.measure.database) as reader:
            if reader.run(valid, (self.measure.index,)):
                return Verdict("verified", "Plans can use the index.", "valid")
        return Verdict("unchanged", "The index is still invalid.", "invalid")
