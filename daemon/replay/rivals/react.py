"""A plain ReAct agent: one model, one line of tool calls, and no knowledge, search or cause tests."""

from functools import partial

from daemon.agents.functions import Function, call
from daemon.agents.toolbox import Toolbox, tool_functions
from daemon.config import Config
from daemon.replay.apart import Failed
from daemon.replay.rivals.answers import TASK, AnswerSheet
from daemon.replay.rivals.rival import Rival, counted_calls
from diagnosis.config import LlmConfig
from diagnosis.models.endpoint import Endpoint, Message, ModelFailed, OutOfBudget, tokens_in
from diagnosis.models.replies import Completion
from diagnosis.tools.probe import Scene
from monitor.errors import PgmedicError
from reports.incident import Incident

MAX_TURNS, MAX_IDLE_TURNS = 30, 3
MAX_THOUGHT = 400
REMINDER = "Call a tool. When you know the cause, call submit_answer."


def react(llm: LlmConfig) -> Rival:
    return Rival(partial(_answer, llm), llm.max_time, settings=repr(llm))


def _answer(llm: LlmConfig, config: Config, scene: Scene, incident: Incident) -> None:
    toolbox = Toolbox(scene, config.search.max_tool_calls)
    sheet, notes = AnswerSheet(toolbox), []
    with counted_calls(incident) as calls:
        try:
            notes += _converse(Endpoint(llm, calls), toolbox, sheet)
        except ModelFailed as failure:
            if not sheet.is_begun and not isinstance(failure, OutOfBudget):
                raise Failed("crash", str(failure)) from None
            notes.append(str(failure))
    sheet.write_into(incident, *notes)


def _converse(endpoint: Endpoint, toolbox: Toolbox, sheet: AnswerSheet) -> list[str]:
    """Returns why it ended, if that was not by an answer."""
    opening: list[Message] = [{"role": "system", "content": TASK}, {"role": "user", "content": toolbox.briefing()}]
    functions, turns, idle = [*tool_functions(lambda: toolbox), sheet.function], list[list[Message]](), 0
    for number in range(MAX_TURNS):
        offered = [*tool_functions(lambda: toolbox, toolbox.fitting_tools()), sheet.function]
        tools = [{"name": one.name, "description": one.description, "parameters": one.schema} for one in offered]
        reply = endpoint.converse("react", _fitted(opening, turns, endpoint.config.max_prompt_tokens), tools)
        calls_before = len(toolbox.root.children)
        turns.append(_acted_on(reply, number, functions))
        for node in toolbox.root.children[calls_before:]:
            node.reason = reply.text[:MAX_THOUGHT]
        if sheet.is_handed_in:
            return []
        if (idle := 0 if reply.tool_calls else idle + 1) >= MAX_IDLE_TURNS:
            return [f"The model stopped calling tools. It said: {reply.text[:MAX_THOUGHT]}"]
    return [f"The model gave no last answer in {MAX_TURNS} turns."]


def _acted_on(reply: Completion, turn: int, functions: list[Function]) -> list[Message]:
    if not reply.tool_calls:
        return [{"role": "assistant", "content": reply.text}, {"role": "user", "content": REMINDER}]
    asked = [one.model_copy(update={"id": one.id or f"call_{turn}_{n}"}) for n, one in enumerate(reply.tool_calls)]
    messages: list[Message] = [
        {"role": "assistant", "content": reply.text, "tool_calls": [one.model_dump() for one in asked]}
    ]
    for one in asked:
        try:
            result = call(functions, one.function.name, one.function.arguments)
        except PgmedicError as error:
            result = str(error)
        messages.append({"role": "tool", "tool_call_id": one.id, "content": result})
    return messages


def _fitted(opening: list[Message], turns: list[list[Message]], max_tokens: int) -> list[Message]:
    """The oldest turns give way, each whole: an endpoint refuses a result without its call."""
    for first in range(max(1, len(turns))):
        messages = [*opening, *(message for turn in turns[first:] for message in turn)]
        if sum(tokens_in(message["content"]) for message in messages) <= max_tokens:
            break
    return messages
