"""pause, resume and journal. They use the store directly, so they work while the service is busy or down."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from daemon.cli import options
from daemon.cli.console import program_name, say_if_cut, show, show_either, show_json, user_name


def pause(
    reason: Annotated[str | None, Option(help="Shown to anybody who tries to run a fix.")] = None,
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Stop all fixes, including a running one, until `resume`. Diagnosis and undo still work."""
    with options.Sources(config_file, dsn, admin_dsn, state_dir).store() as store:
        store.journal.pause(user_name(), reason)
        said = f"Fixes are paused for {store.file.path.parent}, until {program_name()} resume."
        show_either(as_json, {"paused_by": store.journal.paused_by()}, said)


def resume(
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Let fixes run again. Fixes that were waiting run now, if their cause is still there."""
    with options.Sources(config_file, dsn, admin_dsn, state_dir).store() as store:
        said = f"Fixes were not paused for {store.file.path.parent}."
        if store.journal.paused_by() is not None:
            store.journal.resume(user_name())
            said = "Fixes may run again."
        show_either(as_json, {"paused_by": None}, said)


def journal(
    incident_id: Annotated[str | None, Argument(metavar="[ID]", help="Only this incident.")] = None,
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    limit: Annotated[int, Option(min=1, help="How many of the newest entries to print.")] = 200,
    as_json: options.AsJson = False,
) -> None:
    """Print who approved which fix, what ran, when, and with what result."""
    from reports.escaping import printable

    with options.Sources(config_file, dsn, admin_dsn, state_dir).store() as store:
        entries = store.journal.entries(incident_id and store.get(incident_id).id, limit + 1)
    say_if_cut(len(entries), limit, "line")
    entries = entries[-limit:]
    if as_json:
        show_json({"journal": [asdict(one) | {"at": one.at.isoformat()} for one in entries]})
        return
    lines = []
    for one in entries:
        place = (
            f"incident {one.incident} cause {one.cause}{f' fix {one.fix}' if one.fix else ''}: " if one.incident else ""
        )
        lines.append(
            f"{one.at:%Y-%m-%d %H:%M:%S} UTC {place}{one.event} {' '.join(printable(one.detail).split())}".rstrip()
        )
    show("\n".join(lines) or "The journal is empty.")
