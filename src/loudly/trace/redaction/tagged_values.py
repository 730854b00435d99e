"""Redacts what tags hide from the redactor: bytes, and cells that stand apart from their names."""

from binascii import a2b_base64
from collections.abc import Callable
from operator import is_
from typing import Any

from loudly.trace.redaction.redactor import REDACTED, Redactor
from loudly.trace.redaction.secret_names import is_secret_name
from loudly.values import TAG
from loudly.values.tags import base64_text, cleaned

_HOLDERS = ("str", "bytes", "bytearray", "tuple", "set", "frozenset", "deque", "ndarray", "column")


class TagRedactor:
    """Goes before the `Redactor`. It also warns of values that are binary, or are stored in part."""

    def __init__(self, redactor: Redactor, warn: Callable[[str], None]) -> None:
        self._redactor = redactor
        self._warn = warn

    def data(self, data: Any) -> Any:
        """The same object if nothing changed."""
        if type(data) is list:
            items = [self.data(item) for item in data]
            return data if all(map(is_, items, data)) else items
        if type(data) is not dict:
            return data
        tag = data.get(TAG)
        if tag == "opaque" and "why" in data:
            self._warn(f"a value is stored in part only: {self._redactor.text(cleaned(data['repr']))}")
        elif tag in ("bytes", "bytearray", "ndarray") and "base64" in data:
            return self._binary(data)
        elif tag == "Series" and (hidden := self._series(data)):
            return hidden
        fields = {key: self._field(key, item) for key, item in data.items()}
        return data if all(fields[key] is item for key, item in data.items()) else fields

    def _field(self, name: str, data: Any) -> Any:
        """A secret's name also covers the bytes, or the column of cells, that a tag holds under it."""
        if type(data) is dict and data.get(TAG) in _HOLDERS and is_secret_name(name):
            if "items" not in data and "text" not in data:
                return REDACTED
            field = "items" if "items" in data else "text"
            (shown,) = self._redactor.data({name: data[field]}).values()
            if shown is not data[field]:
                data = data | {field: shown}
        return self.data(data)

    def _binary(self, data: dict[str, Any]) -> Any:
        is_array = data[TAG] == "ndarray"
        if is_array and data["dtype"] not in ("|u1", "|i1"):
            return data
        if not is_array:
            self._warn("a value is binary, and is stored as base64")
        text = a2b_base64(data["base64"]).decode("latin-1")
        shown = self._redactor.text(text)
        # UTF-16 and UTF-32 are ASCII with zeros between.
        narrow = shown.replace("\0", "")
        if len(narrow) < len(shown) and (redacted := self._redactor.text(narrow)) is not narrow:
            shown = redacted
        if shown is text:
            return data
        if is_array:
            return {TAG: "opaque", "type": "ndarray", "repr": "<ndarray: redacted>"}
        return data | {"base64": base64_text(shown.encode("latin-1", "replace"))}

    def _series(self, data: dict[str, Any]) -> Any:
        """A row of a table keeps its cells apart from their names, one of which may be `password`."""
        labels = data["index"].get("levels", [{}])[-1].get("items", ())
        entry = data["entries"][0]
        column = entry[1] if isinstance(entry, list) else next(iter(entry.values()))
        pairs = zip(labels, column.get("items", ()), strict=False)
        row = [{label if isinstance(label, str) and label != TAG else "": cell} for label, cell in pairs]
        shown = self._redactor.data(self.data(row))
        if shown is row:
            return None
        cells = [next(iter(cell.values())) for cell in shown]
        column = column | {"items": cells}
        entry = [entry[0], column] if isinstance(entry, list) else dict.fromkeys(entry, column)
        return data | {"index": self.data(data["index"]), "entries": [entry]}
