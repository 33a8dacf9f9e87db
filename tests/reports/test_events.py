import pytest

from reports.events import Event, Lifecycle


def events(story):
    """Each word is a type, with its outcome after a colon."""
    told = (word.partition(":") for word in story.split())
    return [Event(type=type, outcome=outcome or None, cause=1, fix="f") for type, _, outcome in told]


FOUND = "alert diagnosis_start finding:confirmed diagnosis:diagnosed"


@pytest.mark.parametrize(
    ("story", "status", "has_cause_ended"),
    [
        ("alert", "queued", False),
        ("alert diagnosis_start", "diagnosing", False),
        ("alert diagnosis:healthy alert diagnosis:unexplained", "unexplained", False),
        (f"{FOUND} approval", "fixing", False),
        (f"{FOUND} approval refusal", "fixing", False),
        (f"{FOUND} approval result:unchanged", "diagnosed", False),
        (f"{FOUND} approval result:verified", "diagnosed", True),
        (f"{FOUND} approval result:verified finding:confirmed", "diagnosed", False),
        (f"{FOUND} approval result:verified end undo", "fixing", True),
        (f"{FOUND} approval result:verified end undo result:refused", "resolved", True),
        (f"{FOUND} approval result:verified end undo result:undone", "diagnosed", False),
        (f"{FOUND} end approval result:undone", "resolved", True),
        (f"{FOUND} end rejection diagnosis:unexplained", "resolved", True),
        (f"{FOUND} end requeue", "queued", True),
        (f"{FOUND} close", "resolved", False),
        (f"{FOUND} approval result:verified close undo result:undone", "resolved", False),
        (f"{FOUND} close reopen", "diagnosed", False),
        (f"{FOUND} end close reopen", "resolved", True),
    ],
)
def test_the_status_follows_from_the_events(story, status, has_cause_ended):
    lifecycle = Lifecycle.of(events(story))

    assert (lifecycle.status, 1 in lifecycle.cause_ends) == (status, has_cause_ended)


def test_a_title_changes_only_for_a_better_cause():
    def found(cause, certainty, title):
        return Event(type="finding", cause=cause, outcome=certainty, title=title)

    story = [
        found(1, "suspected", "a guess"),
        found(2, "confirmed", "4 blocked"),
        found(2, "confirmed", "6 blocked"),
        found(3, "confirmed", "another"),
        Event(type="cause_end", cause=2),
        Event(type="rejection", cause=2),
    ]

    titles = [Lifecycle.of(story[: told + 1]).title for told in range(len(story))]

    assert titles == ["a guess", *["4 blocked"] * 4, "another"]
