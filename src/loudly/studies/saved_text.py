"""The text of a file that a person saved from an editor or a spreadsheet."""

import re

from loudly.decoding import decode_text

_OTHER_FORMATS = (b"PK\x03\x04", b"%PDF", b"{\\rtf")
_NOT_TEXT = "it is not plain text: unpack it, or save it as UTF-8 text, CSV or JSON"


def saved_text(data: bytes) -> str:
    """Lines end in a line feed. Raises ValueError for what is not Unicode text: no code page is guessed."""
    try:
        text = decode_text(data)
    except UnicodeError:
        if b"\0" in data or data.startswith(_OTHER_FORMATS):
            raise ValueError(_NOT_TEXT) from None
        line = _with_line_feeds(decode_text(data, "replace").partition("\ufffd")[0]).count("\n") + 1
        raise ValueError(f'line {line} is not UTF-8: save the file as UTF-8, in Excel "CSV UTF-8"') from None
    if "\0" in text or data.startswith(_OTHER_FORMATS):
        raise ValueError(_NOT_TEXT)
    return _with_line_feeds(text).lstrip("\ufeff")


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r\r?\n?", "\n", text)
