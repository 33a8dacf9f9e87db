"""Two baselines with no search, to compare the search's scores with."""

from collections.abc import Callable
from functools import partial

from daemon.config import Config
from daemon.incidents.records import conclude
from daemon.replay.agents.agent import Agent
from diagnosis.causes.findings import Finding, cause_kinds
from diagnosis.search.conclusion import Diagnosis
from diagnosis.search.root_causes import Cause, advice_of, judge, roots_of, supported
from diagnosis.search.tree import Node
from diagnosis.tools.inputs import DiagnosisInputs
from diagnosis.tools.observations import Move, Observations
from diagnosis.tools.registry import registered_tools
from monitor.artifacts import Artifact, ArtifactType
from profiler.graph.artifact_graph import Edge
from reports.incident import Incident


def _statements(observations: Observations) -> list[Artifact]:
    graph, statements = observations.inputs.graph, [statement.artifact for statement in observations.window.workload]
    for statement in statements:
        graph.link(graph.symptoms[0], Edge.MENTIONS, statement)
    return statements


def blame_top_query(observations: Observations) -> list[Cause]:
    for query in _statements(observations)[:1]:
        entry = observations.run(Move(registered_tools()["inspect_statement"], query))
        if cause := supported(
            "other", Finding(query, query.database, query, "", entry.summary, False, 0), observations
        ):
            return [cause]
    return []


def call_every_tool(observations: Observations) -> list[Cause]:
    """Calls each tool on every starting point and statement, and on all that those reveal. Then judges the causes."""
    graph = observations.inputs.graph
    artifacts = list(
        dict.fromkeys([*_statements(observations), *(lead for s in graph.symptoms for lead in graph.leads(s))])
    )
    artifacts.append(Artifact(ArtifactType.DATABASE, observations.inputs.likeliest_database()))
    calls = -1
    while calls < (calls := len(observations.entries)):  # One tool's result can make another fit.
        for artifact in artifacts:
            tools = (one for one in registered_tools().values() if not (one.takes_sql and artifact.type == "database"))
            for tool in (tool for tool in tools if tool.fits(artifact, graph.signs(artifact))):
                artifacts += [
                    found for found in observations.run(Move(tool, artifact)).revealed if found not in artifacts
                ]
    return judge(cause_kinds(), observations)


def _with_no_search(
    agent: Callable[[Observations], list[Cause]], _: Config, inputs: DiagnosisInputs, incident: Incident
) -> None:
    observations, root = Observations(inputs), Node(0)
    causes = agent(observations)
    root.children = [
        Node(number, root, entry.move, reasoner="offline", expert="general", entry=entry)
        for number, entry in enumerate(observations.entries.values(), 1)
    ]
    conclude(incident, Diagnosis(roots_of(causes), observations, root, advice_of(causes)))


BASELINES = {
    "top-query": Agent(partial(_with_no_search, blame_top_query), names_kinds=False),
    "every-tool": Agent(partial(_with_no_search, call_every_tool)),
}
