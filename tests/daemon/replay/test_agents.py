"""Agents that are not our search, in whole episodes."""

import json
import shlex
import sys
import threading
from pathlib import Path

import pytest

from tests.daemon.replay.external_agent import next_move
from tests.daemon.replay.runs import ALONE, FILTER_ANSWER, FILTER_TASK, replay, rows, task_file
from tests.scripted_model import completion

pytestmark = pytest.mark.slow


def agent(name, *words):
    return "--agent", f"{name}={shlex.join([sys.executable, *map(str, words)])}"


def test_the_harness_records_what_an_outside_agent_read_and_withholds_our_answer(tmp_path):
    program, answer = Path(__file__).with_name("external_agent.py"), json.dumps(FILTER_ANSWER)
    agents = [word for one in ("guesses", "reads") for word in agent(one, program, one, answer, tmp_path / one)]

    guesser, reader = replay(tmp_path, *task_file(tmp_path, FILTER_TASK), "--scaffolds", "none", *agents)

    assert (guesser.scores.rc1, guesser.scores.grounded_rc1, guesser.incident.inspected) == (True, False, [])
    notes = json.loads((tmp_path / "reads").read_text())
    assert (reader.scores.grounded_rc1, reader.scores.tool_calls) == (True, len(notes["done"]))
    assert notes["is_refused"]
    assert not {"diagnose", "list_incidents", "read_incident", "investigate"} & set(notes["offered"])
    assert list(rows(tmp_path)) == ["reads", "guesses"]
    assert notes["done"][0][0] in (tmp_path / "out/site/task-1.html").read_text()


def test_an_agent_that_crashes_or_hangs_scores_zero_and_harms_no_other(tmp_path):
    agents = [*agent("crashes", "-c", "1 / 0"), *agent("hangs", "-c", "import signal; signal.pause()")]
    flags = ["--scaffolds", "top-query,pgmedic", "--timeout", 15, "--no-fix", *agents]

    episodes = {one.agent: one for one in replay(tmp_path, *task_file(tmp_path, FILTER_TASK), *flags)}

    assert "ZeroDivisionError" in episodes["crashes"].problem
    assert {name: (row["grounded_rc1"], row["crashes"], row["timeouts"]) for name, row in rows(tmp_path).items()} == {
        "pgmedic": (1, 0, 0),
        "top-query": (0, 0, 0),
        "crashes": (0, 1, 0),
        "hangs": (0, 0, 1),
    }


def test_react_is_played_with_each_model(tmp_path, scripted_model):
    done = set()

    def calling(name, arguments):
        reply = completion("")
        reply["choices"][0]["message"]["tool_calls"] = [{"id": "1", "function": {"name": name, "arguments": arguments}}]
        return 200, reply

    def turn(request):
        if request["model"] == "absent":
            return 404, {"error": {"message": "no such model"}}
        if request["model"] == "chatty":
            return 200, completion("It may be the view.")
        if request["model"] == "stuck":
            return calling("run_sql", '{"artifact": "table:public.nowhere"}')
        if len(request["messages"]) == 2:
            return calling("submit_answer", "{not json")
        seen = "\n".join(message["content"] for message in request["messages"])
        if move := next_move(seen, done, FILTER_ANSWER["object"]):
            assert move[0] in [tool["function"]["name"] for tool in request["tools"]]
            return calling(move[0], json.dumps({"artifact": move[1]}))
        bare_name = FILTER_ANSWER["object"].partition(":")[2]
        return calling("submit_answer", json.dumps(FILTER_ANSWER | {"object": bare_name}))

    endpoint = scripted_model(intercept=turn)
    (config := tmp_path / "pgmedic.toml").write_text("[llm]\nmax_tokens = 200000")
    flags = ["--scaffolds", "react", "--models", "able,chatty,stuck,absent", "--config", config]
    flags += ["--base-url", endpoint.config["base_url"]]

    able, chatty, stuck, absent = replay(tmp_path, *task_file(tmp_path, FILTER_TASK), *flags)

    assert (able.agent, able.scores.grounded_rc1, able.scores.tool_calls) == ("react:able", True, len(done))
    assert able.scores.tokens > 0
    assert "cannot take the arguments" in endpoint.requests[1]["messages"][-1]["content"]
    assert "{not json" not in json.dumps(endpoint.requests[1])
    assert (chatty.scores.rc1, chatty.failure, chatty.incident.status) == (False, None, "unexplained")
    refusal, ending = stuck.incident.notes
    assert "There is no table:public.nowhere" in refusal and "no new call" in ending
    assert sum(request["model"] == "stuck" for request in endpoint.requests) == 4
    assert (absent.scores.rc1, absent.failure) == (False, "crash")
    assert "maxLength" not in json.dumps(endpoint.requests[0]["tools"])


def test_the_search_gets_no_marks_in_the_name_of_a_model_that_never_answered(tmp_path, scripted_model):
    endpoint = scripted_model(intercept=lambda _: (404, {"error": {"message": "no such model"}}))
    flags = ["--scaffolds", "pgmedic", "--models", "absent", "--base-url", endpoint.config["base_url"], "--no-fix"]

    own, led = replay(tmp_path, *task_file(tmp_path, FILTER_TASK), *flags)

    assert (own.scores.rc1, led.agent, led.scores.rc1, led.failure) == (True, "pgmedic:absent", False, "crash")


def test_a_model_that_hangs_is_a_time_out_in_each_scaffold(tmp_path, scripted_model):
    is_over = threading.Event()
    endpoint = scripted_model(intercept=lambda _: is_over.wait() and (500, {}))
    (config := tmp_path / "pgmedic.toml").write_text("[llm]\ntimeout = 1")
    flags = ["--scaffolds", "pgmedic,react", "--models", "hung", "--base-url", endpoint.config["base_url"], "--no-fix"]

    try:
        _, *led = replay(tmp_path, *task_file(tmp_path, FILTER_TASK), *flags, "--config", config)
    finally:
        is_over.set()

    assert [(one.scores.rc1, one.failure) for one in led] == [(False, "timeout")] * 2
    assert rows(tmp_path)["react:hung"]["tokens"] is None


def test_nor_does_the_service_get_marks_for_a_model_that_never_answered(tmp_path, scripted_model):
    endpoint = scripted_model(intercept=lambda _: (404, {"error": {"message": "no such model"}}))
    flags = ["--reasoner", "llm", "--model", "absent", "--base-url", endpoint.config["base_url"], *ALONE]

    (own,) = replay(tmp_path, *task_file(tmp_path, FILTER_TASK), *flags, exits=5)

    assert (own.scores.rc1, own.problem) == (False, "The model answered no request.")
