import json
import shutil
import subprocess
from contextlib import suppress

import pytest

from daemon.replay.cluster import free_port
from tests import faults
from tests.rig import http, named, wait_for

ALERTMANAGER = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")


@pytest.mark.slow
@pytest.mark.skipif(not ALERTMANAGER, reason="install Alertmanager, from Debian's packages or conda-forge")
def test_a_real_alertmanager_starts_a_diagnosis(db, start_service, stack, tmp_path):
    faults.missing_index(db)
    server = {"listen": "127.0.0.1:0", "token": "open-sesame"}
    service = start_service(db, server=server, rules={"SlowQueries": {"for": "1h"}})
    login = {"authorization": {"credentials": "open-sesame"}}
    webhook = {"url": f"{service.service.url}/webhook", "http_config": login}
    config = {
        "route": {"receiver": "pgmedic", "group_wait": "0s", "group_interval": "1s"},
        "receivers": [{"name": "pgmedic", "webhook_configs": [webhook]}],
    }
    (tmp_path / "alertmanager.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={tmp_path}/alertmanager.yml", f"--storage.path={tmp_path}", "--cluster.listen-address="]
    peer = stack.enter_context(subprocess.Popen([ALERTMANAGER, *options, f"--web.listen-address={address}"]))
    stack.callback(peer.terminate)

    def fire():
        with suppress(OSError):
            alert = {"labels": {"alertname": "PostgresqlSlow", "instance": "db1:9187"}}
            return http(f"http://{address}/api/v2/alerts", json.dumps([alert]).encode())[0] == 200

    wait_for(fire)
    incident = service.wait_for(lambda incident: incident.causes)

    assert named(incident) == [("missing_index", "table:public.orders")]
    assert incident.causes[0].evidence[0] == "alert:PostgresqlSlow"
