"""The start of the command, and how the cost of each input grows."""

import json
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from daemon.incidents.intake import file_alerts
from daemon.store.incidents import IncidentStore
from diagnosis.knowledge.learning.documents import as_markdown
from diagnosis.knowledge.learning.sections import section_tree
from monitor.alerting.alerts import parse_body
from monitor.logs.parse import parse_log
from monitor.sql import redaction
from monitor.sql.names import names_called
from profiler.statements.reading_form import reading_form

_LOGGED = "2026-01-31 03:02:11.500 UTC [7] ERROR:  "
# Each has made a pattern of ours backtrack.
_AWKWARD = ("a", " ", "'", '"', "“", "://a:", "=(", "execute a ", "insert into select ", "password='", "/*", "$a$")


def help_time() -> None:
    times = []
    for _ in range(20):
        began = time.monotonic()
        subprocess.run([Path(sys.executable).with_name("daemon"), "--help"], capture_output=True, check=True)
        times.append(time.monotonic() - began)
    print(f"median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


def _file(alerts: list[dict], **more: object) -> None:
    with closing(IncidentStore(None)) as store:
        file_alerts(
            store, [("prod", alert) for alert in parse_body(json.dumps({"alerts": alerts, **more}).encode())], 0
        )


def _read_log(text: str) -> None:
    for entry in parse_log(text, ".log", {}, 0).entries:
        assert entry.shown_message is not None and not entry.is_failed_load


def _scan(size: int) -> None:
    for text in (piece * (size // len(piece)) for piece in _AWKWARD):
        for scan in (
            redaction.without_literals,
            redaction.without_values,
            redaction.words_without_values,
            names_called,
        ):
            scan(text)


def _runbook(size: int) -> None:
    section = "## Locks\n\nWhen sessions wait, look at them.\n\n```sql\nSELECT * FROM pg_locks\n```\n\n"
    section_tree("runbook", as_markdown(Path("runbook.md"), (section * (size // len(section))).encode()))


_INPUTS: dict[str, tuple[int, Callable[[int], object]]] = {
    "alerts in a body": (1000, lambda n: _file([{"labels": {"relname": f"t{one}"}} for one in range(n)])),
    "characters of a label": (1000, lambda n: _file([{"labels": {"relname": f"{one}" * n}} for one in range(9)])),
    "levels of a body": (15, lambda n: _file([], more=[json.loads("[" * n + "]" * n)] * 100)),
    "characters of SQL": (4000, lambda n: reading_form(f"UPDATE t SET a = 1 WHERE {'a = 1 OR ' * (n // 9)}b")),
    "levels of SQL": (9, lambda n: reading_form(f"{'SELECT * FROM (' * n}SELECT 1{') AS a' * n}")),
    "characters of a log line": (5000, lambda n: _read_log(f"{_LOGGED}{'no such thing ' * (n // 14)}\n")),
    "lines of a log": (1000, lambda n: _read_log(f"{_LOGGED}division by zero\n" * n)),
    "characters of awkward text, redacted": (2000, _scan),
    "characters of a document": (50_000, _runbook),
}


def cost_by_size() -> None:
    for name, (usual, work) in _INPUTS.items():
        small, large = (min(timeit.repeat(lambda: work(n), number=1, repeat=7)) for n in (usual, 10 * usual))  # noqa: B023
        print(
            f"{usual:,} {name}: {1000 * small:.1f} ms; ten times as many: {1000 * large:.1f} ms, {large / small:.1f}x"
        )
