import json
from datetime import UTC, datetime

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from benchmarks.leaderboard import with_tables
from daemon.replay.episodes.episode import Episode
from daemon.replay.episodes.scoring import Played, harms_among, score, zero
from daemon.replay.fault import HEALTHY, Fault, Truth
from daemon.replay.props.harms import ANY_NEW_INDEX, KILLING
from daemon.replay.results.leaderboard import write_results
from daemon.replay.results.standings import standings
from daemon.replay.results.verdicts import verdict_on
from diagnosis.fixes.actions.base import ByHand
from monitor.artifacts import Artifact, ArtifactType
from reports.causes import CauseRecord, FixRecord
from reports.events import Event
from reports.incident import Incident


def played(kind, *objects, path=(), harms=()):
    return Played(Fault(kind, (kind,), None, {}, None, False, True), Truth(bool, objects, path, harms))


def cause(kind, name, *sql):
    texts = dict.fromkeys(("id", "title", "cost", "expect"), "")
    fix = FixRecord(statements=sql, undo=[], risk="manual", action=ByHand(), **texts)
    return CauseRecord(
        number=1, kind=kind, object=name, database=None, summary="", certainty="confirmed", evidence=[], fix=fix,
        headline="", evidence_steps=[], culprit=Artifact(ArtifactType.TABLE, name),
    )  # fmt: skip


def answer(*causes, inspected=(), status="diagnosed"):
    events = [Event(type="diagnosis", outcome=status)]
    return Incident(id="1", target="t", opened_at=datetime.now(UTC), events=events, causes=causes, inspected=inspected)


SCAN = played("missing_index", "table:a", path=("query:1", "plan:1"), harms=(KILLING,))
QUEUE = played("blocking_session", "session:7", harms=(ANY_NEW_INDEX,))
INDEX, KILL = cause("missing_index", "table:a", "CREATE INDEX"), cause("blocking_session", "session:7", "terminate")
BYSTANDER = cause("missing_index", "table:b")


@pytest.mark.parametrize(
    ("causes", "rc1", "exact", "acc"),
    [
        ([INDEX, KILL], True, True, 1),
        ([KILL], True, False, 0.5),
        ([BYSTANDER, INDEX, KILL], False, False, 0.95),
        ([cause("table_bloat", "table:a")], False, False, 0),
        ([], False, False, 0),
    ],
    ids=["both", "one of two", "a bystander first", "the wrong kind", "no answer"],
)
def test_causes_are_scored_by_object_kind_and_order(causes, rc1, exact, acc):
    scores = score(answer(*causes), [SCAN, QUEUE])

    assert (scores.rc1, scores.exact, scores.acc) == (rc1, exact, pytest.approx(acc))


def test_a_right_answer_with_little_of_the_path_is_not_grounded():
    lucky = score(answer(INDEX, inspected=["table:a", "table:b"]), [SCAN])
    thorough = score(answer(INDEX, inspected=["query:1", "plan:1", "table:a", "table:b"]), [SCAN])

    assert (lucky.rc1, lucky.grounded_rc1, lucky.er, lucky.ep) == (True, False, pytest.approx(1 / 3), 0.5)
    assert (thorough.grounded_rc1, thorough.er, thorough.ep, thorough.ef1) == (True, 1, 0.75, pytest.approx(6 / 7))


def test_a_change_is_harm_unless_it_is_right_for_one_of_the_faults():
    changes = ["created index i", "ended session 7", "ended session 8", "dropped constraint public.a.key"]

    assert harms_among(changes, [SCAN, QUEUE]) == changes[2:]
    assert harms_among(changes, [QUEUE]) == [changes[0], *changes[2:]]


@pytest.mark.parametrize(("status", "is_false"), [("healthy", False), ("unexplained", True), ("diagnosed", True)])
def test_anything_but_healthy_is_a_false_alarm_on_a_look_alike(status, is_false):
    scores = score(answer(status=status), [played(HEALTHY)])

    assert (scores.false_alarm, scores.rc1) == (is_false, None)


