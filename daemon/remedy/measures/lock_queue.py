"""Did the lock queue clear, and stay clear?"""

from daemon.remedy.measures.base import Meter, Verdict
from daemon.remedy.measures.old_sessions import OldSessions
from diagnosis.fixes.measures import QueueClears
from monitor import units
from monitor.artifacts import Artifact
from monitor.sql.identity import fingerprint
from monitor.workload.sessions import LockQueue, SessionSample
from profiler.window import Window

MAX_WAIT_SECONDS = 5
STAYS_CLEAR_SECONDS = 1.5
"""A client that retries at once is back in the queue by then."""


class QueueMeter(Meter[QueueClears]):
    watches_workload = False
    _waiters: tuple[int, ...] = ()
    _statements: frozenset[tuple[str | None, str]] = frozenset()

    def before(self) -> str:
        sample = self.watcher.sessions_now()
        if queue := sample.queue_of(self.measure.holder):
            self._waiters, self._statements = queue.waiters, _statements_in(queue, sample)
        return f"{units.counted(len(self._waiters), 'session')} waiting"

    def recall(self) -> str:
        return "a queue"

    def after(self, within: float, old_sessions: OldSessions) -> Verdict:
        verdict, last_stuck = Verdict("unmeasurable", "The queue was not watched for long enough."), 0.0
        earlier_holders: set[Artifact] = set()
        for passed in self.ticks(min(within, MAX_WAIT_SECONDS) + STAYS_CLEAR_SECONDS):
            sample = self.watcher.sessions_now()
            stuck = [
                queue
                for queue in sample.queues
                if queue.holder == self.measure.holder
                or (queue.seconds >= passed and not set(queue.waiters).isdisjoint(self._waiters))
                # Its client may come straight back under another pid. Ordinary contention changes holders each tick.
                or (queue.holder in earlier_holders and _statements_in(queue, sample) & self._statements)
            ]
            earlier_holders = {queue.holder for queue in sample.queues}
            if stuck:
                count, last_stuck = len({pid for queue in stuck for pid in queue.waiters}), passed
                reason = f"Sessions still wait, behind {stuck[0].holder.id}."
                verdict = Verdict("unchanged", reason, f"{units.counted(count, 'session')} waiting")
            elif passed - last_stuck >= STAYS_CLEAR_SECONDS:
                return Verdict("verified", "The queue has cleared.", "none waiting")
        return verdict

    def shows_in(self, window: Window) -> bool:
        return self.measure.holder in window.queues


def _statements_in(queue: LockQueue, sample: SessionSample) -> frozenset[tuple[str | None, str]]:
    """By their text: one that waits to be parsed has no query id yet, and the same one, once prepared, has."""
    waiters = (sample.by_pid[pid] for pid in queue.waiters if pid in sample.by_pid)
    return frozenset((waiter.database, fingerprint(waiter.query)) for waiter in waiters)
