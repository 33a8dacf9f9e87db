"""Connection limits of single roles and databases."""

from dataclasses import dataclass

from monitor.collectors.base import Collector
from monitor.db.reader import Query
from monitor.history.store import Stream
from monitor.signals import Metric, Reading

MIN_QUOTA = 4
"""A smaller one is there to keep a job from running twice, and is meant to be full."""


@dataclass(frozen=True)
class Quota:
    scope: str
    """role or database."""
    name: str
    allowed: int
    used: int


QUOTAS = Stream("quotas", list[Quota])
_QUERY = Query("connection_quotas", Quota, is_shared=True)


class QuotaCollector(Collector):
    name = "quotas"
    metrics = (Metric.QUOTA_USED,)

    def collect(self, now: float) -> list[Reading]:
        with self.target.server.read() as reader:
            quotas = reader.rows(_QUERY)
        if quotas:
            self.target.history.append(QUOTAS, now, quotas)
        ratios = [quota.used / quota.allowed for quota in quotas if quota.allowed >= MIN_QUOTA]
        return [Reading(Metric.QUOTA_USED, max(ratios, default=0))]
