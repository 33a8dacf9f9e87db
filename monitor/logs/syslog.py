"""The server's messages among those of a syslog file or of the journal."""

import json
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice

import psutil

from monitor.errors import BlindSpot
from monitor.logs.languages import CONTINUATIONS, ENGLISH_LABEL
from monitor.logs.parse import MAX_PREFIX_LENGTH, label_pattern
from monitor.logs.server_text import Form, LogSettings, ServerText, has_time

PIDS_CHECKED = 50
"""In one block of text, for whether they are another cluster's. Each costs a read of /proc."""
MAX_REPEATS = 10_000

_STAMP = r"[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d(?:\.\d+)?|\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)"
HEADER = re.compile(rf"({_STAMP}) ([\w.-]+) ([^\s\[:]+)(?:\[(\d+)\])?:(?!  [A-Za-z]) ")
# journalctl indents the further lines of a message.
_MESSAGE = re.compile(rf"\n{HEADER.pattern}(.*(?:\n .*)*)")
_NUMBER = re.compile(r"\[(\d+)(?:-(\d+))?\](?: |$)")
_REPEATED = re.compile(r"message repeated (\d+) times: \[ ?(.*)\]", re.DOTALL)
_SERVERS_NAMES = re.compile(r"postgres|postmaster|pg_ctl|patroni")
"""How systemd names a unit's standard error."""
_ANY_LABEL = label_pattern(frozenset())
_PRINTED_TAB = " " * 8
_OWN_NAME = "give each cluster its own syslog_ident."

Message = tuple[str, str, str, str, str]
"""Its time stamp, host, program, pid and text."""


def from_syslog(text: str, settings: LogSettings, hosts: set[str]) -> ServerText:
    """As rsyslog writes its files, and as journalctl prints its short formats. `hosts` are those seen so far."""
    text = text.replace("#011", "\t").replace("#015", "\r")
    messages: list[Message] = _MESSAGE.findall(f"\n{text}")
    if "\n " in text or "#012" in text:
        messages = [(*message[:4], _unfolded(*message)) for message in messages]
    return _servers_text(messages, settings, hosts)


def _unfolded(stamp: str, host: str, program: str, pid: str, text: str) -> str:
    indent = "\n" + " " * len(f"{stamp} {host} {program}[{pid}]: ")
    first, *further = text.replace(indent + _PRINTED_TAB, "\n\t").replace(indent, "\n").split("#012")
    return first + "".join(("\n" if _continues(part) else "#012") + part for part in further)


def _continues(line: str) -> bool:
    """A message holds one entry. Anything else after #012 is a client's own text, and could forge a crash."""
    label = _ANY_LABEL.search(line, 0, MAX_PREFIX_LENGTH)
    return not line or line.startswith("\t") or bool(label and ENGLISH_LABEL[label[1]] in CONTINUATIONS)


def from_journal(text: str, settings: LogSettings, hosts: set[str]) -> ServerText:
    """As `journalctl --output=json` prints it."""
    return _servers_text(list(_journal_messages(text)), settings, hosts)


def _journal_messages(text: str) -> Iterator[Message]:
    for line in text.split("\n"):
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            entry = json.loads(line)
            # It is a list of bytes where it is not UTF-8, and null where it is long and --all was not given.
            said = entry["MESSAGE"] or ""
            message = said if isinstance(said, str) else bytes(said).decode(errors="surrogateescape")
            program, pid = entry.get("SYSLOG_IDENTIFIER") or entry["_COMM"], entry.get("SYSLOG_PID") or entry["_PID"]
            stamp = str(int(entry["__REALTIME_TIMESTAMP"]))
            yield stamp, str(entry.get("_HOSTNAME", "")), str(program), str(int(pid)), message


def _servers_text(messages: list[Message], settings: LogSettings, hosts: set[str]) -> ServerText:
    is_syslog = "syslog" in settings.values.get("log_destination", "syslog")
    if is_syslog:
        name = settings.values.get("syslog_ident", "postgres")
        messages = [message for message in messages if message[2] == name]
    else:
        names = set(filter(_SERVERS_NAMES.match, {message[2] for message in messages}))
        messages = [message for message in messages if message[2] in names]
    messages, gap = _of_this_server(messages, settings.postmaster_pid, hosts)
    adds_time, adds_pid = not has_time(settings.prefix), is_syslog and "%p" not in settings.prefix
    entries = _entries(messages, settings, is_syslog=is_syslog, adds_time=adds_time, adds_pid=adds_pid)
    form = Form(".log", "%n " * adds_time + "%p " * adds_pid + settings.prefix)
    return ServerText("".join(f"{entry}\n" for entry in map("".join, entries)), form, gap)


