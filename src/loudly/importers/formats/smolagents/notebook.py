"""A Jupyter notebook with smolagents' output.

Cannot show: the same as `smolagents-log`.
"""

import html
import re
from collections.abc import Iterator
from typing import Any

from loudly.importers.formats.smolagents.console_log import is_log, read_log
from loudly.importers.json_values import as_dict, as_list
from loudly.importers.source import Source
from loudly.trace.run import Run

_TAG = re.compile(r"<[^<>]*>")


def recognises(source: Source) -> bool:
    return any(map(_is_notebook, source.head)) and is_log(_printed(source))


def read(source: Source) -> Iterator[Run]:
    return read_log(source, _printed(source), "notebook")


def _is_notebook(value: Any) -> bool:
    return isinstance(value, dict) and "nbformat" in value and "cells" in value


def _printed(source: Source) -> str:
    cells = (cell for item in source.items() for cell in _listed(item.value, "cells"))
    texts = ("".join(map(_shown, _listed(cell, "outputs"))) for cell in cells)
    return "".join(_ended(text) for text in texts).replace("\r\n", "\n").replace("\r", "\n")


def _listed(holder: Any, key: str) -> list[dict[str, Any]]:
    return [as_dict(value) for value in as_list(as_dict(holder).get(key))]


def _shown(output: dict[str, Any]) -> str:
    if output.get("output_type") == "stream":
        return "" if output.get("name") == "stderr" else _joined(output.get("text"))
    data = output.get("data")
    if output.get("output_type") != "display_data" or not isinstance(data, dict):
        return ""
    plain, markup = _joined(data.get("text/plain")), _joined(data.get("text/html"))
    if markup.startswith("<pre") and (not plain or plain.startswith("<")):
        plain = html.unescape(_TAG.sub("", markup.rstrip()))
    elif not plain.endswith("\n"):
        # Rich ends all that it prints, so this stands for a picture or a widget.
        return ""
    return _ended(plain)


def _joined(text: Any) -> str:
    parts = text if isinstance(text, list) else [text]
    return "".join(part for part in parts if isinstance(part, str))


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"
