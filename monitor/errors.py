"""The one error tree. Every message is a sentence for the user, and ends with how to fix the problem."""

from dataclasses import dataclass


class PgmedicError(Exception):
    pass


class UsageError(PgmedicError):
    """The configuration, a flag or an input is wrong."""


class NotFound(UsageError):
    """No such incident or cause."""


class TooLarge(UsageError):
    """An input is past its stated limit."""


class Refused(PgmedicError):
    """An action was not carried out, and nothing was changed."""


class StoreError(PgmedicError):
    """The state folder cannot be read or written."""


class StoreDamaged(StoreError):
    """One of its files is corrupt."""


class CannotSee(PgmedicError):
    """Something could not be observed. It is reported as a blind spot, and never as healthy."""


class Unreachable(CannotSee):
    """There is no connection to the server."""


class LoginRejected(Unreachable):
    """The server answered and rejected the login, so waiting will not help."""


class ServerFull(Unreachable):
    """The server is up, and has no connection left for us."""


class Frozen(Unreachable):
    """The server accepts a connection or a statement, and then does not answer."""


class NotAllowed(CannotSee):
    """The guard would not let a user's SQL run."""


class TrackingDisabled(CannotSee):
    """A setting such as track_counts is off, so the server does not count it."""

    def __init__(self, setting: str) -> None:
        super().__init__(f"{setting} is off.")
        self.setting = setting


class QueryFailed(CannotSee):
    def __init__(self, message: str, sqlstate: str) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate

    @property
    def is_denied(self) -> bool:
        return self.sqlstate == "42501"

    @property
    def is_timeout(self) -> bool:
        return self.sqlstate in ("57014", "55P03")


@dataclass(frozen=True)
class BlindSpot:
    unseen: str
    fix: str

    def __str__(self) -> str:
        return f"{self.unseen}. To fix it: {self.fix}"
