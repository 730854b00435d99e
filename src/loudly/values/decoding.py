"""From tagged data, which may be hostile, to a value. Any exception here means bad data."""

import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any

from loudly.values.tags import (
    FACTORIES,
    FREQUENCY,
    MAX_DEPTH,
    MAX_PADDING,
    NULLABLE_DTYPE,
    RAW_DTYPE,
    TAG,
    Opaque,
    checked_shape,
    entry_pairs,
    expect,
    raw_bytes,
    small_ratio,
)


def decode(data: Any) -> Any:
    """The value of tagged data, which need not be trusted. Raises only ValueError."""
    return Decoder().decode_untrusted(data)


class Decoder:
    def __init__(self) -> None:
        self._depth = 0
        self._padding = MAX_PADDING

    def decode_untrusted(self, data: Any) -> Any:
        try:
            return self.decode(data)
        except Exception as error:
            raise ValueError(f"cannot decode the value: {type(error).__name__}: {str(error)[:200]}") from None

    def decode(self, data: Any) -> Any:
        kind = type(data)
        if data is None or kind in (str, int, float, bool):
            return data
        # A tag's own parts lie a few levels below it.
        if self._depth > 2 * MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        self._depth += 1
        if kind is list:
            value: Any = [self.decode(item) for item in data]
        elif TAG in expect(dict, data):
            value = self.tagged(expect(str, data[TAG]), data)
        else:
            value = {expect(str, key): self.decode(item) for key, item in data.items()}
        self._depth -= 1
        return value

    def _items(self, data: Any, field: str = "items") -> list[Any]:
        return [self.decode(item) for item in expect(list, data[field])]

    def _pairs(self, data: Any) -> list[tuple[Any, Any]]:
        pairs = [(self.decode(key), self.decode(item)) for key, item in entry_pairs(data)]
        _check_collisions([key for key, _ in pairs])
        return pairs

    def tagged(self, tag: str, data: Any) -> Any:
        match tag:
            case "opaque":
                return Opaque(expect(str, data["type"]), expect(str, data["repr"]))
            case "tuple":
                return tuple(self._items(data))
            case "namedtuple":
                return tuple(item for _, item in self._pairs(data))
            case "set" | "frozenset":
                items = self._items(data)
                _check_collisions(items)
                return set(items) if tag == "set" else frozenset(items)
            case "deque":
                return deque(self._items(data), data["maxlen"])
            case "dict":
                return dict(self._pairs(data))
            case "OrderedDict":
                return OrderedDict(self._pairs(data))
            case "Counter":
                return Counter(dict(self._pairs(data)))
            case "defaultdict":
                factory = None if data["factory"] is None else FACTORIES[data["factory"]]
                return defaultdict(factory, self._pairs(data))
            case "ndarray":
                array = self._array(data)
                return array[()] if data.get("scalar") else array
            case "image":
                return self._image(data)
            case "DataFrame" | "Series" | "Index" | "Timestamp" | "Timedelta" | "NaT" | "NA":
                return self._pandas(tag, data)
            case "datetime" | "date" | "time" | "timedelta":
                return _moment(tag, data)
        return self._scalar(tag, data)

    def _scalar(self, tag: str, data: Any) -> Any:
        match tag:
            case "str":
                characters = list(expect(str, data["text"]))
                for place, code in expect(list, data["surrogates"]):
                    characters[place] = chr(code)
                return "".join(characters)
            case "int":
                return int(expect(str, data["hex"]), 16)
            case "float":
                return float(expect(str, data["text"]))
            case "complex":
                real, imaginary = (expect(float, part) for part in self._items(data))
                return complex(real, imaginary)
            case "bytes" | "bytearray":
                raw = expect(str, data["text"]).encode() if "text" in data else raw_bytes(data)
                return raw if tag == "bytes" else bytearray(raw)
            case "range":
                start, stop, step = (expect(int, part) for part in self._items(data))
                # range() divides, in quadratic time like a fraction.
                small_ratio(stop - start, step)
                return range(start, stop, step)
            case "Decimal":
                from decimal import Decimal

                return Decimal(expect(str, data["text"]))
            case "Fraction":
                from fractions import Fraction

                return Fraction(*small_ratio(*(expect(int, part) for part in self._items(data))))
            case "UUID":
                from uuid import UUID

                return UUID(expect(str, data["text"]))
            case "Path" | "PurePosixPath" | "PureWindowsPath":
                from pathlib import Path, PurePosixPath, PureWindowsPath

                kinds = {kind.__name__: kind for kind in (Path, PurePosixPath, PureWindowsPath)}
                return kinds[tag](expect(str, self.decode(data["text"])))
        raise ValueError(f"unknown tag {tag!r}")

    def pad(self, wanted: int, paid_for: int) -> None:
        self._padding -= max(wanted - paid_for, 0)
        if self._padding < 0:
            raise ValueError("it would take far more memory than its own size")

    def _array(self, data: Any) -> Any:
        np = _library("numpy")
        dtype, shape = expect(str, data["dtype"]), checked_shape(data["shape"])
        if 0 in shape:
            # Empty, but tolist() would still make a list for each row.
            self.pad(64 * prod(shape[: shape.index(0)]), 64)
        if "entries" in data:
            fields = [(expect(str, name), expect(np.ndarray, field)) for name, field in self._pairs(data)]
            if not fields or any(list(field.shape[: len(shape)]) != shape for _, field in fields):
                raise ValueError("the fields do not fit the array's shape")
            array = np.empty(
                shape, [(name, field.dtype, field.shape[len(shape) :]) for name, field in fields]
            )
            for name, field in fields:
                array[name] = field
            return array
        if "base64" in data:
            return np.frombuffer(bytearray(raw_bytes(data)), _matching(RAW_DTYPE, dtype)).reshape(shape)
        items = self._items(data)
        if dtype == "|O":
            return np.fromiter(items, object, len(items)).reshape(shape)
        cell = np.dtype(_matching(r"[<>|][SU][1-9]\d{0,8}|[<>|][SU]0|T", dtype))
        lengths = [len(expect(bytes if cell.kind == "S" else str, item)) for item in items]
        width = cell.itemsize or 4 * max(lengths, default=0)
        self.pad(width * len(items), 64 * (sum(lengths) + len(items)))
        return np.array(items, cell).reshape(shape)

    def _image(self, data: Any) -> Any:
        images = _library("PIL.Image")
        raw, (width, height) = raw_bytes(data), checked_shape(data["size"])
        if data.get("deflated"):
            import zlib

            raw = zlib.decompressobj().decompress(raw, self._padding + 1)
            self.pad(max(len(raw), width * height), 0)
        if data["mode"] not in images.MODES or width * height > 8 * len(raw):
            raise ValueError("the pixels do not fit the image's mode and size")
        self.pad(8 * max(width, height), 64 * len(raw))
        image = images.frombytes(data["mode"], (width, height), raw)
        if "palette" in data:
            mode, colours = data["palette"]
            image.putpalette(bytes(expect(list, colours)), _matching("RGBA?", mode))
        if "transparency" in data:
            image.info["transparency"] = self.decode(data["transparency"])
        return image

    def _pandas(self, tag: str, data: Any) -> Any:
        pd = _library("pandas")
        if tag in ("NaT", "NA"):
            return pd.NaT if tag == "NaT" else pd.NA
        if tag == "Timedelta":
            return pd.Timedelta(_library("numpy").timedelta64(expect(int, data["count"]), _unit(data)))
        if tag == "Timestamp":
            stamp = pd.Timestamp(_matching(r"[-+:.\dT]{19,48}", data["text"])).as_unit(_unit(data))
            zone = _zone(data["zone"])
            return stamp.tz_convert(zone) if zone else stamp
        if tag == "Index":
            return self._index(data, pd)
        index, entries = self._index(data["index"], pd), entry_pairs(data)
        columns = [self._column(column, pd) for _, column in entries]
        if any(len(column) != len(index) for column in columns):
            raise ValueError("a column does not fit the index")
        # Naming the dtype keeps pandas from guessing another for objects.
        series = [pd.Series(column, dtype=column.dtype) for column in columns]
        if tag == "Series":
            (value,) = series
            value.index, value.name = index, self.decode(entries[0][0])
            return value
        frame = pd.DataFrame(dict(enumerate(series)), index=pd.RangeIndex(len(index)))
        frame.index, frame.columns = index, self._index(data["columns"], pd)
        return frame

    def _index(self, data: Any, pd: Any, *, lazy: bool = True) -> Any:
        names = self._items(data, "names")
        if "range" in data:
            start, stop, step = (expect(int, part) for part in data["range"])
            index = pd.RangeIndex(start, stop, step, name=names[0])
            self.pad(0 if lazy else 64 * len(index), 0)
            return index
        columns = [self._column(level, pd) for level in expect(list, data["levels"])]
        levels = [pd.Index(column, dtype=column.dtype, tupleize_cols=False) for column in columns]
        if data["multi"]:
            return pd.MultiIndex.from_arrays(levels, names=names)
        (index,) = levels
        index.name = names[0]
        if "freq" in data:
            # A custom calendar has no name that rebuilds it. The labels are right without it.
            with suppress(ValueError):
                index.freq = _matching(FREQUENCY, data["freq"])
        return index

    def _column(self, data: Any, pd: Any) -> Any:
        if data[TAG] == "ndarray":
            if len(data["shape"]) != 1:
                raise ValueError("a column has one dimension")
            return self._array(data)
        if "codes" in data:
            categories = self._index(data["of"], pd, lazy=False)
            return pd.Categorical.from_codes(
                self._array(data["codes"]), categories, expect(bool, data["ordered"])
            )
        if "utc" in data:
            from datetime import UTC, timedelta, timezone

            zone = data["zone"]
            zone = (_zone(zone) or UTC) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
            return pd.DatetimeIndex(self._array(data["utc"])).tz_localize(UTC).tz_convert(zone).array
        if "ordinals" in data:
            dtype = pd.PeriodDtype(_matching(FREQUENCY, data["freq"]))
            return pd.arrays.PeriodArray(self._array(data["ordinals"]), dtype=dtype)
        if "ends" in data:
            left, right = (self._column(end, pd) for end in data["ends"])
            return pd.arrays.IntervalArray.from_arrays(left, right, expect(str, data["closed"]))
        items = self._items(data)
        if not all(item is None or type(item) in (str, int, float, bool) for item in items):
            raise ValueError("a cell does not fit the column's dtype")
        cells = _library("numpy").fromiter(items, object, len(items))
        return pd.array(cells, dtype=_matching(NULLABLE_DTYPE, data["dtype"]))


