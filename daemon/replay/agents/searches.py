"""pgmedic's own search: with a part left out, or led by a model."""

from functools import partial

from daemon.config import Config
from daemon.incidents.records import conclude
from daemon.replay.agents.agent import Agent, counted_calls, require_an_answer
from diagnosis.config import LlmConfig, Part
from diagnosis.diagnose import Diagnoser, Expertise
from diagnosis.knowledge.matching.matchers import WordMatcher
from diagnosis.tools.inputs import DiagnosisInputs
from reports.incident import Incident


def _search(
    without: tuple[Part, ...], llm: LlmConfig | None, config: Config, inputs: DiagnosisInputs, incident: Incident
) -> None:
    diagnoser = Diagnoser(inputs, Expertise(), config.search.model_copy(update={"without": without}))
    diagnosis = None if "offline" in without else diagnoser.offline()
    if llm:
        with counted_calls(incident) as calls:
            diagnosis = diagnoser.with_model(llm, calls, WordMatcher(), diagnosis)
            require_an_answer(calls)
    assert diagnosis is not None
    conclude(incident, diagnosis)


def tree_search(*without: Part, llm: LlmConfig | None = None) -> Agent:
    return Agent(partial(_search, without, llm), llm.max_time if llm else 0, settings=repr(llm))


ABLATIONS = {
    "no-knowledge": tree_search("knowledge"),
    "no-tree": tree_search("tree"),
    "one-expert": tree_search("experts"),
}