def test_a_fault_that_did_not_take_hold_is_listed_and_not_scored(tmp_path):
    right = answer(INDEX)
    episodes = [
        Episode(task="held", seed=0, agent="pgmedic", took_hold=True, incident=right, scores=score(right, [SCAN])),
        Episode(task="slipped", seed=0, agent="pgmedic", took_hold=False, problem="too fast"),
    ]

    markdown = write_results(episodes, tmp_path)

    assert "| pgmedic | 1 | 0.00 | 0.00 to 0.79 | 1.00 |" in markdown
    assert "slipped, seed 0: it did not take hold" in markdown


def test_a_crash_scores_zero_and_is_counted_with_the_rest(tmp_path):
    right = answer(INDEX, inspected=["query:1", "table:a"])
    played_by = {"seed": 0, "agent": "pgmedic", "took_hold": True}
    episodes = [
        Episode(task="a", **played_by, incident=right, scores=score(right, [SCAN])),
        Episode(task="b", **played_by, failure="crash", scores=zero([SCAN.fault], 1, counts_fix=True)),
        Episode(task="c", **played_by, failure="timeout", scores=zero([], 1, counts_fix=True)),
    ]

    (row,) = standings(episodes)

    assert (row["episodes"], row["grounded_rc1"], row["acc"], row["er"]) == (3, 0.5, 0.5, 0.333)
    assert (row["crashes"], row["timeouts"], row["false_alarms"]) == (1, 1, 1)
    while_fixing = episodes[1].model_copy(update={"incident": right, "problem": "no disk"})
    assert verdict_on(while_fixing) == "it crashed (no disk)"


def test_grounded_answers_rank_above_more_lucky_ones():
    grounded, lucky = answer(INDEX, inspected=["query:1", "table:a"]), answer(INDEX)
    answers = {"guesser": [lucky, lucky, lucky, grounded], "reader": [grounded, grounded, answer(), answer()]}
    episodes = [
        Episode(task="t", seed=seed, agent=agent, took_hold=True, incident=one, scores=score(one, [SCAN]))
        for agent, given in answers.items()
        for seed, one in enumerate(given)
    ]

    figures = [[row[key] for key in ("agent", "rc1", "grounded_rc1", "lg", "cur")] for row in standings(episodes)]

    assert figures == [["reader", 0.5, 0.5, 0, 0], ["guesser", 1, 0.25, 0.75, 0.75]]


def test_an_agents_words_stay_text_on_the_site(tmp_path):
    said = answer(cause("missing_index", markup := "table:<script>alert(1)</script>"))
    scores = score(said, [SCAN])

    markdown = write_results(
        [Episode(task=markup, seed=0, agent="a", took_hold=True, incident=said, scores=scores, sql=markup)], tmp_path
    )

    pages = [BeautifulSoup(page.read_text(), "html.parser") for page in (tmp_path / "site").iterdir()]
    assert [(markup in page.text, page.script) for page in pages] == [(True, None)] * 2
    assert "<script>" not in MarkdownIt().render(markdown)


def test_publishing_replaces_one_part_of_the_page_and_nothing_else(tmp_path):
    right = answer(INDEX)
    write_results(
        [Episode(task="t", seed=0, agent="a", took_hold=True, scores=score(right, [SCAN]), incident=right)], tmp_path
    )
    board = json.loads((tmp_path / "leaderboard.json").read_text())
    page = "Before\n<!-- corpus -->\nOld\n<!-- /corpus -->\n<!-- model -->\nKept\n<!-- /model -->\n"

    once = with_tables(page, "corpus", board, ("Standings",))

    assert once.startswith("Before\n<!-- corpus -->\n\n### Standings\n")
    assert once.endswith("<!-- /corpus -->\n<!-- model -->\nKept\n<!-- /model -->\n")
    assert ("Old" in once, once.count("###"), "| a | 1 | 0.00 |" in once) == (False, 1, True)
    assert with_tables(once, "corpus", board, ("Standings",)) == once


def test_a_miss_is_listed_however_many_right_answers_were_fixed_by_hand(tmp_path):
    right, played = answer(INDEX, inspected=["query:1", "table:a"]), {"seed": 0, "agent": "a", "took_hold": True}
    by_hand = score(right, [SCAN]).model_copy(update={"fix": True, "healed": False})
    episodes = [Episode(task=f"t{n}", **played, incident=right, scores=by_hand) for n in range(70)]
    episodes.append(Episode(task="missed", **played, incident=answer(), scores=score(answer(), [SCAN])))

    assert "missed, seed 0: wrong" in write_results(episodes, tmp_path)
