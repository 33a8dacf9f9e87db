"""The long-running service: collectors, the webhook, and the loops that work off what arrives."""

import logging
import math
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from prometheus_client import CollectorRegistry, ProcessCollector

from daemon.address import forget_address, record_address
from daemon.caretaker import Caretaker
from daemon.desk import Desk
from daemon.interpreter import give_memory_back
from daemon.lifeboat import Lifeboat
from daemon.metrics import IncidentMetrics
from daemon.notifications.announcer import Announcer
from daemon.notifications.destinations import Destination, destinations_of
from daemon.outbox import Outbox
from daemon.quiet import Quiet
from daemon.runtime import Runtime
from daemon.tokens import service_tokens
from daemon.workers import Workers
from monitor import units
from monitor.clock import ClockWatch
from monitor.errors import LoginRejected
from monitor.exporter import WatcherMetrics
from webhook.app import create_app
from webhook.gate import Gate
from webhook.server import WebServer, listen

log = logging.getLogger(__name__)

POLL_SECONDS, IDLE_POLL_SECONDS = 0.05, 0.95
HELD_SECONDS = 30
NOTICE_POLL_SECONDS = 1
TRIM_SECONDS, STUCK_SECONDS = 60, 30
UPKEEP_SECONDS = 1
START_PATIENCE_SECONDS, STOP_PATIENCE_SECONDS = 2, 20


