"""Can the rejected clients connect now, with connections to spare?"""

from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import OldSessions
from diagnosis.fixes.measures import ConnectionsFit

WATCH_SECONDS = 5


class ConnectionMeter(Meter[ConnectionsFit]):
    def before(self) -> str:
        return "{} of {} connections".format(*self._use())

    def recall(self) -> str:
        return f"at its limit of {self.measure.old_limit}"

    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        used, limit = max([self._use(), *(self._use() for _ in self.ticks(min(within, WATCH_SECONDS)))])
        figure = f"{used} of {limit} connections"
        if used >= limit >= 0:
            return Verdict("unchanged", "The role has filled its new limit too.", figure)
        if used <= self.measure.old_limit:
            return Verdict("unmeasurable", "No client has used the extra connections yet.", figure)
        return Verdict("verified", "More clients are connected than before, and the limit is not reached.", figure)

    def _use(self) -> tuple[int, int]:
        use = """SELECT (SELECT count(*) FROM pg_stat_activity WHERE usesysid = r.oid AND leader_pid IS NULL),
                        rolconnlimit
                 FROM pg_roles AS r WHERE rolname = %s"""
        with self.watcher.target.server.read() as reader:
            used, limit = next(iter(reader.run(use, (self.measure.role,))), (0, -1))
        return used, limit
