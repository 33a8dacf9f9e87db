import re

import pytest

from daemon.replay.servers.cluster import free_port
from diagnosis.config import LlmConfig
from diagnosis.diagnose import Expertise, built_in_chunks
from diagnosis.search.tree import Node
from diagnosis.tools.registry import registered_tools
from monitor.signals import Metric
from profiler.baselines.usual_plans import PlanRecorder
from profiler.window import Window
from tests import faults
from tests.harness import diagnose, named
from tests.scripted_model import completion, listed

ORDERS = ("missing_index", "table:public.orders")
ALONE = {"without": ["offline"]}


def tools_of(incident):
    return [node.tool for node in incident.search]


def steered(runtime, model, **settings):
    return diagnose(runtime, llm=LlmConfig(**model.config, **settings))


@pytest.mark.slow
def test_two_models_grow_different_trees_and_read_different_things(db, open_runtime, scripted_model):
    faults.missing_index(db)
    queue = faults.lock_queue(db)
    faults.let_queue_age(db)
    runtime = open_runtime(db, search=ALONE)

    locksmith = steered(runtime, scripted_model(wants=lambda move: " on session:" in move["move"]))
    tuner = steered(runtime, scripted_model(wants=lambda move: re.search(" on (query|plan|table):", move["move"])))

    assert named(locksmith) == [("blocking_session", f"session:{queue.holder_pid}")]
    assert named(tuner) == [ORDERS]
    assert set(tools_of(locksmith)).isdisjoint(tools_of(tuner))
    assert set(locksmith.inspected).isdisjoint(tuner.inspected)
    assert {node.reasoner for node in (*locksmith.search, *tuner.search)} == {"llm"}


@pytest.mark.slow
def test_on_one_fault_a_pruned_branch_is_never_read(db, open_runtime, scripted_model):
    faults.missing_index(db)
    runtime = open_runtime(db, search=ALONE)
    # It plans whatever ran fast lately, and is no part of the search.
    del runtime.handlers["prod"].watcher.states[PlanRecorder]
    plans_asked_for = """
        SELECT coalesce(sum(calls), 0) FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid
        WHERE datname = current_database() AND query LIKE 'EXPLAIN%%orders%%'"""
    db.ask("SELECT pg_stat_statements_reset()")

    # Whatever else the readings hint at, both begin with the statement.
    opening = {
        "choose": lambda prompt: {"moves": [m for m in listed(prompt, "move") if "inspect_statement on" in m["move"]]}
    }

    pruned = steered(runtime, scripted_model(answers=opening, dislikes=["inspect_statement"]))
    assert db.ask(plans_asked_for) == 0
    thorough = steered(runtime, scripted_model(answers=opening))
    assert db.ask(plans_asked_for) > 0

    assert (pruned.status, pruned.causes) == ("unexplained", [])
    assert {(node.tool, node.pruned) for node in pruned.search} == {("inspect_statement", True)}
    assert {artifact.partition(":")[0] for artifact in pruned.inspected} == {"query"}
    assert named(thorough) == [ORDERS]
    assert {"query", "plan", "table"} <= {artifact.partition(":")[0] for artifact in thorough.inspected}


@pytest.mark.slow
def test_the_same_window_gives_the_same_tree_offline(db, open_runtime):
    faults.stale_statistics(db)
    runtime = open_runtime(db)
    first, watcher = diagnose(runtime), runtime.handlers["prod"].watcher
    window = Window(watcher.target.history, first.description.since.timestamp(), first.description.until.timestamp())

    runtime.handlers["prod"].investigator.investigate(first.id, window, None)

    again = runtime.store.get(first.id)
    assert again.diagnosed_at > first.diagnosed_at
    assert len(first.search) > 3
    assert [(n.parent, n.tool, n.read, n.wins) for n in again.search] == [
        (n.parent, n.tool, n.read, n.wins) for n in first.search
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "note"),
    [((401, {}), "answered 401"), ((200, completion("I think it is the disk.")), "no usable reply")],
    ids=["refuses", "prose"],
)
def test_the_offline_reasoner_takes_over_from_a_failing_model(db, open_runtime, scripted_model, answer, note):
    faults.missing_index(db)

    incident = steered(open_runtime(db), scripted_model(intercept=lambda _: answer))

    assert named(incident) == [ORDERS]
    assert {node.reasoner for node in incident.search} == {"offline"}
    assert note in incident.notes[0]


def test_an_endpoint_that_is_down_costs_nothing_but_a_note(db, open_runtime):
    faults.missing_index(db)

    incident = diagnose(open_runtime(db), llm=LlmConfig(base_url=f"http://127.0.0.1:{free_port()}/v1", model="x"))

    assert named(incident) == [ORDERS]
    assert "did not answer" in incident.notes[0]


