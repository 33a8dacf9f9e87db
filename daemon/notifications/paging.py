"""Paging services: each incident is one page, which its updates join and its end closes.

Left alone, apprise tells pages apart by their title, which changes, or not at all.
"""

import hashlib
from typing import Any

from daemon.notifications.messages import MAX_TITLE_LENGTH, Message

_KEY_ATTRIBUTES = {
    "firehydrant": "dedup",
    "goalert": "dedup",
    "ilert": "dedup",
    "incidentio": "dedup",
    "jira": "alias",
    "opsgenie": "alias",
    "opsimate": "dedup",
    "pagerduty": "dedup",
    "pagertree": "thirdparty",
    "signl4": "external_id",
    "splunk": "entity_id",
    "squadcast": "dedup",
}
"""By apprise's module: where its plugin keeps what identifies a page."""
_WITHOUT_KEY = ("betterstack", "spike", "xmatters")
_CLOSED_BY_ALIAS = ("jira", "opsgenie")
MAX_PAGERDUTY_KEY_LENGTH = 255
MAX_SPLUNK_MESSAGE_LENGTH = 20_000


def _kind(service: Any) -> str:
    return type(service).__module__.rpartition(".")[2]


def is_pager(service: Any) -> bool:
    is_only_a_log = _kind(service) == "betterstack" and service.mode == "logs"
    return _kind(service) in (*_KEY_ATTRIBUTES, *_WITHOUT_KEY) and not is_only_a_log


def pages_for_every_message(service: Any) -> bool:
    """There, the news that an incident has ended would wake somebody."""
    return is_pager(service) and _kind(service) in _WITHOUT_KEY


def tie_to_incident(service: Any, message: Message) -> None:
    if (kind := _kind(service)) not in _KEY_ATTRIBUTES:
        return
    # A digest is short, and safe in a URL's path, whatever the target is called.
    key = f"pgmedic-{hashlib.sha256(message.key.encode()).hexdigest()[:32]}"
    if kind == "pagerduty":
        key = message.key if len(message.key) <= MAX_PAGERDUTY_KEY_LENGTH else key
        service.details["report"] = message.body
    elif kind == "splunk":
        service.title_maxlen, service.body_maxlen = MAX_TITLE_LENGTH, MAX_SPLUNK_MESSAGE_LENGTH
    elif kind == "signl4" and message.is_end:
        service.status = None
    elif kind in _CLOSED_BY_ALIAS:
        # A request for each responder would only repeat the first one's alert, and page no other.
        service.batch_size = service.default_batch_size
    setattr(service, _KEY_ATTRIBUTES[kind], key)
    if message.is_end or kind == "pagerduty":
        service.action = "map"
    if message.link and hasattr(service, "click"):
        service.click = message.link


def is_closed_by_alias(service: Any) -> bool:
    return _kind(service) in _CLOSED_BY_ALIAS


def close_by_alias(service: Any, note: str) -> bool:
    """Apprise closes by the id of the request that made the alert, which is not the alert's, and is not kept."""
    import requests
    from apprise.plugins.jira import JIRA_API_LOOKUP
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    alerts = (JIRA_API_LOOKUP if _kind(service) == "jira" else OPSGENIE_API_LOOKUP)[service.region_name]
    try:
        answer = requests.post(
            f"{alerts}/{service.alias}/close",
            params={"identifierType": "alias"},
            json={"source": "pgmedic", "note": note},
            headers={"Authorization": f"GenieKey {service.apikey}"},
            timeout=service.request_timeout,
            verify=service.verify_certificate,
            allow_redirects=False,
        )
    except (requests.RequestException, UnicodeError):  # Its words can quote the key.
        return False
    return answer.status_code in (200, 202)
