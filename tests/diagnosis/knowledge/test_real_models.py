"""With models from the hub. `make test-models` installs what they need."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from daemon.replay.servers.cluster import free_port
from diagnosis.diagnose import built_in_chunks
from diagnosis.knowledge.embeddings import BASE_ENCODER
from diagnosis.knowledge.experts.clustering import FEWEST_EXPERTS, MOST_EXPERTS
from diagnosis.knowledge.experts.roster import ROSTER
from diagnosis.knowledge.matching.matchers import FOLDER, EmbeddingMatcher, best_matcher
from diagnosis.knowledge.matching.training import Example, install
from diagnosis.tools.registry import registered_tools
from tests import faults
from tests.harness import command, diagnose, http, named, wait_for

pytestmark = [pytest.mark.models, pytest.mark.timeout(900)]

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_rebuilt_roster_has_every_chunk_once_among_a_handful_of_experts(state_dir):
    result = command("experts", "--rebuild", "--json", "--state-dir", state_dir)

    roster = ROSTER.validate_python(json.loads(result.stdout)["experts"])
    assert sorted(key for expert in roster for key in expert.knowledge) == sorted(c.key for c in built_in_chunks())
    assert FEWEST_EXPERTS <= len(roster) <= MOST_EXPERTS


def test_training_teaches_a_match_that_no_word_suggests_and_it_becomes_the_default(state_dir):
    taught = {"the kettle is cold": "inspect_archiver", "a parrot shouts": "find_casts"}
    examples = [Example(context, frozenset([tool]), frozenset("k")) for context, tool in taught.items()]

    install("tuned", BASE_ENCODER, examples, 25, state_dir / FOLDER)

    matcher, tools = best_matcher(state_dir), list(registered_tools().values())
    assert isinstance(matcher, EmbeddingMatcher)
    assert {context: matcher.ranked(context, tools)[0].name for context in taught} == taught


def test_a_tiny_real_model_is_asked_counted_and_does_no_harm(db, open_runtime, stack):
    port = free_port()
    serve = [Path(sys.executable).with_name("transformers"), "serve", SMALL_MODEL, "--host", "127.0.0.1"]
    server = stack.enter_context(subprocess.Popen([*serve, "--port", str(port), "--device", "cpu"]))
    stack.callback(server.terminate)

    def is_up():
        try:
            return http(f"http://127.0.0.1:{port}/health")[0] == 200
        except OSError:
            return False

    wait_for(is_up, 300)
    faults.missing_index(db)
    llm = {"base_url": f"http://127.0.0.1:{port}/v1", "model": SMALL_MODEL, "max_reply_tokens": 80, "timeout": 120}

    incident = diagnose(open_runtime(db), llm=llm)

    assert named(incident) == [("missing_index", "table:public.orders")]
    assert incident.llm.usage.reply_tokens > 0
