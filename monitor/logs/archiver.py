"""What archive_command prints. It lands among the server's lines, with no prefix."""

import re
from collections.abc import Sequence
from typing import Literal

FAILED = ("archive command failed", "archive command was terminated")
LINES_KEPT = 20
"""Of those before such an entry."""
OF_A_BACKUP_TOOL = re.compile(r"(?:\S+ \S+ )?P\d\d+ +[A-Z]+: |[A-Z]+: \d{4}/\d\d/\d\d ")
"""pgBackRest's and WAL-G's lines, which they also print when all is well."""

Trouble = Literal["space", "rights", "storage", "network", "keys", "stopped", "other cluster", "unknown"]

# The words of the C library, S3, ssh and pgBackRest. The rest of a line can hold a key or a signed URL.
_WORDS: dict[Trouble, str] = {
    "space": "No space left on device|Disk quota exceeded",
    "rights": "Permission denied",
    "storage": "Read-only file system|Input/output error|Stale file handle",
    "network": "Connection (?:refused|timed out|reset by peer)|No route to host|Network is unreachable"
    "|Name or service not known",
    "keys": "Host key verification failed|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken",
    "stopped": "stop file exists",
    "other cluster": r"version [\d.]+, system-id \d+ do not match (?:repo\d+ )?stanza version [\d.]+, system-id \d+",
    "unknown": "NoSuchBucket|already exists|No such file or directory|not found",
}
_REASON = re.compile("|".join(_WORDS.values()), re.IGNORECASE)
_TOOLS_ERROR = re.compile(r"(?:ERROR: \[\d+\]:|^ +repo\d+: \[\w+\]|^ERROR: [\d/]+ [\d:.]+) (.*)")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z-]{0,19}[.,:]?")
WORDS_KEPT = 20
_FILE = re.compile(r"'(/[\w./-]{1,200})'")


def trouble_in(reason: str) -> Trouble:
    return next((trouble for trouble, words in _WORDS.items() if re.match(words, reason, re.IGNORECASE)), "unknown")


def reason_in(lines: Sequence[str]) -> str:
    """The first that is known, with the file that its line names. Else the plain words of a backup tool's error."""
    for line in lines:
        if reason := _REASON.search(line):
            return f"{reason[0]}, for {file[1]}" if (file := _FILE.search(line, 0, reason.start())) else reason[0]
    errors = [found[1].rstrip() for line in lines if (found := _TOOLS_ERROR.search(line))]
    # pgBackRest's first line may only say that errors follow.
    said = next((one for one in errors if not one.endswith(":")), "".join(errors[-1:])).rstrip(":.")
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else "?" for word in said.split()[:WORDS_KEPT])
