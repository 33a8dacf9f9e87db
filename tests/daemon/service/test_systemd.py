"""The service as systemd drives it, with a socket of our own in systemd's place."""

import os
import re
import signal
import socket
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import PROGRAM, alert_body, http


@pytest.mark.slow
def test_it_reports_readiness_beats_reloads_and_stops(db, config_file, stack, tmp_path):
    (credentials := tmp_path / "credentials").mkdir()
    (credentials / "token").write_text("open-sesame\n")
    server = '[server]\nlisten = "127.0.0.1:0"\ntoken_file = "token"\n'
    config, name = config_file(server), uuid.uuid4().hex
    manager = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    manager.bind(f"\0{name}")
    manager.settimeout(60)
    journal = stack.enter_context((tmp_path / "journal").open("w"))
    stream = os.fstat(journal.fileno())
    given = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "2000000", "CREDENTIALS_DIRECTORY": str(credentials)}
    given["JOURNAL_STREAM"] = f"{stream.st_dev}:{stream.st_ino}"
    service = subprocess.Popen([*PROGRAM, "run", "--config", config], env=os.environ | given, stderr=journal)
    stack.enter_context(service)
    stack.callback(service.kill)

    def heard(word):
        while word not in (message := manager.recv(4096).decode()):
            pass
        return message

    def reloaded(text):
        config.write_text(text)
        service.send_signal(signal.SIGHUP)
        heard("RELOADING=1\nMONOTONIC_USEC=")
        return heard("READY=1")

    def targets():
        return [one["name"] for one in http(f"{url}/api/v1/targets", headers=login)[1]["targets"]]

    url, login = re.search(r"http://\S+", heard("READY=1"))[0], {"Authorization": "Bearer open-sesame"}
    assert http(f"{url}/readyz")[0] == 200
    heard("WATCHDOG=1")
    good = config.read_text()
    assert "old configuration stays in use" in reloaded(f"{good}\nnonsense")
    assert "rejected the password" in reloaded(good.replace(db.cluster.password, "wrong"))
    assert targets() == ["prod"]

    with ThreadPoolExecutor(1) as pool:
        reloading, statuses = pool.submit(reloaded, good.replace('"prod"', '"renamed"')), set()
        while not reloading.done():
            statuses.add(http(f"{url}/healthz")[0])
    assert (statuses - {200}, targets()) == (set(), ["renamed"])
    assert http(f"{url}/webhook", alert_body(), headers=login)[0] == 200

    service.terminate()
    heard("STOPPING=1")
    assert service.wait() == 0
    lines = (tmp_path / "journal").read_text().splitlines()
    assert {line[:3] for line in lines} >= {"<3>", "<6>"}
    assert all(re.match(r"<\d>\D", line) for line in lines)
