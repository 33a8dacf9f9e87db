import contextlib
import os
import stat

import psycopg
import pytest

from tests import faults
from tests.harness import QUICK_TOML, command, http, wait_for

pytestmark = pytest.mark.slow

TOKEN, KEY, HOOK, ROLES, LINKED = (f"{word}-8f3a61" for word in ("token", "key", "hook", "roles", "linked"))


def test_no_secret_is_shown_sent_or_stored_and_every_file_is_private(
    db, run_service, config_file, receiver, scripted_model, state_dir, tmp_path, stack
):
    stack.callback(os.umask, os.umask(0))
    hook, model = receiver(), scripted_model()
    llm = "".join(f'{name} = "{value}"\n' for name, value in model.config.items())
    config = config_file(
        f'{QUICK_TOML}[server]\ntoken = "{TOKEN}"\n[[notifications]]\nurl = "{hook.url}/{HOOK}"\n[llm]\n{llm}'
        'api_key_env = "MODEL_KEY"'
    )
    service = run_service("--config", config, env={"MODEL_KEY": KEY})
    with contextlib.suppress(psycopg.Error):
        db.run(f"SELECT dblink_connect('host=db password={LINKED}')")
    faults.lock_queue(db).holder.execute(f"ALTER ROLE app PASSWORD '{ROLES}'")
    db.running(f"SELECT 'postgresql://u:{LINKED}@db/shop' FROM accounts")
    bearer = {"Authorization": f"Bearer {TOKEN}"}

    def is_done():
        incidents = http(f"{service.url}/api/v1/incidents", headers=bearer)[1]["incidents"]
        return incidents and incidents[0]["tokens"] and hook.bodies

    wait_for(is_done)
    paths = ["metrics", "readyz", "", "incidents", "incidents/1", "api/v1/targets"]
    paths += [f"api/v1/incidents/1{part}" for part in ("", "/report.md", "/export.html")]
    answers = {path: http(f"{service.url}/{path}", headers=bearer) for path in paths}
    files = list(state_dir.rglob("*"))
    seen = answers | {file.name: file.read_bytes() for file in files if file.is_file()}
    seen |= {"log": service.log.read_text(), "prompts": model.requests, "notifications": hook.bodies}
    seen |= {"doctor": command("doctor", "--config", config)}

    assert {status for status, _ in answers.values()} == {200}
    assert "ALTER ROLE app PASSWORD" in str(answers["api/v1/incidents/1"])
    for secret in (TOKEN, KEY, HOOK, ROLES, LINKED, db.cluster.password):
        assert [place for place, content in seen.items() if secret in str(content)] == []
    assert [file.name for file in (state_dir, *files) if stat.S_IMODE(file.stat().st_mode) & 0o077] == []


def test_a_token_is_compared_in_constant_time(db, start_service, monkeypatch):
    running, compared = start_service(db, server={"listen": "127.0.0.1:0", "token": TOKEN}), []
    monkeypatch.setattr("hmac.compare_digest", lambda *pair: compared.append(pair))

    assert running.http("/api/v1/incidents", headers={"Authorization": f"Bearer {TOKEN}"})[0] == 401
    assert compared == [(TOKEN.encode(), TOKEN.encode())]