def _library(name: str) -> Any:
    """`name` is always a literal of this file."""
    __import__(name)
    return sys.modules[name]


def _matching(pattern: str, text: Any) -> str:
    if not re.fullmatch(pattern, expect(str, text), re.ASCII):
        raise ValueError(f"{text[:40]!r} is not allowed here")
    return str(text)


def _unit(data: Any) -> str:
    return _matching("[mun]?s", data["unit"])


def _check_collisions(keys: list[Any]) -> None:
    """Numbers can be chosen to hash alike, and a table of them takes quadratic time to fill."""
    if len(keys) > 256 and sum(n * n for n in Counter(map(hash, keys)).values()) > 256 * len(keys):
        raise ValueError("too many keys have the same hash")


@cache
def _zone_names() -> frozenset[str]:
    from zoneinfo import available_timezones

    return frozenset(available_timezones())


def _zone(name: Any) -> Any:
    """None for a name that this machine does not list: ZoneInfo would look for a file or package by it."""
    if name is None or name not in _zone_names():
        return None
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def _moment(tag: str, data: Any) -> Any:
    from datetime import date, datetime, time, timedelta

    if tag == "timedelta":
        days, seconds, microseconds = (expect(int, part) for part in data["items"])
        return timedelta(days, seconds, microseconds)
    if tag == "date":
        return date.fromisoformat(data["text"])
    fixed = (datetime if tag == "datetime" else time).fromisoformat(data["text"])
    fixed = fixed.replace(fold=data.get("fold", 0))
    zoned = fixed.replace(tzinfo=_zone(data.get("zone")) or fixed.tzinfo)
    # Where the zone's rules here disagree with the written offset, the offset keeps the instant right.
    return zoned if zoned.utcoffset() == fixed.utcoffset() else fixed
