"""The command that turns documents into knowledge."""

import logging
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from daemon.cli import options
from daemon.cli.console import Exit, say, show, show_either, show_json, start_logging
from diagnosis.extras import require_extra
from monitor import units
from monitor.errors import UsageError
from reports.escaping import printable

if TYPE_CHECKING:
    from diagnosis.knowledge.learning.learn import Learned
    from diagnosis.knowledge.learning.library import Library

MAX_LISTED = 20


def learn(
    paths: Annotated[
        list[Path] | None, Argument(metavar="PATH…", help="Markdown, HTML, text or PDF files, or folders.")
    ] = None,
    forget: Annotated[bool, Option("--forget", help="Delete what was learned from those paths.")] = False,
    list_only: Annotated[bool, Option("--list", help="Show what was learned, from those paths or all.")] = False,
    offline: Annotated[bool, Option("--offline", help="Do not use the configured model.")] = False,
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
    base_url: options.BaseUrl = None,
    model: options.Model = None,
) -> None:
    """Learn symptoms, queries and advice from runbooks. A running service uses them from its next diagnosis."""
    from daemon.store.incidents import IncidentStore
    from daemon.store.model_calls import ModelCalls
    from diagnosis.knowledge.learning.library import Library
    from diagnosis.model_api.endpoint import Endpoint

    start_logging(logging.ERROR)
    if not paths and not list_only:
        raise UsageError("No document is named: give files or folders, or --list.")
    if not (list_only or forget):
        require_extra("learn")
    sources = options.Sources(config_file, dsn, admin_dsn, state_dir)
    config = sources.load(needs_target=False, llm={"base_url": base_url, "model": model})
    with ExitStack() as stack:
        library = stack.enter_context(closing(Library(config.state_dir)))
        known = library.paths_under(paths) if paths else list(library.versions())
        if list_only:
            _list(library, known, as_json)
        elif forget and not known:
            raise UsageError("Nothing was learned from there: --list shows what was.")
        elif forget:
            library.forget(known)
            library.mark_duplicates()
            show_either(as_json, {"forgotten": known}, f"Forgot {units.counted(len(known), 'document')}.")
        else:
            from diagnosis.knowledge.learning import learn as learning

            store = stack.enter_context(closing(IncidentStore(config.state_dir)))
            endpoint = Endpoint(config.llm, ModelCalls(store.file, None)) if config.llm and not offline else None
            _report(learning.learn(paths or [], library, endpoint, say), as_json)


def _list(library: "Library", paths: list[str], as_json: bool) -> None:
    chunks = [one for one in library.chunks() if any(f"{one.key}, ".startswith(f"{path}, ") for path in paths)]
    if as_json:
        outlines = {path: asdict(library.outline(path)) for path in paths}
        show_json({"documents": outlines, "chunks": [asdict(chunk) for chunk in chunks]})
        return
    lines = []
    for chunk in chunks:
        lines += [chunk.key, f"  on: {', '.join(chunk.metrics)}"]
        lines += [f"  runs: {' '.join((step.sql or step.tool).split())}" for step in chunk.steps]
        lines += [f"  advises: {sentence}" for sentence in chunk.advice]
    show("\n".join(map(printable, dict.fromkeys(lines) if len(chunks) == 1 else lines)) or "Nothing has been learned.")


def _report(result: "Learned", as_json: bool) -> None:
    if not (result.read or result.unchanged or result.forgotten or result.unread):
        raise UsageError("There is no Markdown, HTML, text or PDF file there.")
    lines = [
        f"Read {units.counted(result.read, 'document')} with {units.counted(result.sections, 'section')}; "
        f"{result.unchanged} unchanged, {result.forgotten} gone. {units.counted(result.chunks, 'chunk')} in use, "
        f"and {units.counted(len(result.duplicates), 'duplicate')} dropped."
    ]
    for title, listed in {
        "Possible duplicates, which were kept": [f"{one.source} is like {one.other}" for one in result.doubtful],
        "Not matched to a symptom. Name an alert or a pgmedic metric in these sections": [
            f"{source}: {', '.join(names) or 'it has queries, and names no symptom'}"
            for source, names in result.unmapped.items()
        ],
    }.items():
        more = [f"and {len(listed) - MAX_LISTED} more, which --json lists"] if len(listed) > MAX_LISTED else []
        lines += ["", f"{title}:", *(f"- {line}" for line in [*listed[:MAX_LISTED], *more])] if listed else []
    show_either(as_json, asdict(result), "\n".join(lines))
    if result.model_failure:
        say(f"{result.model_failure} The rest was read without the model. Run this again to continue with it.")
    for failure in result.unread:
        say(failure)
    if result.unread:
        raise typer.Exit(Exit.USAGE)
