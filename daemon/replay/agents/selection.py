"""Chooses the agents of a run: each scaffold with each model, and the external programs."""

import re
import shlex
import shutil
from collections.abc import Callable, Sequence

from daemon.replay.agents.agent import Agent
from daemon.replay.agents.baselines import BASELINES
from daemon.replay.agents.external import external_agent
from daemon.replay.agents.react import react
from daemon.replay.agents.searches import ABLATIONS, tree_search
from diagnosis.config import LlmConfig
from monitor.errors import UsageError

AGENT = "pgmedic"
_WITH_NO_MODEL = {**BASELINES, **ABLATIONS, "offline": tree_search()}
_WITH_A_MODEL: dict[str, Callable[[LlmConfig], Agent]] = {
    AGENT: lambda llm: tree_search(llm=llm),
    "react": react,
    "model-alone": lambda llm: tree_search("offline", llm=llm),
}
SCAFFOLDS = (*_WITH_A_MODEL, *_WITH_NO_MODEL)


def default_scaffolds(*, has_baselines: bool, has_models: bool) -> list[str]:
    return [AGENT, *(["react"] if has_models else []), *(BASELINES if has_baselines else ())]


def ablated(*, has_model: bool) -> list[str]:
    return [*ABLATIONS, *(["offline", "model-alone"] if has_model else [])]


def other_agents_of(
    scaffolds: Sequence[str], models: Sequence[LlmConfig], service_model: LlmConfig | None
) -> dict[str, Agent]:
    """All the agents except the service itself."""
    other_agents = {}
    for scaffold in (name for name in scaffolds if name != "none"):
        if scaffold not in SCAFFOLDS:
            raise UsageError(f"There is no scaffold {scaffold}: choose from {', '.join(SCAFFOLDS)}, or none.")
        if scaffold in _WITH_NO_MODEL:
            other_agents[scaffold] = _WITH_NO_MODEL[scaffold]
            continue
        led_by = {llm.model: llm for llm in (*filter(None, [service_model]), *models)}
        if not led_by and scaffold != AGENT:
            raise UsageError(f"The scaffold {scaffold} needs a model: give --base-url and --models.")
        for model, llm in led_by.items():
            if (scaffold, llm) != (AGENT, service_model):
                other_agents[f"{scaffold}:{model}"] = _WITH_A_MODEL[scaffold](llm)
    return other_agents


def external_agents(given: Sequence[str]) -> dict[str, Agent]:
    agents: dict[str, Agent] = {}
    for one in given:
        name, _, line = one.partition("=")
        try:
            command = shlex.split(line)
        except ValueError as error:
            raise UsageError(f"The command of the agent {name} cannot be read ({error}): fix its quotes.") from None
        if not command or not re.fullmatch(r"\w[\w.-]{0,59}", name):
            raise UsageError("--agent takes a short name and a command: write --agent 'mine=python agent.py'.")
        if name in (*SCAFFOLDS, *agents):
            raise UsageError(f"There is an agent {name} already: choose another name.")
        if shutil.which(command[0]) is None:
            raise UsageError(f"There is no program {command[0]} for the agent {name}: give its path.")
        agents[name] = external_agent(command)
    return agents
