"""Shortens tagged data that is too large to store."""

import zlib
from contextlib import suppress
from math import prod
from typing import Any

from loudly.trace.hashing import sorted_json
from loudly.values import TAG, to_text
from loudly.values.tags import MAX_PADDING, base64_text, raw_bytes


def with_images_deflated(data: Any) -> Any:
    """Loses nothing. A chart's pixels take megabytes, and deflated a few dozen kilobytes."""
    # No more than the decoder will inflate in one value.
    room = MAX_PADDING

    def walk(part: Any) -> Any:
        nonlocal room
        if type(part) is list:
            return [walk(item) for item in part]
        if type(part) is not dict:
            return part
        if part.get(TAG) != "image":
            return {key: walk(item) for key, item in part.items()}
        # Pixels that were redacted are no longer base64.
        with suppress(ValueError):
            raw = raw_bytes(part)
            room -= max(len(raw), prod(part["size"]))
            if room >= 0 and not part.get("deflated"):
                return part | {"base64": base64_text(zlib.compress(raw, 3)), "deflated": True}
        return part

    return walk(data)


def cut(data: Any, room: int) -> Any:
    """The start of the data, in `room` bytes of JSON (at least 2). Lists and dicts stay what they are."""
    if len(sorted_json(data)) <= room:
        return data
    if isinstance(data, list):
        kept: list[Any] = []
        room -= 2
        for item in data:
            size = len(sorted_json(item)) + 1
            if size > room:
                return [*kept, cut(item, room)] if room > 32 else kept
            kept.append(item)
            room -= size
        return kept
    if isinstance(data, dict) and TAG not in data:
        return _cut_fields(data, room - 2)
    text = to_text(data)[:room]
    while (size := len(sorted_json(text))) > room:
        text = text[: len(text) * room // size]
    return text


def _cut_fields(data: dict[str, Any], room: int) -> dict[str, Any]:
    """Small fields stay whole and large ones share the rest, so a path survives beside a huge content."""
    sizes: dict[str, int] = {}
    for key, item in data.items():
        size = len(sorted_json(item))
        least = len(sorted_json(key)) + 2 + min(size, 32)
        if least > room:
            break
        sizes[key] = size
        room -= least
    kept = {}
    for done, key in enumerate(sorted(sizes, key=sizes.__getitem__)):
        least = min(sizes[key], 32)
        extra = min(sizes[key] - least, room // (len(sizes) - done))
        kept[key] = cut(data[key], least + extra)
        room -= extra
    return {key: kept[key] for key in sizes}