def _of_this_server(
    messages: list[Message], postmaster_pid: int | None, hosts: set[str]
) -> tuple[list[Message], BlindSpot | None]:
    hosts |= {message[1] for message in messages}
    if len(hosts) > 1:
        own = socket.gethostname().partition(".")[0] if postmaster_pid else None
        messages = [message for message in messages if message[1].partition(".")[0] == own]
        if own not in {host.partition(".")[0] for host in hosts}:
            unseen = f"The log has entries of {len(hosts)} hosts, so it cannot be told which are this server's"
            return [], BlindSpot(unseen, "have syslog write a file for each host, or " + _OWN_NAME)
    if not postmaster_pid or not psutil.pid_exists(postmaster_pid):
        return messages, None
    pids = islice(dict.fromkeys(message[3] for message in reversed(messages)), PIDS_CHECKED)
    if not (foreign := {pid for pid in pids if pid and _is_of_other_cluster(int(pid), postmaster_pid)}):
        return messages, None
    unseen = "Another cluster logs under the same name, so errors of its ended sessions are taken for this server's"
    return [message for message in messages if message[3] not in foreign], BlindSpot(unseen, _OWN_NAME)


def _is_of_other_cluster(pid: int, postmaster_pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        return postmaster_pid not in (pid, process.ppid()) and process.name() in ("postgres", "postmaster")
    except (psutil.Error, OverflowError):
        return False


def _entries(
    messages: list[Message], settings: LogSettings, *, is_syslog: bool, adds_time: bool, adds_pid: bool
) -> list[list[str]]:
    """Each as its pieces. The server splits an entry at its line breaks and every 900 bytes, and numbers the pieces."""
    is_split = is_syslog and settings.values.get("syslog_split_messages") != "off"
    is_numbered = is_split or (is_syslog and settings.values.get("syslog_sequence_numbers") != "off")
    has_label = label_pattern(settings.locale.codecs).search
    entries: list[list[str]] = []
    latest: dict[str, list[str]] = {}
    for stamp, _, _, pid, text in messages:
        repeats, is_further = 1, False
        if text.startswith("message repeated") and (repeated := _REPEATED.fullmatch(text)):
            repeats, text = min(int(repeated[1]), MAX_REPEATS), repeated[2]
        if is_numbered:
            if number := _NUMBER.match(text):
                is_further, text = is_split and (number[2] or number[1]) != "1", text[number.end() :]
            elif settings.values:
                continue  # Its standard error, which reaches the journal too.
        if text.startswith(_PRINTED_TAB):
            text = f"\t{text[len(_PRINTED_TAB) :]}"
        if text.startswith("\t"):
            latest.get(pid, []).append(f"\n{text}")
            continue
        if is_further and (text.startswith(" ") or not has_label(text, 0, MAX_PREFIX_LENGTH)):
            latest.get(pid, []).append(text)
            continue
        if adds_time or adds_pid:
            lead = (f"{_epoch(stamp):.3f} " if adds_time else "") + (f"{pid or 0} " if adds_pid else "")
            text = lead + re.sub(r"\n(?=[^\t])", f"\n{lead}", text)
        if is_further and pid in latest:
            latest[pid].append(f"\n{text}")
        else:
            latest[pid] = [text]
            entries += [latest[pid]] * repeats
    return entries


@lru_cache(maxsize=16)
def _epoch(stamp: str) -> float:
    """The traditional form has no zone and no year, so it is taken as this host's time in the last twelve months."""
    if stamp.isdigit():
        return int(stamp) / 1e6
    with suppress(ValueError):
        return datetime.fromisoformat(stamp).timestamp()
    tomorrow, (whole, _, fraction) = datetime.now().astimezone() + timedelta(days=1), stamp.partition(".")
    for year in (tomorrow.year, tomorrow.year - 1):
        with suppress(ValueError):
            if (moment := datetime.strptime(f"{year} {whole}", "%Y %b %d %H:%M:%S").astimezone()) <= tomorrow:
                return moment.timestamp() + float(f"0.{fraction}0")
    return 0
