"""Bytes to text, for every file that loudly reads.

The standard library tells the encoding, from the first four bytes, as it does for `json.loads`: UTF-8,
UTF-16 (which PowerShell writes) or UTF-32, with or without a byte order mark.
"""

from json import detect_encoding

__all__ = ["as_utf8", "decode_text", "detect_encoding"]


def decode_text(data: bytes, errors: str = "strict") -> str:
    """The text, without its byte order mark. Raises `UnicodeError`."""
    return data.decode(detect_encoding(data), errors)


def as_utf8(data: bytes) -> bytes:
    """For a parser that takes bytes. Plain UTF-8 is not copied."""
    return data if detect_encoding(data) == "utf-8" else decode_text(data, "replace").encode()
