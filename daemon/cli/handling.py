"""The commands that acknowledge, annotate, close, reopen and export an incident."""

import json
import os
import sys
from contextlib import closing
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option, confirm

from daemon.cli import options
from daemon.cli.console import show_either, typed_text, user_name
from monitor.errors import UsageError

if TYPE_CHECKING:
    from reports.incident import HandlingVerb

Remark = Annotated[str, Argument(metavar="[TEXT]", help="A note to go with it.", show_default=False)]


def ack(
    incident_id: options.IncidentId,
    text: Remark = "",
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Say that you are on it. No further fix for it runs automatically."""
    _handle("ack", incident_id, text, options.Sources(config_file, dsn, admin_dsn, state_dir), as_json)


def note(
    incident_id: options.IncidentId,
    text: Annotated[str, Argument(metavar="TEXT", help="The note, or - to read it from standard input.")],
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Add a note to an incident's report and timeline."""
    _handle("note", incident_id, text, options.Sources(config_file, dsn, admin_dsn, state_dir), as_json)


def close(
    incident_id: options.IncidentId,
    text: Remark = "",
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """End an incident by hand. At a terminal, it asks first if the incident is not measured to be over."""
    _handle("close", incident_id, text, options.Sources(config_file, dsn, admin_dsn, state_dir), as_json)


def reopen(
    incident_id: options.IncidentId,
    text: Remark = "",
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Reopen an incident that was closed by hand."""
    _handle("reopen", incident_id, text, options.Sources(config_file, dsn, admin_dsn, state_dir), as_json)


def _handle(verb: "HandlingVerb", incident_id: str, text: str, sources: options.Sources, as_json: bool) -> None:
    from reports.escaping import printable
    from reports.incident import MAX_NOTE_LENGTH, Handling

    if text == "-":
        cast(TextIOWrapper, sys.stdin).reconfigure(errors="surrogateescape")
        text = sys.stdin.read(100 * MAX_NOTE_LENGTH)  # Far past the limit, so that trimming cannot bring it under.
    handling = Handling(verb=verb, by=user_name(), text=typed_text(text, "The note"))
    with sources.store() as store:
        warning = ""
        if verb == "close" and (incident := store.peek(incident_id)).is_still_going and not incident.closed:
            firing = f" Still firing: {printable(', '.join(incident.firing[:5]))}." if incident.firing else ""
            if sys.stdin.isatty() and sys.stderr.isatty() and not as_json:
                confirm(f"It has not been measured to be over.{firing} Close it anyway?", abort=True, err=True)
            warning = f"{firing} The command reopen takes this back."
        incident = store.handle(incident_id, handling)
    if verb == "ack" and incident.is_being_fixed:
        warning = " A fix is already running: the command pause stops it."
    show_either(as_json, incident.model_dump(mode="json"), f"{handling.deed} by {handling.by}.{warning}")


def export(
    incident_id: options.IncidentId,
    out: Annotated[
        Path, Option(metavar="FILE|DIR", help="The HTML file, or its folder. The JSON goes beside it.")
    ] = Path(),
    free_text: options.FreeText = False,
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Write an incident as one redacted HTML file, and its JSON, for a colleague or a vendor."""
    from daemon.store.incidents import IncidentStore
    from reports.html import render_export
    from reports.redaction import for_export, shared_json

    # Root stays root here, since the service's user may not write where the caller stands.
    state = options.Sources(config_file, dsn, admin_dsn, state_dir).read(needs_target=False).state_dir
    if not os.path.lexists(state / "incidents.db"):
        raise UsageError(f"This user sees no incidents in {state}: give the service's --config, and use sudo.")
    with closing(IncidentStore(state)) as store:
        shared = for_export(store.get(incident_id), free_text=free_text)
    page = out if out.suffix.lower() in (".html", ".htm") else out / f"incident-{shared.id}.html"
    files = {page: render_export(shared), page.with_suffix(".json"): json.dumps(shared_json(shared), indent=2) + "\n"}
    try:
        page.parent.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename} ({error.strerror}): name another place with --out.") from None
    paths = [str(path.absolute()) for path in files]
    show_either(as_json, {"html": paths[0], "json": paths[1]}, "\n".join(paths))
