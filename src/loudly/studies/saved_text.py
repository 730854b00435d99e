"""The text of a file that a person saved from an editor or a spreadsheet."""

import re
from codecs import BOM_UTF8

from loudly.decoding import decode_text, detect_encoding

_OTHER_FORMATS = (b"PK\x03\x04", b"%PDF", b"{\\rtf")
_NOT_TEXT = "it is not plain text: unpack it, or save it as UTF-8 text, CSV or JSON"


def saved_text(data: bytes, notes: list[str] | None = None) -> str:
    """Lines end in a line feed. Raises ValueError.

    What is not valid Unicode is refused, unless there are `notes` in which to say how it was guessed at.
    """
    if data.startswith(_OTHER_FORMATS):
        raise ValueError(_NOT_TEXT)
    try:
        text = decode_text(data)
    except UnicodeError:
        # A film's or a picture's first bytes may look like UTF-32 without its mark.
        if notes is None or (found := detect_encoding(data)).startswith("utf-32-"):
            raise ValueError(_refusal(data)) from None
        encoding = "windows-1252" if found.startswith("utf-8") else found
        text = data.removeprefix(BOM_UTF8).decode(encoding, "replace")
        notes.append(f"it is not valid Unicode, and was read as {encoding}")
    if "\0" in text:
        raise ValueError(_NOT_TEXT)
    return _with_line_feeds(text).lstrip("\ufeff")


def _refusal(data: bytes) -> str:
    if b"\0" in data:
        return _NOT_TEXT
    line = _with_line_feeds(decode_text(data, "replace").partition("\ufffd")[0]).count("\n") + 1
    return f'line {line} is not UTF-8: save the file as UTF-8, in Excel "CSV UTF-8"'


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r\r?\n?", "\n", text)
