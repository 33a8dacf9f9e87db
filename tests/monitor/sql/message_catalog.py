"""Writes monitor/sql/server_words.txt again, with the words of the message catalogs that are installed here added.

Run it where a newer PostgreSQL is installed: python -m tests.monitor.sql.message_catalog
"""

import errno
import gettext
import os
import re
import signal
import textwrap
from pathlib import Path

WORD = re.compile(r"[A-Za-z][A-Za-z_]*(?:[-/'][A-Za-z_]+)*")
PLACEHOLDER = re.compile(r"%[-+0-9.*]*(?:ll|l|z)?[a-zA-Z%]")


def installed_messages():
    """A translation lists the English messages that it translates."""
    messages = set()
    for pattern in ("postgres-*.mo", "plpgsql-*.mo", "libpq5-*.mo"):
        for path in Path("/usr/share/locale").glob(f"*/LC_MESSAGES/{pattern}"):
            with path.open("rb") as file:
                messages |= {key if isinstance(key, str) else key[0] for key in gettext.GNUTranslations(file)._catalog}
    return messages - {""}


def main():
    of_the_system = [*map(os.strerror, errno.errorcode), *(signal.strsignal(one) or "" for one in signal.Signals)]
    text = PLACEHOLDER.sub(" ", " ".join([*installed_messages(), *of_the_system]))
    path = Path(__file__).parents[3] / "monitor/sql/server_words.txt"
    words = {*WORD.findall(text), *path.read_text().split()}
    path.write_text(textwrap.fill(" ".join(sorted(words)), 120, break_on_hyphens=False) + "\n")


if __name__ == "__main__":
    main()
