"""The diagnose command."""

import logging
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from daemon.cli import options
from daemon.cli.console import Exit, say, show, start_logging, typed_text
from daemon.cli.times import past_window
from monitor.errors import UsageError

if TYPE_CHECKING:
    from monitor.alerting.alerts import Alert
    from reports.incident import Incident

MAX_WATCH_SECONDS = 3600


def diagnose(
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    target: options.TargetName = None,
    watch: Annotated[float, Option(metavar="SECONDS", help="How long to watch the server.")] = 5,
    alert: Annotated[Path | None, Option(metavar="FILE", help="A webhook body to start from.")] = None,
    symptom: Annotated[str | None, Option(metavar="TEXT", help="What somebody has noticed.")] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Diagnose from history: 03:15, a date and time, or 2h.")
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="The end of that window. Default: now.")] = None,
    apply: options.Apply = None,
    as_json: options.AsJson = False,
    base_url: options.BaseUrl = None,
    model: options.Model = None,
) -> None:
    """Diagnose one incident: now, or with --since from history.

    Exit status: 0 healthy, 1 causes found, 2 bad usage, 3 server not seen, 4 unexplained, 5 pgmedic failed.
    """
    from daemon.cli.dispatch import dispatch
    from daemon.incidents.requests import MAX_SYMPTOM_LENGTH, Diagnose
    from daemon.store.incidents import IncidentStore
    from reports.markdown import render_report

    start_logging(logging.ERROR)
    if not 0 <= watch <= MAX_WATCH_SECONDS:
        raise UsageError(f"--watch is out of range: give from 0 to {MAX_WATCH_SECONDS} seconds.")
    if len(symptom or "") > MAX_SYMPTOM_LENGTH:
        raise UsageError(f"--symptom is over {MAX_SYMPTOM_LENGTH:,} characters long: keep what is wrong, and where.")
    if until is not None and since is None:
        raise UsageError("--until ends a window that has no start: give --since as well.")
    past = None if since is None else past_window(since, until, datetime.now().astimezone())
    sources, alerts = options.Sources(config_file, dsn, admin_dsn, state_dir), _read_alerts(alert) if alert else []
    config = sources.load(needs_target=True, fixes={"apply": apply}, llm={"base_url": base_url, "model": model})
    section = config.target_named(target)
    request = Diagnose(
        target=section.name,
        watch=watch,
        alerts=alerts,
        user_report=typed_text(symptom or "", "The symptom") or None,
        apply=config.fixes.apply,
        llm=config.llm,
        past=past,
    )
    incident_id = dispatch(request, config, sources.command(is_service=False))
    with closing(IncidentStore(config.state_dir)) as store:
        incident = store.get(incident_id)
        show(incident.model_dump_json(indent=2) if as_json else render_report(incident))
        status = _exit_status(incident)
        if status is Exit.UNSEEN:
            say(incident.blind_spots[0])
        elif (report := store.report_path(incident_id)).exists():
            say(f"Saved as {report}")
    raise typer.Exit(status)


def _read_alerts(path: Path) -> "list[Alert]":
    from monitor.alerting.alerts import MAX_BODY_BYTES, parse_body

    try:
        with path.open("rb") as file:
            body = file.read(MAX_BODY_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read {path} ({error.strerror}): give --alert a file that holds a webhook body."
        ) from None
    if len(body) > MAX_BODY_BYTES:
        raise UsageError(f"{path} is over 8 MiB: keep only the alerts that matter.")
    return parse_body(body, path)


def _exit_status(incident: "Incident") -> Exit:
    if incident.causes:
        return Exit.CAUSES
    if incident.status == "failed":
        return Exit.FAILED
    if not incident.could_see:
        return Exit.UNSEEN
    return Exit.HEALTHY if incident.status == "healthy" else Exit.UNEXPLAINED
