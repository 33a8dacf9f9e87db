"""Posts the monitor's own alerts to its own webhook, in order, until each is acknowledged."""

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
        """Sends what is waiting."""
        while not self._waiting.empty():
            request = urllib.request.Request(self._url, build_body(self._waiting.get()), self._headers)
            while not stop.is_set():
                try:
                    self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
                    break
                except OSError as error:
                    log.warning("The webhook did not take our own alert (%s); it will be sent again.", error)
                    stop.wait(RETRY_SECONDS)
