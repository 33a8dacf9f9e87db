"""A command lists everything, or says what it leaves out."""

import json
import re
from contextlib import closing

import networkx as nx
import pytest

from daemon.service.passive_watcher import lineage_of
from daemon.store.incidents import IncidentStore
from profiler.data.lineage.outlines import LineageOutline
from reports.lineage import as_tree
from tests.harness import command, configure


@pytest.mark.slow
def test_lineage_lists_every_view_of_a_long_chain(db, state_dir):
    views = [f"CREATE VIEW v{number + 1} AS SELECT id FROM v{number}" for number in range(510)]
    db.run(";".join(["CREATE TABLE v0 (id int)", *views]))
    state_dir.mkdir()
    config = configure(db, state_dir)

    outline, gaps = lineage_of(config, config.targets[0], None, "v0")

    assert (set(outline.downstream), gaps) == ({"table:public.v0", *(f"view:public.v{n + 1}" for n in range(510))}, [])


def test_a_chain_of_any_depth_is_drawn_whole_in_short_lines():
    chain = nx.path_graph([f"v{number}" for number in range(2001)], nx.DiGraph)

    tree = as_tree(LineageOutline("v0", nx.DiGraph(), chain))

    assert re.findall(r"─ v(\d+)", tree) == [str(number + 1) for number in range(2000)]
    assert max(map(len, tree.splitlines())) < 120


def test_a_list_that_its_limit_cuts_says_so(state_dir):
    with closing(IncidentStore(state_dir)) as store:
        for _ in range(3):
            store.open_on_request("prod", [], None)
            store.journal.pause("ann", None)

    for name in ("incidents", "journal"):
        done = command(name, "--limit", 2, "--json", "--state-dir", state_dir)

        assert (len(json.loads(done.stdout)[name]), "raise --limit" in done.stderr) == (2, True)
