"""What a report shows beside a cause, and keeps on the host."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Exhibit:
    """Preformatted text for the report, such as a plan or a patch. It stays on the host, and out of prompts."""

    title: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Harm:
    """What wrong data has done. Its figures come from rows, so they stay on the host, and out of prompts."""

    what: str
    since: str
    extent: str
    readers: tuple[str, ...]
