"""The versions and options of a run, and whether its tasks matched the corpus."""

import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import version

from daemon.replay.episodes.episode import Episode, RunOptions
from daemon.replay.servers.binaries import version_in
from daemon.replay.tasks.suites import CORPUS


def provenance_of(episodes: Sequence[Episode], options: RunOptions) -> dict[str, object]:
    manifest = (CORPUS / "manifest.jsonl").read_bytes()
    frozen = {(entry["task"], entry["seed"]): entry["digest"] for entry in map(json.loads, manifest.splitlines())}
    played = {(one.task, one.seed): one.digest for one in episodes if one.digest and (one.task, one.seed) in frozen}
    return {
        "pgmedic": version("pgmedic"),
        "postgresql": version_in(options.bin_dir),
        "service_model": options.llm.model if options.llm else None,
        "timeout": options.answer_seconds,
        "tries_fixes": options.tries_fixes,
        "reads_data": options.reads_data,
        "corpus": hashlib.sha256(manifest).hexdigest()[:8],
        "corpus_tasks": len(played),
        "changed_tasks": [task for (task, seed), digest in played.items() if digest != frozen[task, seed]],
    }
