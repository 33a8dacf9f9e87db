"""The commands that show and rebuild the experts, and train the tool matcher."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from daemon.cli import options
from daemon.cli.console import say, show_either, start_logging
from diagnosis.knowledge.embeddings import BASE_ENCODER
from monitor.errors import UsageError

Encoder = Annotated[str, Option(metavar="NAME|DIR", help="The embedding model.")]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {path} ({error.strerror}): let this user write there.") from None


def experts(
    rebuild: Annotated[bool, Option("--rebuild", help="Rebuild them, including learned documents.")] = False,
    out: Annotated[Path | None, Option(metavar="FILE", help="Save them here, not in the state folder.")] = None,
    encoder: Encoder = BASE_ENCODER,
    config_file: options.ConfigFile = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """List the experts, with their knowledge and tools."""
    from daemon.incidents.knowledge import ROSTER_FILE, Knowledge
    from diagnosis.diagnose import built_in_chunks
    from diagnosis.knowledge.experts.clustering import cluster_experts
    from diagnosis.knowledge.experts.roster import ROSTER

    start_logging(logging.ERROR)
    state = options.Sources(config_file, None, None, state_dir).load(needs_target=False).state_dir
    with closing(Knowledge(state)) as knowledge:
        expertise = knowledge.expertise()
    if expertise.gap:
        raise UsageError(expertise.gap)
    roster = cluster_experts([*built_in_chunks(), *expertise.learned], encoder) if rebuild else (*expertise.experts,)
    if path := out or (state / ROSTER_FILE if rebuild else None):
        with _writing(path):
            (draft := path.with_suffix(".draft")).touch(mode=0o600)
            draft.write_bytes(ROSTER.dump_json(roster, indent=1) + b"\n")
            draft.replace(path)
        say(f"Saved as {path}")
    lines = (f"{one.name} ({len(one.knowledge)} chunks, {len(one.tools)} tools). {one.task}" for one in roster)
    show_either(as_json, {"experts": [*map(asdict, roster)]}, "\n".join(lines))


def train(
    files: Annotated[list[Path], Argument(metavar="EPISODES…", help="episodes.json files, or replay folders.")],
    encoder: Encoder = BASE_ENCODER,
    epochs: Annotated[int, Option(metavar="N", min=1, help="Passes over the training data.")] = 3,
    config_file: options.ConfigFile = None,
    state_dir: options.StateDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Fine-tune the tool matcher on replay episodes, compare it with the untuned ones, and install the best."""
    from daemon.replay.results.training_examples import read_examples
    from diagnosis.knowledge.matching.matchers import FOLDER
    from diagnosis.knowledge.matching.training import KS, compare, install

    start_logging(logging.ERROR)
    folder = options.Sources(config_file, None, None, state_dir).load(needs_target=False).state_dir / FOLDER
    examples = read_examples(files)
    found = compare(encoder, examples, epochs, say)
    lines = [
        f"{found.examples} contexts from {found.kinds} kinds of cause, each tested on a model that never saw its kind.",
        "",
        f"| Matcher | {' | '.join(f'Recall@{k}' for k in KS)} |",
        f"|---{'|---' * len(KS)}|",
        *(f"| {name} | {' | '.join(f'{by_k[k]:.2f}' for k in KS)} |" for name, by_k in found.recall.items()),
    ]
    show_either(as_json, {**asdict(found), "winner": found.winner}, "\n".join(lines))
    say(f"Installing the winner, {found.winner}.")
    with _writing(folder):
        install(found.winner, encoder, examples, epochs, folder)
