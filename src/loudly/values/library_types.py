"""The tags of types that are not built in: dates, paths, images, arrays and tables.

No library is imported here. A value can only have such a type if its library is loaded already.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from loudly.values.tags import MAX_REPEATED, NULLABLE_DTYPE, RAW_DTYPE, TAG, base64_text, small_ratio


class Walker(Protocol):
    """Encodes the parts of a value."""

    def encode(self, value: Any) -> Any: ...

    def each(self, values: Iterable[Any]) -> list[Any]: ...

    def entry(self, key: Any, data: Any) -> Any: ...


def _datetime(encoder: Walker, value: Any, module: Any) -> Any:
    if isinstance(value, module.timedelta):
        return {TAG: "timedelta", "items": [value.days, value.seconds, value.microseconds]}
    for kind in (module.datetime, module.time):
        if isinstance(value, kind):
            data = {TAG: kind.__name__, "text": kind.isoformat(value)}
            if zone := _zone_name(value.tzinfo):
                data["zone"] = zone
            return data | {"fold": 1} if value.fold else data
    return {TAG: "date", "text": value.isoformat()} if isinstance(value, module.date) else None


def _decimal(encoder: Walker, value: Any, module: Any) -> Any:
    return {TAG: "Decimal", "text": str(value)} if isinstance(value, module.Decimal) else None


def _fraction(encoder: Walker, value: Any, module: Any) -> Any:
    if isinstance(value, module.Fraction):
        return {TAG: "Fraction", "items": encoder.each(small_ratio(value.numerator, value.denominator))}
    return None


def _uuid(encoder: Walker, value: Any, module: Any) -> Any:
    return {TAG: "UUID", "text": str(value)} if isinstance(value, module.UUID) else None


def _file_path(encoder: Walker, value: Any, module: Any) -> Any:
    for name in ("Path", "PurePosixPath", "PureWindowsPath"):
        if isinstance(value, getattr(module, name)):
            return {TAG: name, "text": encoder.encode(str(value))}
    return None


def _image(encoder: Walker, value: Any, module: Any) -> Any:
    if not isinstance(value, module.Image):
        return None
    # smolagents' AgentImage is an empty image that wraps the real one.
    image = value.to_raw() if hasattr(value, "to_raw") else value
    # Raw pixels: the reader then needs no image parser.
    data = {
        TAG: "image",
        "mode": image.mode,
        "size": list(image.size),
        "base64": base64_text(image.tobytes()),
    }
    if image.mode in ("P", "PA") and image.palette is not None:
        data["palette"] = [image.palette.mode, image.getpalette(image.palette.mode)]
    if "transparency" in image.info:
        data["transparency"] = encoder.encode(image.info["transparency"])
    return data


def _numpy(encoder: Walker, value: Any, np: Any) -> Any:
    if isinstance(value, np.generic):
        return _array(encoder, np.asarray(value)) | {"scalar": True}
    if isinstance(value, np.ndarray) and not hasattr(type(value), "mask"):
        return _array(encoder, np.asarray(value))
    return None


def _array(encoder: Walker, array: Any) -> dict[str, Any]:
    if 0 in array.strides and array.size > MAX_REPEATED:
        raise ValueError("a broadcast view can be far larger than its memory")
    data = {TAG: "ndarray", "dtype": array.dtype.str, "shape": list(array.shape)}
    if names := array.dtype.names:
        return data | {"entries": [encoder.entry(name, encoder.encode(array[name])) for name in names]}
    if re.fullmatch(RAW_DTYPE, array.dtype.str):
        return data | {"base64": base64_text(array.tobytes())}
    if array.dtype.kind not in "OSUT":
        raise TypeError(array.dtype)
    if array.dtype.kind == "T":
        data["dtype"] = "T"
    return data | {"items": encoder.each(array.ravel().tolist())}


def _pandas(encoder: Walker, value: Any, pd: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        entries = [encoder.entry(name, _column(encoder, column, pd)) for name, column in value.items()]
        index, columns = _index(encoder, value.index, pd), _index(encoder, value.columns, pd)
        return {TAG: "DataFrame", "index": index, "columns": columns, "entries": entries}
    if isinstance(value, pd.Series):
        entries = [encoder.entry(value.name, _column(encoder, value, pd))]
        return {TAG: "Series", "index": _index(encoder, value.index, pd), "entries": entries}
    if isinstance(value, pd.Index):
        return _index(encoder, value, pd)
    if value is pd.NaT or value is pd.NA:
        return {TAG: "NaT" if value is pd.NaT else "NA"}
    if isinstance(value, pd.Timestamp):
        return {
            TAG: "Timestamp",
            "text": value.isoformat(),
            "unit": value.unit,
            "zone": _zone_name(value.tz),
        }
    if isinstance(value, pd.Timedelta):
        count = int(value.to_timedelta64().view("i8"))
        return {TAG: "Timedelta", "text": str(value), "count": count, "unit": value.unit}
    return None


def _index(encoder: Walker, index: Any, pd: Any) -> Any:
    data = {TAG: "Index", "names": encoder.each(index.names)}
    if isinstance(index, pd.RangeIndex):
        return data | {"range": [index.start, index.stop, index.step]}
    levels = [_column(encoder, index.get_level_values(level), pd) for level in range(index.nlevels)]
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freqstr:
        data["freq"] = index.freqstr
    return data | {"levels": levels, "multi": isinstance(index, pd.MultiIndex)}


def _column(encoder: Walker, column: Any, pd: Any) -> Any:
    dtype, array = column.dtype, column.array
    data = {TAG: "column", "dtype": str(dtype)}
    if isinstance(dtype, pd.CategoricalDtype):
        categories = _index(encoder, dtype.categories, pd)
        return data | {
            "codes": _array(encoder, array.codes),
            "of": categories,
            "ordered": bool(dtype.ordered),
        }
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = _zone_name(dtype.tz) or (dtype.tz.utcoffset(None) or pd.Timedelta(0)).total_seconds()
        return data | {"utc": _array(encoder, array.tz_convert(None).to_numpy()), "zone": zone}
    if isinstance(dtype, pd.PeriodDtype):
        return data | {"ordinals": _array(encoder, array.asi8), "freq": array.freqstr}
    if isinstance(dtype, pd.IntervalDtype):
        ends = [_column(encoder, end, pd) for end in (array.left, array.right)]
        return data | {"ends": ends, "closed": array.closed}
    if re.fullmatch(NULLABLE_DTYPE, str(dtype)):
        return data | {"items": encoder.each(array.to_numpy(dtype=object, na_value=None).tolist())}
    is_extension = isinstance(dtype, pd.api.extensions.ExtensionDtype)
    return _array(encoder, column.to_numpy(dtype=object if is_extension else None))


def _zone_name(zone: Any) -> str | None:
    """The IANA name that zoneinfo, pytz or dateutil knows the zone by."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    return name if name and isinstance(name, str) else None


# Each gives None for a value that is not its own.
# In this order, since pandas' and numpy's scalars derive from the standard library's.
LIBRARIES: tuple[tuple[str, Callable[[Walker, Any, Any], Any]], ...] = (
    ("pandas", _pandas),
    ("numpy", _numpy),
    ("datetime", _datetime),
    ("decimal", _decimal),
    ("fractions", _fraction),
    ("uuid", _uuid),
    ("pathlib", _file_path),
    ("PIL.Image", _image),
)
