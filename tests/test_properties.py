"""The parsers and the redaction that are our own, on generated text. Every run draws the same examples."""

import csv
import io
import json
from contextlib import suppress
from datetime import UTC, datetime

from hypothesis import example, given, settings
from hypothesis import strategies as st

from monitor.alerting.alerts import Alert, build_body, parse_body
from monitor.errors import UsageError
from monitor.logs.follow import LogFollower
from monitor.logs.parse import parse_log
from monitor.sql import redaction
from monitor.sql.classification import command_of
from monitor.sql.identity import fingerprint
from monitor.sql.names import names_called, outline_of
from monitor.units import parse_duration
from profiler.plans.conditions import conjuncts
from profiler.statements.reading_form import NotPlannable, reading_form

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)

SECRET = "Zq9"
_PIECES = [*"'\"\\$;:@/*-(),= \n\te1é?", "--", "/*", "*/", "$$", "$1", "://", "password", "select ", "''", "{", "["]
awkward = st.lists(st.sampled_from(_PIECES), max_size=12).map("".join)
secrets = st.builds(lambda before, after: f"{before}{SECRET}{after}", awkward, awkward)
names = awkward.map(lambda name: '"n' + name.replace('"', '""') + '"')


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


literals = st.one_of(
    secrets.map(quoted),
    secrets.map(lambda text: "E'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"),
    secrets.map(lambda text: f"$tag${text}$tag$"),
)
comments = st.one_of(
    st.builds(lambda text, end: "--" + text.replace("\n", "") + end, secrets, st.sampled_from("\n\r")),
    st.recursive(
        secrets.map(lambda text: f"/* {text.replace('*', '')} */"),
        lambda inner: inner.map(f"/* {{}} '{SECRET} */".format),
    ),
)
statements = st.lists(
    st.one_of(literals, comments, names, st.sampled_from(["SELECT", "a1", "=", "(", ")", ",", "$2"]))
).map(" ".join)


@seeded
@given(statements, st.integers(0, 300))
def test_no_literal_or_comment_survives_wherever_a_statement_is_cut(statement, cut):
    assert SECRET not in redaction.without_literals(statement[:cut])
    assert SECRET not in redaction.without_literals(statement)
    assert SECRET not in redaction.without_values(f"duration: 1 ms  statement: {statement}")


@seeded
@given(names, literals, literals)
def test_names_survive_and_values_do_not_change_a_statements_hash(name, one, other):
    assert redaction.without_literals(f"SELECT {one}, {name}") == " ".join(f"SELECT ?, {name}".split())
    assert fingerprint(f"SELECT {name} IN ({one})") == fingerprint(f"SELECT {name} IN ({other}, $1);")


@seeded
@given(statements, literals)
def test_a_password_goes_and_the_statement_keeps_its_form(before, password):
    statement = f"{before.replace(SECRET, 'x')}; ALTER ROLE r PASSWORD {password} VALID UNTIL 'infinity'"
    masked = redaction.sql_without_passwords(statement)

    assert SECRET not in masked
    assert redaction.without_literals(masked) == redaction.without_literals(statement)


@seeded
@given(secrets)
def test_a_connection_strings_password_goes(password):
    escaped = password.replace("\\", "\\\\").replace("'", "\\'")
    encoded = "".join(one if one.isalnum() else f"%{ord(one):02X}" for one in password)

    for text in (f"host=db password='{escaped}' user=u", f"postgresql://u:{encoded}@db/shop"):
        assert SECRET not in redaction.without_passwords(f"could not connect to {text}")


@seeded
@given(secrets)
def test_a_servers_message_quotes_no_value(value):
    for form in (
        'invalid input syntax for type integer: "{}"',
        "Key (id)=({}) already exists.",
        "Failing row contains ({}).",
    ):
        assert SECRET not in redaction.without_values(form.format(value))


@seeded
@given(statements, st.sampled_from(["pg_sleep", "PG_SLEEP", '"pg_sleep"']), st.one_of(comments, st.just("")))
def test_a_call_is_seen_whatever_surrounds_it(before, name, between):
    assert "pg_sleep" in names_called(f"{before} {name}{between}(1)")


@seeded
@given(st.one_of(statements, awkward))
def test_any_statement_is_read_or_refused(text):
    assert command_of(text) == command_of(text).upper()
    assert all(outline_of(text).relations)
    with suppress(NotPlannable):
        assert reading_form(text).sql


