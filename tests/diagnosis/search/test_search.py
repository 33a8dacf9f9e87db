import pytest

from diagnosis.diagnose import Expertise, built_in_chunks
from diagnosis.search.tree import Node
from diagnosis.tools.registry import registered_tools
from monitor.signals import Metric
from profiler.window import Window
from tests import faults
from tests.harness import diagnose


@pytest.mark.slow
def test_the_same_window_gives_the_same_tree_offline(db, open_runtime):
    faults.stale_statistics(db)
    runtime = open_runtime(db, target={"explain_analyze": False})  # A query that is run again takes another time.
    first, watcher = diagnose(runtime), runtime.handlers["prod"].watcher
    window = Window(watcher.target.history, first.description.since.timestamp(), first.description.until.timestamp())

    runtime.handlers["prod"].investigator.investigate(first.id, window, None)

    again = runtime.store.get(first.id)
    assert again.diagnosed_at > first.diagnosed_at
    assert len(first.search) > 3
    assert [(n.parent, n.tool, n.read, n.wins) for n in again.search] == [
        (n.parent, n.tool, n.read, n.wins) for n in first.search
    ]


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
