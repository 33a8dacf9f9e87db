"""Cloud SQL's log, as entries of Google's Cloud Logging."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from monitor.errors import BlindSpot
from monitor.logs.lines import LINE_HEAD_BYTES
from monitor.logs.parse import MAX_PREFIX_LENGTH, label_pattern, line_pattern
from monitor.logs.server_text import Form, LogSettings, ServerText, has_time

KEY = re.compile(r'"(?:textPayload|text_payload|insertId|insert_id|logName|log_name)": ?"')
_FIXED_PREFIX = "[%p]: [%l-1] db=%d,user=%u "
# With its own time or without, and with one blank after the label or two.
_FIXED_START = re.compile(r"(?:\d{4}-\d\d-\d\d \S+ \S+ )?(\[\d+\]: \[(\d+)-1\] db=.{0,63}?,user=.{0,63}? [A-Z]+:)  ?")
# A sink writes an entry on one line. gcloud indents it, alone or in a list.
_ENTRY = re.compile(r"^\[?( {0,2})(\{.*\}|\{$(?:\n .*)*?\n\1\})[,\]]?$", re.MULTILINE)
_BEGUN = re.compile(r"^ {0,2}\{$", re.MULTILINE)


class _Entry(NamedTuple):
    at: float
    line_number: int
    instance: str
    text: str
    has_fixed_prefix: bool


class CloudLog:
    def __init__(self) -> None:
        self._begun = ""
        self._instances: set[str] = set()

    @property
    def is_mid_entry(self) -> bool:
        return bool(self._begun)

    def read(self, text: str, settings: LogSettings) -> ServerText:
        # gcloud lists the newest first. An error and its statement are two entries, and can have the same time.
        entries = sorted(filter(None, map(_entry_of, self._documents(text))), key=lambda entry: entry[:2])
        self._instances |= {entry.instance for entry in entries}
        if (count := len(self._instances)) > 1:
            unseen = f"The log has entries of {count} instances, so it cannot be told which are this server's"
            return ServerText("", Form(".log"), BlindSpot(unseen, "filter it by resource.labels.database_id."))
        own = line_pattern(settings.prefix, label_pattern(frozenset()).pattern)
        others = [entry.text for entry in entries if not entry.has_fixed_prefix and entry.text[0] != "\t"]
        is_customised = 2 * len(others) > len(entries) and own.match(others[0], 0, MAX_PREFIX_LENGTH)
        prefix = settings.prefix if is_customised else _FIXED_PREFIX
        adds_time = not has_time(prefix)
        lines = (
            f"{one.at:.3f} {one.text}\n" if adds_time and one.text[0] != "\t" else f"{one.text}\n" for one in entries
        )
        return ServerText("".join(lines), Form(".log", "%n " * adds_time + prefix, is_unicode=True))

    def _documents(self, text: str) -> Iterator[Any]:
        text, end = self._begun + text, 0
        for found in _ENTRY.finditer(text):
            end = found.end()
            with suppress(ValueError, RecursionError):
                yield json.loads(found[2])
        begun = _BEGUN.search(text, end)
        self._begun = text[begun.start() :] if begun and len(text) - begun.start() <= LINE_HEAD_BYTES else ""


def _entry_of(document: Any) -> _Entry | None:
    """None for one of another log, such as the audit log."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        text = (document.get("textPayload") or document["text_payload"]).rstrip("\n")
        if text and (document.get("logName") or document.get("log_name") or "postgres.log").endswith("postgres.log"):
            instance = str(document.get("resource", {}).get("labels", {}).get("database_id", ""))
            if fixed := _FIXED_START.match(text):
                text = f"{fixed[1]}  {text[fixed.end() :]}"
            at, number = datetime.fromisoformat(document["timestamp"]).timestamp(), int(fixed[2]) if fixed else 0
            return _Entry(at, number, instance, text.replace("\n", "\n\t"), fixed is not None)
    return None
