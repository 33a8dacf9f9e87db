"""What /metrics says of incidents, fixes, notifications and the model."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.registry import Collector

from daemon.notifications.delivery_queue import DeliveryQueue
from daemon.store.incidents import IncidentStore
from daemon.store.model_calls import ModelCalls, usage_by_outcome


class IncidentMetrics(Collector):
    def __init__(self, store: IncidentStore, deliveries: DeliveryQueue) -> None:
        self._store, self._deliveries = store, deliveries

    def collect(self) -> Iterator[Family]:
        incidents = GaugeMetricFamily("pgmedic_incidents", "Incidents on record", labels=["target", "status"])
        for target, status, count in self._store.count_by_status():
            incidents.add_metric([target, status], count)
        yield incidents
        yield GaugeMetricFamily("pgmedic_fixes_paused", "1 while paused", self._store.journal.paused_by() is not None)
        notices = GaugeMetricFamily("pgmedic_notifications", "Notifications on record", labels=["to", "outcome"])
        for destination, outcome, count in self._deliveries.count_by_outcome():
            notices.add_metric([destination, outcome], count)
        yield notices
        yield from self._of_the_model()

    def _of_the_model(self) -> Iterator[Family]:
        by_outcome, (_, day) = usage_by_outcome(self._store.file), ModelCalls(self._store.file, "any").spent()
        requests = CounterMetricFamily("pgmedic_llm_requests", "Requests to the model", labels=["outcome"])
        for outcome, usage in by_outcome.items():
            requests.add_metric([outcome], usage.calls)
        tokens = CounterMetricFamily("pgmedic_llm_tokens", "Tokens of those requests", labels=["part"])
        tokens.add_metric(["prompt"], sum(usage.prompt_tokens for usage in by_outcome.values()))
        tokens.add_metric(["reply"], sum(usage.reply_tokens for usage in by_outcome.values()))
        yield from (requests, tokens)
        yield CounterMetricFamily("pgmedic_llm_seconds", "Their time", sum(one.seconds for one in by_outcome.values()))
        yield GaugeMetricFamily("pgmedic_llm_daily_tokens", "Spent of llm.max_daily_tokens", day.tokens)
        yield GaugeMetricFamily("pgmedic_llm_daily_seconds", "Spent of llm.max_daily_time", day.seconds)
