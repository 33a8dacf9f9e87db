"""Training examples from episodes: at each step of a search, the tools that led to the true cause."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from daemon.replay.agents.selection import AGENT
from daemon.replay.episodes.episode import Episode
from diagnosis.knowledge.matching.contexts import context_of
from diagnosis.knowledge.matching.training import Example
from diagnosis.tools.registry import registered_tools
from monitor.errors import UsageError


def read_examples(paths: Sequence[Path]) -> list[Example]:
    examples: list[Example] = []
    for path in (one / "episodes.json" if one.is_dir() else one for one in paths):
        try:
            episodes = TypeAdapter(list[Episode]).validate_json(path.read_bytes())
        except OSError as error:
            raise UsageError(f"Cannot read {path} ({error.strerror}): name the --out of a replay.") from None
        except ValidationError:
            raise UsageError(f"{path} is not an episodes.json: name the --out of a replay.") from None
        examples += (example for episode in episodes if episode.agent == AGENT for example in _examples_in(episode))
    return list(dict.fromkeys(examples))


def _examples_in(episode: Episode) -> Iterator[Example]:
    incident = episode.incident
    if incident is None or incident.description is None or not (episode.scores and episode.scores.exact):
        return
    by_id = {node.id: node for node in incident.search}
    useful: dict[int | None, set[str]] = {}
    for node in reversed(incident.search):
        has_arrived = not node.pruned and not set(node.read).isdisjoint(episode.reference_objects)
        if (has_arrived or node.id in useful) and node.tool in registered_tools():
            useful.setdefault(node.parent, set()).add(node.tool)
    for parent, tools in useful.items():
        last = None if parent is None else (by_id[parent].arguments["artifact"], by_id[parent].observation)
        kinds = frozenset(cause.kind for cause in incident.causes)
        yield Example(context_of(incident.description, last), frozenset(tools), kinds)
