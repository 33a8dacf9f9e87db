"""PgBouncer itself refuses or disconnects clients, so the server sees nothing of it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from diagnosis.causes.findings import FAILING_LOGINS, Finding, advice, cause
from diagnosis.causes.findings.pool_sizes import RELOAD
from diagnosis.fixes.fix import by_hand
from diagnosis.knowledge.chunks import Step
from diagnosis.tools.errors.pooler_errors import GivenError, GivenErrors
from diagnosis.tools.observations import Observations
from monitor.artifacts import ArtifactType
from monitor.pooler.log import Reason
from monitor.signals import Metric
from profiler.failures.explanation import CLIENT_WORK


class _Words(NamedTuple):
    does: str
    fix: str
    cost: str = CLIENT_WORK
    variant: str = ""


_WORDS = {
    Reason.TOO_MANY_CLIENTS: _Words(
        "refuses clients at its limit",
        f"have the clients open fewer connections at once, or raise the limit that its log names, {RELOAD}",
        "a file descriptor for each client, so check PgBouncer's limit on open files.",
        "full",
    ),
    Reason.QUERY_WAIT_TIMEOUT: _Words(
        "disconnects clients that have waited too long for a server connection",
        "run SHOW POOLS and SHOW SERVERS in its console, to see what holds the pool",
        "none.",
        "full",
    ),
    Reason.NO_SERVER: _Words(
        "cannot get or keep its connections to the server",
        "read its log, which says why it cannot connect or log in",
        "none.",
        "no_server",
    ),
    Reason.DISABLED: _Words(
        "refuses the clients of a disabled database",
        "find out who ran DISABLE. If that work is over, run ENABLE in its console",
        "none, unless a switchover or restart is still under way.",
        "disabled",
    ),
    Reason.CLIENT_IDLE_TIMEOUT: _Words(
        "closes the connections of idle clients",
        "have the clients close their idle connections sooner than client_idle_timeout, or raise that setting",
        "a longer timeout leaves more clients connected.",
    ),
    Reason.IDLE_TRANSACTION_TIMEOUT: _Words(
        "disconnects clients that are idle in a transaction",
        "have the clients commit before they do other work, or raise idle_transaction_timeout",
    ),
    Reason.QUERY_TIMEOUT: _Words(
        "disconnects clients whose queries pass its query_timeout",
        "find why those queries take so long, or raise query_timeout in pgbouncer.ini",
        variant="slow",
    ),
    Reason.TRANSACTION_TIMEOUT: _Words(
        "disconnects clients whose transactions pass its transaction_timeout",
        "find why those transactions take so long, or raise transaction_timeout in pgbouncer.ini",
        variant="slow",
    ),
    Reason.LOGIN_FAILED: _Words(
        "rejects clients' logins",
        "give those clients their current password, or correct PgBouncer's auth_file or auth_hba_file",
    ),
    Reason.NO_SUCH_DATABASE: _Words(
        "does not know the database that clients ask for",
        f"correct the clients' database name, or add it under [databases] in pgbouncer.ini, {RELOAD}",
    ),
    Reason.STARTUP_PARAMETER: _Words(
        "refuses a setting that clients send when they connect",
        "have the clients stop sending the parameter that its log names, or add it to ignore_startup_parameters",
        "an ignored parameter has no effect.",
    ),
    Reason.STATEMENT_MODE: _Words(
        "refuses transactions in statement mode", f"set pool_mode = transaction for that database, {RELOAD}", "none."
    ),
    Reason.NO_FILES: _Words(
        "has run out of file descriptors, so new clients hang",
        "raise its limit on open files above max_client_conn plus its server connections: with prlimit --nofile now, "
        "and with LimitNOFILE= in its unit",
        "none.",
    ),
    Reason.OTHER: _Words("gives its clients errors", 'read the lines with "pooler error" in its log', "none."),
}
_METRICS = (Metric.POOLER_ERRORS, Metric.POOLER_OUT_OF_FILES, Metric.POOLER_IDLE_CLOSINGS)


@cause(
    knowledge="Only PgBouncer's log shows them. Closing idle clients may be meant, so that is never confirmed.",
    steps=tuple(Step("count_pooler_errors", ArtifactType.POOLER, "See what its log says.", one) for one in _METRICS),
)
def find_pooler_errors(observations: Observations) -> Iterator[Finding]:
    for given in observations.all(GivenErrors, Metric.POOLER_OUT_OF_FILES):
        for error in (one for one in given.errors if one.reason is Reason.NO_FILES):
            own = (one for one in observations.description.symptoms if one.subject == given.subject)
            is_over = not any(one.is_current for one in own if one.metric is Metric.POOLER_OUT_OF_FILES)
            yield replace(
                _finding(given, error),
                impact=FAILING_LOGINS * observations.size.load_scale,
                explains=None,
                is_over=is_over,
                variant="" if is_over else "no_files",
            )
    for given in observations.all(GivenErrors, Metric.POOLER_ERRORS):
        failures = [one for one in given.errors if one.reason not in (Reason.NO_FILES, Reason.CLIENT_IDLE_TIMEOUT)]
        yield from (_finding(given, error) for error in failures[:1])
    for given in observations.all(GivenErrors, Metric.POOLER_IDLE_CLOSINGS):
        for error in (one for one in given.errors if one.reason is Reason.CLIENT_IDLE_TIMEOUT):
            found, description = _finding(given, error), observations.description
            summary = f"{found.summary} A client that uses such a connection again gets an error."
            if (description.unchecked or description.user_report) and not description.symptoms:
                yield replace(found, summary=summary, is_confirmed=False, explains=None)
            else:
                yield advice(given.subject, summary)


def _finding(given: GivenErrors, error: GivenError) -> Finding:
    words = _WORDS[error.reason]
    return Finding(
        culprit=given.subject,
        database=None,
        via=given.subject,
        headline=f"PgBouncer {words.does}",
        summary=f"PgBouncer at {given.subject.name} {words.does}. {error.summary}",
        # Of these, it is only known that they occur.
        is_confirmed=error.reason not in (Reason.OTHER, Reason.QUERY_WAIT_TIMEOUT, Reason.NO_SERVER),
        impact=min(10, error.count / error.seconds),
        explains=error.share,
        fixes=(by_hand(words.fix, words.cost, "the errors stop."),),
        avoid="restart PostgreSQL or PgBouncer; every client would be disconnected, and the errors would come back.",
        variant=words.variant,
    )