@seeded
@given(
    st.lists(st.builds("({} = {}::text)".format, names, st.one_of(awkward, st.just(") AND (")).map(quoted)), min_size=1)
)
def test_a_plans_condition_is_split_only_at_its_own_ands(parts):
    assert conjuncts(f"({' AND '.join(parts)})") == [part[1:-1] for part in parts]


_MOMENT = "2026-01-31 03:02:11.500 UTC"
_PREFIXES = {
    "%m [%p] ": f"{_MOMENT} [7] ",
    "%m [%p] %q%u@%d ": f"{_MOMENT} [7] u@d ",
    "%n|%e|%p:": "1769828531.500|42P01|7:",
}
logged = awkward.map(lambda text: f"a{text}z")


@seeded
@given(st.lists(st.tuples(logged, logged), max_size=5), st.sampled_from(sorted(_PREFIXES)))
def test_each_form_of_the_log_gives_back_what_was_logged(errors, prefix):
    def indented(text):
        return text.replace("\n", "\n\t")

    start, table = _PREFIXES[prefix], io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(
        [_MOMENT, "u", "d", 7, *[""] * 7, "ERROR", "42P01", message, *[""] * 5, statement, *[""] * 6]
        for message, statement in errors
    )
    common = {"timestamp": _MOMENT, "pid": 7, "error_severity": "ERROR"}
    texts = {
        ".log": "".join(f"{start}ERROR:  {indented(m)}\n{start}STATEMENT:  {indented(s)}\n" for m, s in errors),
        ".csv": table.getvalue(),
        ".json": "".join(json.dumps(common | {"message": m, "statement": s}) + "\n" for m, s in errors),
    }
    for suffix, text in texts.items():
        entries = parse_log(text, suffix, {"log_line_prefix": prefix}, 0).entries
        assert [(e.at, e.pid, e.message.split(), e.statement.split()) for e in entries] == [
            (1769828531.5, 7, message.split(), statement.split()) for message, statement in errors
        ]


@seeded
@given(st.lists(st.one_of(awkward, st.text(), st.sampled_from([_MOMENT, ",", "ERROR:  ", "\r", "\0"]))).map("".join))
@example("[" * 100_000)
@example(f"{_MOMENT},a\rb")
def test_no_text_breaks_the_log_parser(text):
    for suffix in (".log", ".csv", ".json"):
        parsed = parse_log(text, suffix, {}, 0)
        assert len(parsed.entries) == parsed.lines_parsed <= parsed.lines


@seeded
@given(st.text(), st.lists(st.integers(0, 60), max_size=6).map(sorted))
def test_a_log_is_read_whole_however_its_writes_are_torn(tmp_path_factory, text, cuts):
    path, follower, content = tmp_path_factory.getbasetemp() / "torn.log", LogFollower(), f"{text}\n".encode()
    read = []
    for cut in (0, *cuts, len(content)):
        path.write_bytes(content[:cut])
        read += [chunk.text for chunk in follower.read(path)]
    follower.close()

    assert "".join(read) == f"{text}\n"


_KEYS = st.sampled_from(["alerts", "labels", "annotations", "status", "startsAt", "endsAt", "fingerprint", "alertname"])
_TIMES = st.sampled_from(["0001-01-01T00:00:00+09:00", "9999-12-31T23:59:59-09:00", "2026-01-31T03:02:11Z", "firing"])
documents = st.recursive(
    st.one_of(st.none(), st.floats(), st.integers(), awkward, _TIMES),
    lambda inner: st.one_of(st.lists(inner, max_size=3), st.dictionaries(_KEYS, inner)),
)


@seeded
@given(st.one_of(documents, st.dictionaries(_KEYS, documents).map(lambda more: {"alerts": [more | {"labels": {}}]})))
def test_any_body_is_taken_or_refused(document):
    with suppress(UsageError):
        assert len(parse_body(json.dumps(document).encode())) == len(document["alerts"])


@seeded
@given(
    st.dictionaries(st.text(), st.text()),
    st.integers(10**8, 10**10).map(lambda at: datetime.fromtimestamp(at, UTC)),
)
def test_our_own_alert_comes_back_as_it_was_sent(labels, start):
    alert = Alert(name="A", labels=labels | {"alertname": "A"}, annotations=labels, fingerprint="f", starts_at=start)

    assert parse_body(build_body([alert])) == [alert]


@seeded
@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999), st.sampled_from(["", " "]))
def test_a_durations_parts_add_up(hours, minutes, seconds, gap):
    assert (
        parse_duration(gap.join([f"{hours}H", f"{minutes}min", f"{seconds}s"])) == 3600 * hours + 60 * minutes + seconds
    )