class Service:
    def __init__(self, runtime: Runtime, listener: socket.socket | None = None) -> None:
        """It closes the `listener`. With none it binds at once, so that a port in use is the first thing reported."""
        config, store, tokens = runtime.config, runtime.store, service_tokens(runtime.config)
        self._runtime, self._stop, self._gate = runtime, runtime.stop, Gate(tokens, config.server.external_url)
        quiet, destinations = Quiet(store.mutes, config.expected), destinations_of(config.notifications)
        self._announcer = Announcer(store, quiet, destinations, config.server.external_url)
        self._web = WebServer(listener or listen(config.server))
        self._outbox = Outbox(self._web.url, tokens.full)
        self._lifeboat = Lifeboat(runtime, self._announcer)
        self._renewals = store.file.renewals
        self._recording_since: dict[str, float] = {}
        self._workers = Workers(self._stop)
        self._desk = Desk(runtime, self._workers, self._outbox)
        self._scheduler = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(4 * len(runtime.caretakers) + 1)},
            job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
            timezone=UTC,
        )

    @property
    def url(self) -> str:
        return self._web.url

    def start(self, *, is_reload: bool = False) -> None:
        runtime = self._runtime
        self._begin_watching(insists=len(runtime.caretakers) == 1 and not is_reload)
        registry = CollectorRegistry()
        registry.register(WatcherMetrics(caretaker.watcher for caretaker in runtime.caretakers.values()))
        registry.register(IncidentMetrics(runtime.store, self._announcer.notices))
        ProcessCollector(registry=registry)
        self._web.start(create_app(runtime.store, self._desk, registry, self._gate))
        self._outbox.require_delivery()
        record_address(runtime.config.state_dir, self.url)
        self._scheduler.start()
        workers = self._workers
        workers.repeat("outbox", partial(self._outbox.deliver, self._stop), 0)
        # Two looks to a loop, since waking a thread costs more than any of them.
        workers.repeat("requests", partial(_in_turn, self._releaser_of_held(), self._take_work), POLL_SECONDS)
        looks = (self._notify_from_lifeboat, partial(self._keep_up, ClockWatch()))
        workers.repeat("upkeep", partial(_in_turn, *looks), UPKEEP_SECONDS)
        workers.repeat("follow-up", self._follow_up_all, runtime.config.monitor.counters_interval / 2)
        workers.repeat("retention", partial(_in_turn, give_memory_back, runtime.trim), TRIM_SECONDS)
        self._keep_notifying()
        log.info("Watching %s. Alerts, incidents and metrics: %s", ", ".join(runtime.caretakers), self.url)

    def _begin_watching(self, *, insists: bool) -> None:
        """All at once, and a target that hangs is left to come in later."""
        caretakers, deadline = self._runtime.caretakers.values(), time.monotonic() + START_PATIENCE_SECONDS
        begun = [
            self._workers.run_once_at_a_time(f"{one.name}: start", partial(self._watch, one)) for one in caretakers
        ]
        for thread in begun:
            thread.join(None if len(begun) == 1 else max(0, deadline - time.monotonic()))
        # A server that is down may come back. A wrong password will not, and with one target there is no more to do.
        for outage in (one.watcher.outage for one in caretakers):
            if isinstance(outage, LoginRejected) and insists:
                raise outage
        for caretaker in caretakers:
            caretaker.watcher.schedule(self._scheduler)

    def _watch(self, caretaker: Caretaker) -> None:
        watcher = caretaker.watcher
        watcher.on_alerts, self._recording_since[caretaker.name] = self._outbox.send, time.monotonic()
        watcher.rules.resume(self._runtime.store.own_firing_alerts(caretaker.name))
        watcher.collect()
        if not isinstance(watcher.outage, LoginRejected) or len(self._runtime.caretakers) > 1:
            for spot in watcher.blind_spots():
                log.warning("%s", spot if watcher.outage else f"Blind spot on {caretaker.name}: {spot}")

    def stop(self) -> None:
        self._stop.set()
        forget_address(self._runtime.config.state_dir)
        self._outbox.wake()
        self._desk.has_news.set()
        self._web.stop()
        if self._scheduler.running:
            self._scheduler.shutdown()
        self._workers.join(STOP_PATIENCE_SECONDS)

    def is_alive(self) -> bool:
        """A target or a destination that hangs is no reason to be restarted."""
        are_turning = all(self._workers.idle_seconds(name) < STUCK_SECONDS for name in ("requests", "announcer"))
        return are_turning and self._web.is_alive and self._scheduler.running

    def is_busy(self) -> bool:
        """With what a stop would cut off: a fix, a model's search, or a command's request."""
        return self._workers.have_errands or any(one.remedy.is_busy for one in self._runtime.caretakers.values())

    def _keep_notifying(self) -> None:
        """Each destination has its own thread, so that one which hangs delays nothing else."""

        def send(destination: Destination) -> None:
            while not self._stop.is_set() and self._announcer.notices.send_next(destination, time.time()):
                pass

        self._announcer.catch_up()
        self._workers.repeat("announcer", lambda: self._announcer.review(datetime.now(UTC)), NOTICE_POLL_SECONDS)
        for destination in self._announcer.destinations:
            self._workers.repeat("notification", partial(send, destination), NOTICE_POLL_SECONDS)

    def _notify_from_lifeboat(self) -> None:
        if self._lifeboat.is_in_use:
            self._workers.run_once_at_a_time("lifeboat", self._lifeboat.notify)

    def _take_work(self) -> None:
        """Each target has a thread of its own for as long as it has work, so that one which hangs delays no other."""
        self._desk.has_news.clear()
        queued, now = self._runtime.store.next_due(), time.time()
        for name in queued.keys() & self._runtime.caretakers.keys():
            if queued[name] <= now:
                work = partial(self._diagnose_due, self._runtime.caretakers[name])
                self._workers.run_once_at_a_time(f"{name}: diagnosis", work)
        self._desk.take_requests()
        waits = (at - now - POLL_SECONDS for at in queued.values() if at > now)
        self._desk.has_news.wait(min([IDLE_POLL_SECONDS, *waits]))

    def _keep_up(self, clock: ClockWatch) -> None:
        runtime = self._runtime
        if step := clock.step():
            log.warning("The clock was set %s by %s.", "forward" if step > 0 else "back", units.duration(abs(step)))
            self._recording_since = dict.fromkeys(self._recording_since, time.monotonic())
            for job in self._scheduler.get_jobs():
                job.modify(next_run_time=datetime.now(UTC))
            runtime.store.follow_clock(step)
        if self._renewals != (renewals := runtime.store.file.renewals):
            self._renewals = renewals
            for caretaker in runtime.caretakers.values():
                self._outbox.send(caretaker.watcher.rules.firing())

    def _diagnose_due(self, caretaker: Caretaker) -> None:
        """Neither a fix nor the next incident waits for a model."""
        while not self._stop.is_set() and (due := caretaker.diagnose_due()):
            incident_id, ask_model = due
            fix = partial(caretaker.apply_unasked, incident_id, self._runtime.config.fixes.apply, log.info)
            self._workers.spawn("remedy", fix)
            if ask_model:
                self._workers.spawn("model", partial(_in_turn, ask_model, fix))

    def _follow_up_all(self) -> None:
        for name, caretaker in self._runtime.caretakers.items():
            self._workers.run_once_at_a_time(f"{name}: follow-up", partial(self._follow_up, caretaker))
        self._runtime.history.try_the_disk()

    def _follow_up(self, caretaker: Caretaker) -> None:
        recorded_seconds = time.monotonic() - self._recording_since.get(caretaker.name, math.inf)
        self._lifeboat.look_after(caretaker.name, recorded_seconds)
        caretaker.recover(log.info)
        caretaker.follow_up(recorded_seconds)

    def _releaser_of_held(self) -> Callable[[], None]:
        """At once when a pause ends, and else now and then."""
        was_paused, tried_at = False, time.monotonic()

        def look() -> None:
            nonlocal was_paused, tried_at
            is_paused = self._runtime.store.journal.paused_by() is not None
            is_due, was_paused = was_paused or time.monotonic() - tried_at >= HELD_SECONDS, is_paused
            if is_due and not is_paused:
                tried_at = time.monotonic()
                for name, caretaker in self._runtime.caretakers.items():
                    self._workers.run_once_at_a_time(f"{name}: held fixes", caretaker.release_held)

        return look


def _in_turn(*works: Callable[[], None]) -> None:
    for work in works:
        work()
