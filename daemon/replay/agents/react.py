"""A plain ReAct agent: one model and one sequence of tool calls, with no knowledge, search or cause tests."""

import json
from functools import partial

from daemon.config import Config
from daemon.mcp.functions import call
from daemon.mcp.toolbox import Toolbox, tool_functions
from daemon.replay.agents.agent import Agent, counted_calls, failure_of, require_an_answer
from daemon.replay.agents.answers import TASK, Submission
from diagnosis.config import LlmConfig
from diagnosis.model_api.endpoint import Endpoint, Message, ModelFailed, OutOfBudget, tokens_in
from diagnosis.model_api.replies import Completion, ToolCall
from diagnosis.tools.inputs import DiagnosisInputs
from monitor.errors import PgmedicError
from reports.incident import Incident

MAX_TURNS, MAX_IDLE_TURNS = 30, 3
MAX_THOUGHT = 400
REMINDER = "Call a tool. When you know the cause, call submit_answer."


def react(llm: LlmConfig) -> Agent:
    return Agent(partial(_answer, llm), llm.max_time, settings=repr(llm))


def _answer(llm: LlmConfig, config: Config, inputs: DiagnosisInputs, incident: Incident) -> None:
    talk = _Conversation(Toolbox(inputs, config.search.max_tool_calls, free_text=True))
    with counted_calls(incident) as calls:
        try:
            ending = talk.hold(Endpoint(llm, calls))
        except ModelFailed as failure:
            if not talk.submission.is_begun and not isinstance(failure, OutOfBudget):
                raise failure_of(calls, str(failure)) from None
            require_an_answer(calls)
            ending = [str(failure)]
    talk.submission.write_into(incident, *talk.refusals, *ending)


class _Conversation:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox, self.submission = toolbox, Submission(toolbox)
        self._functions = [*tool_functions(lambda: toolbox), self.submission.function]
        self._outcomes: set[tuple[str, str, str]] = set()
        self.refusals: list[str] = []
        """Refused calls read nothing, so the trace has no step for them."""

    def hold(self, endpoint: Endpoint) -> list[str]:
        """Returns why it ended, if that was not by an answer."""
        toolbox, turns, idle = self._toolbox, list[list[Message]](), 0
        opening: list[Message] = [{"role": "system", "content": TASK}, {"role": "user", "content": toolbox.briefing()}]
        for number in range(MAX_TURNS):
            offered = [*tool_functions(lambda: toolbox, toolbox.fitting_tools()), self.submission.function]
            tools = [{"name": one.name, "description": one.description, "parameters": one.schema} for one in offered]
            reply = endpoint.converse("react", _fitted(opening, turns, endpoint.config.max_prompt_tokens), tools)
            calls_before, outcomes_before = len(toolbox.root.children), len(self._outcomes)
            turns.append(self._acted_on(reply, number))
            for node in toolbox.root.children[calls_before:]:
                node.reason = reply.text[:MAX_THOUGHT]
            if self.submission.is_submitted:
                return []
            if (idle := 0 if len(self._outcomes) > outcomes_before else idle + 1) >= MAX_IDLE_TURNS:
                said = f" It said: {reply.text[:MAX_THOUGHT]}" if reply.text else ""
                return [f"The model made no new call in {MAX_IDLE_TURNS} turns.{said}"]
        return [f"The model gave no last answer in {MAX_TURNS} turns."]

    def _acted_on(self, reply: Completion, turn: int) -> list[Message]:
        if not reply.tool_calls:
            return [{"role": "assistant", "content": reply.text}, {"role": "user", "content": REMINDER}]
        asked = [one.model_copy(update={"id": one.id or f"call_{turn}_{n}"}) for n, one in enumerate(reply.tool_calls)]
        return [
            {"role": "assistant", "content": reply.text, "tool_calls": [_to_send_back(one) for one in asked]},
            *(
                {
                    "role": "tool",
                    "tool_call_id": one.id,
                    "content": self._result_of(one.function.name, one.function.arguments),
                }
                for one in asked
            ),
        ]

    def _result_of(self, name: str, arguments: str) -> str:
        try:
            result = call(self._functions, name, arguments)
        except PgmedicError as error:
            if (name, arguments, result := str(error)) not in self._outcomes:
                self.refusals.append(f"Refused: {f'{name} {arguments}'[:MAX_THOUGHT]}. {result}")
        self._outcomes.add((name, arguments, result))
        return result


def _to_send_back(asked: ToolCall) -> Message:
    """llama.cpp refuses a whole conversation in which some call's arguments are no JSON, as when they were cut off."""
    said = asked.model_dump()
    try:
        json.loads(asked.function.arguments)
    except ValueError:
        said["function"]["arguments"] = "{}"
    return said


def _fitted(opening: list[Message], turns: list[list[Message]], max_tokens: int) -> list[Message]:
    """Drops the oldest turns to fit. Each goes whole, since an endpoint refuses a result without its call."""
    for first in range(max(1, len(turns))):
        messages = [*opening, *(message for turn in turns[first:] for message in turn)]
        if sum(tokens_in(message["content"]) for message in messages) <= max_tokens:
            break
    return messages
