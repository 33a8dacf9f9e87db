from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from daemon.store.incidents import IncidentStore
from daemon.store.intake import Intake
from monitor.alerting.alerts import parse_body
from monitor.errors import StoreError
from tests.harness import alert_body, wait_for


@pytest.fixture
def store(state_dir):
    with closing(IncidentStore(state_dir)) as store:
        yield store


def arrive_during_a_commit(store, targets):
    """The first is being stored while the others come. Returns each one's outcome, and the number of commits."""
    intake, statements, posts = Intake(store, 1), [], []
    with ThreadPoolExecutor(len(targets)) as senders, store.file.read() as db:
        db.set_trace_callback(statements.append)
        for waiting, target in enumerate(targets):
            posts.append(senders.submit(intake.receive, [(target, *parse_body(alert_body()))]))
            wait_for(lambda expected=waiting: intake._turn.locked() and len(intake._waiting) == expected)
    return posts, statements.count("COMMIT")


def test_posts_that_wait_share_one_commit_and_each_gets_its_own_answer(store):
    posts, commits = arrive_during_a_commit(store, ["a", "b", "c", "d"])

    assert [store.get(*post.result()).target for post in posts] == ["a", "b", "c", "d"]
    assert commits == 2


def test_a_post_that_cannot_be_stored_fails_alone(store):
    with store.file.write() as db:
        db.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON incidents WHEN new.target = 'c' BEGIN SELECT raise(FAIL, 'no'); END"
        )

    posts, _ = arrive_during_a_commit(store, ["a", "b", "c", "d"])

    assert isinstance(posts.pop(2).exception(), StoreError)
    stored = [store.get(*post.result()) for post in posts]
    assert [(incident.target, incident.alert_count) for incident in stored] == [("a", 1), ("b", 1), ("d", 1)]
