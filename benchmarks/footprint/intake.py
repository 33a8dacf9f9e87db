"""Alerts through the webhook: one new alert in each post, from four connections."""

import http.client
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

from benchmarks.footprint.setup import Daemon, catalog_of, resident_megabytes
from tests import faults
from tests.diagnosis.wrong_data import shop
from tests.harness import alert_body, wait_for

SENDERS, SECONDS = 4, 20
AT_ONCE = "[search]\ndebounce = 0"
_numbers = itertools.count()


def _storm(daemon: Daemon, target: str, seconds: float) -> list[float]:
    """When each alert was acknowledged."""
    deadline = time.monotonic() + seconds
    headers = {
        "Content-Type": "application/json",
        "Authorization": f"Bearer {(daemon.state_dir / 'token').read_text()}",
    }

    def send(_: int) -> list[float]:
        times = []
        with closing(http.client.HTTPConnection(daemon.url.removeprefix("http://"))) as connection:
            while time.monotonic() < deadline:
                body = alert_body(relname=f"t{next(_numbers)}", target=target)
                connection.request("POST", "/webhook", body, headers)
                answer = connection.getresponse()
                assert answer.status == 200, answer.read()
                answer.read()
                times.append(time.time())
        return times

    with ThreadPoolExecutor(SENDERS) as senders:
        return list(itertools.chain(*senders.map(send, range(SENDERS))))


def alerts_each_second() -> None:
    with catalog_of(100, 100) as db, Daemon({"prod": db.dsn}) as daemon:
        sent = len(_storm(daemon, "prod", SECONDS))
        memory, incidents = resident_megabytes(daemon.process), daemon.incidents()
        stored = sum(alert["name"] == "DatabaseSlow" for incident in incidents for alert in incident["alerts"])
        print(
            f"{sent / SECONDS:.0f} a second; {stored} of {sent} stored, in {len(incidents)} incidents; {memory:.0f} MB"
        )
        print(f"{resident_megabytes(daemon.process):.0f} MB once the API has listed them all")

    with catalog_of(100, 100) as db:
        db.run(f"{shop.BUILD}; {shop.IN_CENTS}")
        check = f'checks = [{{name = "matches_bank", sql = {json.dumps(shop.MATCHES_BANK)}}}]'
        with Daemon({"prod": db.dsn}, AT_ONCE, check) as daemon:
            wait_for(lambda: daemon.blames(shop.AMOUNT), 120)
            print(f"{_during_diagnoses(daemon)}, of wrong data")

    with catalog_of(100, 100) as db, Daemon({"prod": db.dsn}, AT_ONCE) as daemon:
        faults.missing_index(db)
        print(f"{_during_diagnoses(daemon)}, of a fault that fills the cores")


def _during_diagnoses(daemon: Daemon) -> str:
    times = _storm(daemon, "prod", 2 * SECONDS)
    (incident,) = daemon.incidents(1)
    ended = datetime.fromisoformat(incident["diagnosed_at"]).timestamp()
    late = [at for at in times if at > max(times) - SECONDS]
    assert incident["causes"] and ended > min(late)
    return f"{len(late) / SECONDS:.0f} a second with {daemon.log.read_text().count('Report:')} diagnoses back to back"
