"""Where the running service answers, kept in its state folder so that doctor can ask it."""

from contextlib import suppress
from pathlib import Path

_FILE = "address"


def record_address(state_dir: Path, url: str) -> None:
    with suppress(OSError):  # A full disk is reported by what needs it more.
        (state_dir / _FILE).touch(mode=0o600)
        (state_dir / _FILE).write_text(url, encoding="ascii")


def forget_address(state_dir: Path) -> None:
    with suppress(OSError):
        (state_dir / _FILE).unlink()


def recorded_address(state_dir: Path) -> str | None:
    """A service that was killed leaves its address behind."""
    with suppress(OSError, UnicodeDecodeError):
        return (state_dir / _FILE).read_text(encoding="ascii") or None
    return None
