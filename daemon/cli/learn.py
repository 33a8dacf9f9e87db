"""The command that turns documents into knowledge."""

import json
import logging
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from daemon.cli import options
from daemon.cli.console import Exit, say, show, start_logging
from monitor import units
from monitor.errors import UsageError
from reports.escaping import printable

if TYPE_CHECKING:
    from diagnosis.knowledge.learning.learn import Lesson
    from diagnosis.knowledge.learning.library import Library

LISTED = 20


def learn(
    paths: Annotated[
        list[Path] | None, Argument(metavar="PATH…", help="Markdown, HTML, text or PDF; or folders.")
    ] = None,
    forget: Annotated[bool, Option("--forget", help="Drop what was learnt from those paths.")] = False,
    list_only: Annotated[bool, Option("--list", help="Print what was learnt, from those paths or from all.")] = False,
    offline: Annotated[bool, Option("--offline", help="Ask no model, though one is configured.")] = False,
    config_file: options.ConfigFile = None,
    dsn: options.Dsn = None,
    admin_dsn: options.AdminDsn = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
    base_url: options.BaseUrl = None,
    model: options.Model = None,
) -> None:
    """Turn runbooks and manuals into knowledge. A running service uses it from its next diagnosis."""
    from daemon.store.incidents import IncidentStore
    from daemon.store.model_calls import ModelCalls
    from diagnosis.knowledge.learning import learn as learning
    from diagnosis.knowledge.learning.library import Library
    from diagnosis.model_api.endpoint import Endpoint

    start_logging(logging.ERROR)
    if not paths and not list_only:
        raise UsageError("No document is named: give files or folders, or --list.")
    sources = options.Sources(config_file, dsn, admin_dsn, state_dir)
    config = sources.load(needs_target=False, llm={"base_url": base_url, "model": model})
    with ExitStack() as stack:
        library = stack.enter_context(closing(Library(config.state_dir)))
        known = learning.known_under(library, paths) if paths else list(library.versions())
        if list_only:
            _list(library, known, as_json)
        elif forget and not known:
            raise UsageError("Nothing was learnt from there: --list shows what was.")
        elif forget:
            library.forget(known)
            library.weed()
            show(json.dumps({"forgotten": known}) if as_json else f"Forgot {units.counted(len(known), 'document')}.")
        else:
            store = stack.enter_context(closing(IncidentStore(config.state_dir)))
            endpoint = Endpoint(config.llm, ModelCalls(store.file, None)) if config.llm and not offline else None
            _report(learning.learn(paths or [], library, endpoint, say), as_json)


def _list(library: "Library", paths: list[str], as_json: bool) -> None:
    chunks = [one for one in library.chunks() if any(f"{one.key}, ".startswith(f"{path}, ") for path in paths)]
    if as_json:
        outlines = {path: asdict(library.outline(path)) for path in paths}
        show(json.dumps({"documents": outlines, "chunks": [asdict(chunk) for chunk in chunks]}, indent=2))
        return
    lines = []
    for chunk in chunks:
        lines += [chunk.key, f"  on: {', '.join(chunk.metrics)}"]
        lines += [f"  runs: {' '.join((step.sql or step.tool).split())}" for step in chunk.steps]
        lines += [f"  advises: {sentence}" for sentence in chunk.advice]
    show("\n".join(map(printable, dict.fromkeys(lines) if len(chunks) == 1 else lines)) or "Nothing has been learnt.")


def _report(lesson: "Lesson", as_json: bool) -> None:
    if not (lesson.read or lesson.unchanged or lesson.forgotten or lesson.unread):
        raise UsageError("There is no Markdown, HTML, text or PDF file there.")
    lines = [
        f"Read {units.counted(lesson.read, 'document')} with {units.counted(lesson.sections, 'section')}; "
        f"{lesson.unchanged} unchanged, {lesson.forgotten} gone. {units.counted(lesson.chunks, 'chunk')} in use, "
        f"and {units.counted(len(lesson.duplicates), 'duplicate')} dropped."
    ]
    for title, listed in {
        "Kept, though they may be duplicates": [f"{one.source} is like {one.other}" for one in lesson.doubtful],
        "Name an alert or a metric of pgmedic's in these, for what it cannot match": [
            f"{source}: {', '.join(names) or 'it has queries, and names no symptom'}"
            for source, names in lesson.unmapped.items()
        ],
    }.items():
        more = [f"and {len(listed) - LISTED} more, which --json lists"] if len(listed) > LISTED else []
        lines += ["", f"{title}:", *(f"- {line}" for line in [*listed[:LISTED], *more])] if listed else []
    show(json.dumps(asdict(lesson), indent=2) if as_json else "\n".join(map(printable, lines)))
    if lesson.model_failure:
        say(f"{lesson.model_failure} The rest was read by its structure. Run this again to go on with the model.")
    for failure in lesson.unread:
        say(failure)
    if lesson.unread:
        raise typer.Exit(Exit.USAGE)
