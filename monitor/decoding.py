"""Decodes a user's file, or rejects it. Guessing the encoding could silently garble names and SQL."""

from monitor.errors import UsageError


def decoded(content: bytes, name: object, fix: str = "save it again as UTF-8", encoding: str = "utf-8") -> str:
    """The message gives the place and not the bytes, which may be a secret's."""
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        place = f"line {line}, byte {error.start + 1:,} of the whole"
        raise UsageError(f"{name} is not {encoding.upper()} text ({place}): {fix}.") from None
