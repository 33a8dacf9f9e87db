"""`make corpus`: draws the tasks, plays each with no agent, and describes those that held."""

import json
import os
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from daemon.replay.episodes.checkpoint import Checkpoint
from daemon.replay.episodes.episode import Episode, RunOptions
from daemon.replay.episodes.runner import Runner
from daemon.replay.fault import MODES, Fault, all_faults
from daemon.replay.pipelines.built_in import BUILT_IN
from daemon.replay.pipelines.faults import UNNOTICED, faults_in
from daemon.replay.pipelines.generator import corpus_environments
from daemon.replay.results.facets import difficulty, fault_type, path_length
from daemon.replay.results.tables import as_markdown, table_of
from daemon.replay.servers.binaries import postgres_bin
from daemon.replay.tasks.specs import Spec, write_specs
from daemon.replay.tasks.suites import CORPUS, Planned, planned, task_of

EACH_GENERATED, EACH_BUILT_IN, HEALTHY_EVERY = 3, 6, 6
_FACETS = ("origin", "fault_type", "mode", "path_length", "artifact_types", "difficulty", "domain", "environment")


def _of_wrong_data(chance: random.Random) -> Iterator[Fault]:
    """The operators and the modes take turns."""
    used = Counter[str]()
    for number, place in enumerate((*BUILT_IN, *corpus_environments())):
        faults = sorted(faults_in(place), key=lambda _: chance.random())
        real = [one for one in faults if not one.is_harmless]
        for turn in range(EACH_BUILT_IN if place in BUILT_IN else EACH_GENERATED):
            mode = MODES[turn % len({one.mode for one in real})]
            fault = min((one for one in real if one.mode == mode), key=lambda one: used[one.name.split("/")[2]])
            used[fault.name.split("/")[2]] += 1
            yield fault
        if number % HEALTHY_EVERY == 0:
            yield next(one for one in faults if one.is_harmless)


def _operational(chance: random.Random) -> list[Fault]:
    """One of each kind, but for that which has to mount a disk."""
    faults = sorted(all_faults().values(), key=lambda _: chance.random())
    by_kind = {one.kind: one for one in faults if one.name.startswith("core/") and not one.mode}
    return [fault for kind, fault in sorted(by_kind.items()) if kind not in ("disk_full", "decoy")]


def _entry(one: Planned, episode: Episode) -> dict[str, Any]:
    origin = "generated" if one.task.project in corpus_environments() else "built in" if episode.mode else "operational"
    return {
        "task": episode.task,
        "seed": episode.seed,
        "environment": episode.environment,
        "domain": one.task.domain,
        "origin": origin,
        "fault_type": fault_type(episode),
        "mode": episode.mode,
        "path_length": path_length(episode),
        "artifact_types": sorted({step.partition(":")[0] for step in episode.reference_path}),
        "difficulty": difficulty(episode),
        "digest": episode.digest,
    }


def statistics_of(manifest: list[dict[str, Any]]) -> str:
    def count(field: str, *origins: str) -> int:
        return len({entry[field] for entry in manifest if entry["origin"] in origins})

    lines = [
        "# The corpus",
        "",
        f"`make corpus` writes this page. There are {len(manifest)} tasks. Those of wrong data are in "
        f"{count('environment', 'generated', 'built in')} environments and {count('domain', 'generated', 'built in')} "
        f"domains, of which {count('environment', 'generated')} and {count('domain', 'generated')} are generated. "
        f"Each of the {count('task', 'operational')} operational tasks builds tables of its own.",
    ]
    for facet in _FACETS:
        entries = (one for one in manifest if facet not in ("mode", "environment") or one["mode"])
        values = Counter(v for one in entries for v in (one[facet] if facet == "artifact_types" else [one[facet]]))
        rows = [{"value": value, "tasks": values[value]} for value in sorted(values)]
        title = facet.replace("_", " ").capitalize()
        lines += as_markdown(table_of(title, {"value": title, "tasks": "Tasks"}, rows))
    return "\n".join([*lines, ""])


def main() -> str | None:
    """Returns what went wrong."""
    chance, options = random.Random("corpus"), RunOptions(postgres_bin(print), scores_service=False)
    plan = [planned(task_of(Spec(task=one.name, seed=1))) for one in (*_of_wrong_data(chance), *_operational(chance))]
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Checkpoint(Path(folder), "corpus")) as checkpoint,
        Runner(
            options, os.cpu_count() or 1, checkpoint, lambda one, told: print(one.key, told[0].problem or "")
        ) as runner,
    ):
        played = [(one, told) for one, (told,) in zip(plan, runner.play(plan), strict=True)]
    # Some damage no check would notice in some environment. Anything else is a flaw of the harness or of this host.
    held = [(one, told) for one, told in played if not told.problem]
    if flawed := [one.task.name for one, told in played if told.problem not in (None, UNNOTICED)]:
        return f"Nothing was written, since these could not be played: {', '.join(flawed)}"
    manifest = [_entry(one, told) for one, told in held]
    write_specs([one.spec for one, _ in held], CORPUS / "tasks.jsonl")
    (CORPUS / "manifest.jsonl").write_text("".join(f"{json.dumps(one)}\n" for one in manifest), encoding="utf-8")
    (CORPUS / "statistics.md").write_text(statistics_of(manifest), encoding="utf-8")
    return None


if __name__ == "__main__":
    sys.exit(main())
