"""Secrets that are kept outside the configuration: in a file, or behind a command."""

import math
import subprocess
import threading
import time
from pathlib import Path

from pydantic import SecretStr

from monitor.decoding import decoded
from monitor.errors import LoginRejected, Unreachable, UsageError

MAX_TOKEN_LENGTH = 16_384
COMMAND_SECONDS = 20
FRESH_SECONDS = 300
"""The cloud services' tokens last a quarter of an hour or more."""
RETRY_SECONDS = 5
"""Sessions are sampled each second, and the command must not run that often while it, or its answer, fails."""


def read_text(path: Path, fix: str) -> str:
    try:
        return decoded(path.read_bytes(), path).replace("\r\n", "\n")
    except OSError as error:
        raise UsageError(f"Cannot read {path} ({error.strerror}): {fix}, or let this user read it.") from None


def read_secret(path: Path, key: str) -> str:
    if secret := read_text(path, f"correct {key}").strip():
        return secret
    raise UsageError(f"{path} is empty: put the secret for {key} in it.")


def checked_token(token: str, source: str) -> str:
    """A secret that is sent in an HTTP header. The message never quotes it, as an HTTP library's would."""
    if not (token := token.strip()):
        raise UsageError(f"{source} is empty: give it a value, or remove it.")
    if len(token.splitlines()) > 1 or token.startswith("# "):
        raise UsageError(f"{source} holds a comment or more than one line: leave only the secret in it.")
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{source} has a character that HTTP cannot send: use ASCII letters, digits and punctuation.")
    if len(token) > MAX_TOKEN_LENGTH:
        raise UsageError(f"{source} is over {MAX_TOKEN_LENGTH:,} characters long: leave only the secret in it.")
    return token


def read_token(path: Path, key: str) -> str:
    return checked_token(read_secret(path, key), f"{path} ({key})")


class Login:
    """A DSN, and where its password comes from if not from libpq's own places."""

    def __init__(self, dsn: SecretStr, file: Path | None = None, command: str | None = None, key: str = "") -> None:
        """`key` is the prefix of the configuration's keys, for messages."""
        self.dsn, self._file, self._command, self._key = dsn, file, command, key
        self._turn = threading.Lock()
        self._fetched: str | Unreachable | None = None
        self._fetched_at = -math.inf

    def password(self, *, was_rejected: bool = False) -> str | None:
        if self._file:
            try:
                return read_secret(self._file, f"{self._key}password_file")
            except UsageError as error:
                raise LoginRejected(str(error)) from None
        if self._command is None:
            return None
        with self._turn:
            is_doubted = was_rejected or isinstance(self._fetched, Unreachable)
            if time.monotonic() - self._fetched_at > (RETRY_SECONDS if is_doubted else FRESH_SECONDS):
                self._fetched, self._fetched_at = self._fetch(self._command), time.monotonic()
            if isinstance(self._fetched, Unreachable):
                raise Unreachable(str(self._fetched))
            return self._fetched

    def _fetch(self, command: str) -> str | Unreachable:
        """Its output is never quoted: any of it may be the secret."""
        try:
            done = subprocess.run(
                command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, timeout=COMMAND_SECONDS
            )
            if not done.returncode and (password := done.stdout.decode("utf-8-sig").strip()):
                return password
            problem = f"exited with status {done.returncode}" if done.returncode else "printed nothing"
        except subprocess.TimeoutExpired:
            problem = f"did not end within {COMMAND_SECONDS} s"
        except UnicodeDecodeError:
            problem = "printed something that is not UTF-8 text"
        return Unreachable(f"{self._key}password_command {problem}: run it as this user, and see why.")
