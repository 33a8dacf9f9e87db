"""Posts the monitor's own alerts to its own webhook, in order, until each is acknowledged."""

import itertools
import logging
import queue
import threading
import urllib.request

from monitor.alerts import Alert, build_body

log = logging.getLogger(__name__)

RETRY_SECONDS = 2
TIMEOUT_SECONDS = 15


class Outbox:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = f"{url}/webhook"
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        # A proxy in the environment must not be given the token, or our alerts.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._waiting: queue.SimpleQueue[list[Alert]] = queue.SimpleQueue()

    def send(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            subject = f" for {alert.labels['object']}" if "object" in alert.labels else ""
            log.info("Alert %s%s is %s.", alert.name, subject, alert.status)
        self._waiting.put(alerts)

    def deliver(self, stop: threading.Event) -> None:
        """Waits for something to send, or to be woken."""
        if not (alerts := self._waiting.get()):
            return
        request = urllib.request.Request(self._url, build_body(alerts), self._headers)
        for attempt in itertools.count():
            try:
                self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
                return
            except OSError as error:
                if not attempt:
                    log.warning("The webhook did not take our own alert (%s); it is sent until it does.", error)
            if stop.wait(RETRY_SECONDS):
                return

    def wake(self) -> None:
        self._waiting.put([])
