"""Keeps the keys of users' rows out of the state folder. A key can be a mail address or an account number."""

import hashlib
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

SECRET_FILE = "row-hash.key"
_SECRET_BYTES, _HASH_BYTES = 32, 10
_QUOTED_ROW = re.compile(r"(\)\s?=\s?\(|^Failing row contains |^COPY .*?, line \d+[^:]*: ).*", re.DOTALL)


class KeyHasher:
    """Its secret has a file of its own, so that a copy of a store is not enough to test a guess at a key."""

    def __init__(self, folder: Path) -> None:
        self._secret = _secret_in(folder / SECRET_FILE)
        self.id = self.hash("the secret's own id")
        """Hashes can be compared only if they were made under the same id."""

    def hash(self, key: str) -> str:
        return hashlib.blake2b(key.encode(), key=self._secret, digest_size=_HASH_BYTES).hexdigest()


def _secret_in(file: Path) -> bytes:
    """Where it cannot be stored, as on a full disk, a new one serves for this process."""
    secret = secrets.token_bytes(_SECRET_BYTES)
    with suppress(OSError):
        if not file.exists():
            with tempfile.NamedTemporaryFile(dir=file.parent) as new, suppress(FileExistsError):
                new.write(secret)
                new.flush()
                os.fsync(new.fileno())
                file.hardlink_to(new.name)  # Of two processes, the first wins, and neither sees half a file.
        secret = file.read_bytes()[:_SECRET_BYTES] if file.stat().st_size else secret
    return secret


def without_quoted_row(text: str) -> str:
    """An error's DETAIL or CONTEXT, up to the key or row that the server quotes in it."""
    return _QUOTED_ROW.sub(r"\1…", text)