@pytest.mark.parametrize(
    "invention",
    [
        {"reflect": {"reflection": "", "useful": True, "moves": [{"move": "drop_table on table:x"}]}},
        {"conclude": {"suspects": [{"artifact": "table:public.ghost", "summary": "It is read whole."}]}},
    ],
    ids=["tool", "object"],
)
@pytest.mark.slow
def test_a_model_can_invent_nothing(db, open_runtime, scripted_model, invention):
    db.run(faults.ORDERS)
    db.load("SELECT max(note) FROM orders", clients=1, pause=0.3)

    incident = diagnose(open_runtime(db), llm=scripted_model(answers=invention).config, user_report="it is slow")

    assert (incident.status, incident.causes) == ("unexplained", [])
    assert incident.notes == ["The model gave no usable reply. The offline reasoner took over."]


@pytest.mark.slow
def test_a_schema_admits_just_the_listed_moves_and_a_stray_one_spoils_no_reply(db, open_runtime, scripted_model):
    faults.missing_index(db)
    stray = [{"move": "drop_table on table:x"}, {"move": f"run_sql on database:{db.name}", "sql": None}]
    model = scripted_model(
        answers={"choose": lambda prompt: {"moves": stray + [m for m in listed(prompt, "move") if "advice" in m]}}
    )

    incident = steered(open_runtime(db, search=ALONE), model)

    assert (named(incident), incident.notes) == ([ORDERS], [])
    assert {node.reasoner for node in incident.search} == {"llm"}
    first = model.tasks.index("choose")
    schema = model.requests[first]["response_format"]["json_schema"]["schema"]
    admitted = schema["$defs"]["_Move"]["properties"]["move"]["enum"]
    assert sorted(admitted) == sorted(one["move"] for one in listed(model.prompts[first], "move"))


@pytest.mark.slow
def test_a_model_that_selects_every_expert_gets_those_who_have_steps(db, open_runtime, scripted_model):
    faults.missing_index(db)
    model = scripted_model(
        answers={"select": lambda prompt: {"experts": [e["expert"] for e in listed(prompt, "expert")]}}
    )

    incident = steered(open_runtime(db), model)

    has_steps = ["has steps for" in one for one in listed(model.prompts[0], "expert")]
    assert has_steps == sorted(has_steps, reverse=True) != has_steps[::-1]
    assert named(incident) == [ORDERS]


def test_neither_a_literal_nor_another_providers_key_reaches_the_model(db, open_runtime, scripted_model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-test")
    db.run(faults.ORDERS)
    db.load("SELECT * FROM orders WHERE note = 'ada@example.org' AND customer = 31337", clients=1)
    model = scripted_model()

    assert named(steered(open_runtime(db), model)) == [ORDERS]

    assert [prompt for prompt in model.prompts if "orders" in prompt]
    assert not [prompt for prompt in model.prompts if "ada@" in prompt or "= 31337" in prompt]
    assert set(model.keys) == {"Bearer none"}


def test_a_spent_budget_is_said_and_names_the_next_check(db, open_runtime):
    faults.missing_index(db)

    incident = diagnose(open_runtime(db, search={"max_tool_calls": 2}))

    assert (incident.status, len([node for node in incident.search if node.observation])) == ("unexplained", 2)
    assert "budget" in incident.notes[0]
    assert incident.next_check.startswith("plan:")


def test_uct_follows_the_votes_until_a_neglected_move_is_due():
    root = Node(0)
    favoured, neglected = (Node(number, root, move=object(), promise=0.3) for number in (1, 2))
    root.children = [favoured, neglected]

    root.visits, favoured.visits, favoured.wins = 1, 1, 1
    assert root.select() is favoured
    root.visits, favoured.visits, favoured.wins = 20, 20, 14
    assert root.select() is neglected


def test_knowledge_is_retrieved_by_its_metrics():
    knowledge = Expertise().knowledge

    assert next(iter(knowledge.retrieve([Metric.LOCK_QUEUE, Metric.BLOCKED_SESSIONS]))).name == "blocking session"
    assert knowledge.retrieve(["no_such_signal"]) == {}


def test_every_knowledge_step_names_a_tool_that_takes_its_artifact():
    tools = registered_tools()
    steps = [step for chunk in built_in_chunks() for step in chunk.steps]

    assert steps
    assert [step for step in steps if step.applies_to not in tools[step.tool].applies_to] == []
    assert all(tool.usage for tool in tools.values())
