"""Posts the monitor's own alerts to its own webhook, in order, until each is acknowledged."""

import logging
import queue
import threading
import urllib.error
import urllib.request
from http import HTTPStatus
from http.client import HTTPException

from monitor.alerting.alerts import MAX_ANNOTATION_LENGTH, MAX_LABEL_LENGTH, Alert, build_body
from monitor.errors import UsageError

log = logging.getLogger(__name__)

RETRY_SECONDS = 2
TIMEOUT_SECONDS = 15
ALERTS_PER_POST = 1000
NOT_ARRIVING = "pgmedic's own alerts do not arrive"

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
"""A proxy in the environment must not be given the token, or our alerts."""


class AlertSender:
    def __init__(self, url: str, token: str) -> None:
        self._url = f"{url}/webhook"
        self._headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
        self._waiting: queue.SimpleQueue[list[Alert]] = queue.SimpleQueue()
        self._is_retrying = False
        self._refused: set[str] = set()
        """The fingerprints of alerts that still fire, and that the webhook will never take."""

    @property
    def is_failing(self) -> bool:
        return self._is_retrying or bool(self._refused)

    def require_delivery(self) -> None:
        """Posts a body with no alert in it. A store that cannot be written passes, and is reported elsewhere."""
        if (outcome := self._post([])) not in (HTTPStatus.OK, HTTPStatus.SERVICE_UNAVAILABLE):
            raise UsageError(
                f"{NOT_ARRIVING} at {self._url} ({_in_words(outcome)}): "
                "set server.listen to an address that this host can connect to."
            )

    def send(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            subject = f" for {alert.labels['object']}" if "object" in alert.labels else ""
            log.info("Alert %s%s is %s.", alert.name, subject, alert.status)
        for first in range(0, len(alerts), ALERTS_PER_POST):
            self._waiting.put([_within_limits(alert) for alert in alerts[first : first + ALERTS_PER_POST]])

    def deliver(self, stop: threading.Event) -> None:
        """Waits for something to send, or to be woken."""
        if alerts := self._waiting.get():
            self._deliver(alerts, stop)

    def wake(self) -> None:
        self._waiting.put([])

    def _deliver(self, alerts: list[Alert], stop: threading.Event) -> None:
        for_its_content = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        while (outcome := self._post(alerts)) not in (HTTPStatus.OK, *for_its_content):
            if not self._is_retrying:
                log.warning("The webhook did not take our own alert (%s); it is sent again.", _in_words(outcome))
            self._is_retrying = True
            if stop.wait(RETRY_SECONDS):
                return
        self._is_retrying = False
        if outcome == HTTPStatus.OK:
            self._refused -= {alert.fingerprint for alert in alerts}
        elif half := len(alerts) // 2:  # One that is refused must not hold up the others.
            self._deliver(alerts[:half], stop)
            self._deliver(alerts[half:], stop)
        elif alerts[0].status == "firing":
            log.error("The webhook refused our own alert %s (%s).", alerts[0].name, _in_words(outcome))
            self._refused.add(alerts[0].fingerprint)
        else:
            self._refused.discard(alerts[0].fingerprint)

    def _post(self, alerts: list[Alert]) -> int | str:
        """The answer's status, or why there was none."""
        request = urllib.request.Request(self._url, build_body(alerts), self._headers)
        try:
            with DIRECT.open(request, timeout=TIMEOUT_SECONDS) as answer:
                return int(answer.status)
        except urllib.error.HTTPError as error:
            with error:
                return error.code
        except (OSError, HTTPException) as error:
            return str(getattr(error, "reason", error))


def _in_words(outcome: int | str) -> str:
    return f"status {outcome}" if isinstance(outcome, int) else outcome


def _within_limits(alert: Alert) -> Alert:
    """A check's name or a rule's summary can be of any length. The fingerprint still tells two alerts apart."""
    labels = {name: value[:MAX_LABEL_LENGTH] for name, value in alert.labels.items()}
    annotations = {name: text[:MAX_ANNOTATION_LENGTH] for name, text in alert.annotations.items()}
    return alert.model_copy(update={"labels": labels, "annotations": annotations})
