"""Rebuilds what `packing` sent. It unpickles, so only the worker may import it."""

import io
from contextlib import suppress
from typing import Any

from loudly.sandbox.worker import stand_ins
from loudly.sandbox.worker.borrowing import borrowed
from loudly.values.decoding import Decoder


def unpack(data: Any) -> Any:
    decoder = _TrustingDecoder()
    value = decoder.decode(data)
    if decoder.copies:
        borrowed.tidy()
        borrowed.add(decoder.copies)
    return value


class _TrustingDecoder(Decoder):
    def __init__(self) -> None:
        super().__init__()
        # The loan's number, the copy and the host's texts. A record comes after those that it holds.
        self.copies: list[tuple[int, Any, dict[str, str]]] = []
        self._records: dict[int, Any] = {}
        self._objects_met = 0
        self._foreign: set[tuple[Any, ...]] = set()

    def pad(self, wanted: int, paid_for: int) -> None:
        """The host's arrays may take what they need."""

    def tagged(self, tag: str, data: Any) -> Any:
        if tag not in ("again", "record", "object"):
            return super().tagged(tag, data)
        self._objects_met += 1
        if tag == "again":
            return self._records[data["number"]]
        value = self._record(data) if tag == "record" else _object(data)
        self.copies.append(
            (data["number"], value, {form: data[form] for form in ("repr", "str") if form in data})
        )
        return value

    def _record(self, data: Any) -> Any:
        shape, fields = data["shape"], data["fields"]
        kind, real = shape[0], self._real(data)
        if kind == "row":
            return stand_ins.row(tuple(name for name, _ in fields), self._cells(fields))
        if kind == "enum":
            return stand_ins.class_for(shape)[fields[0][1]] if real is None else real
        if kind == "namedtuple":
            made = stand_ins.class_for(shape) if real is None else type(real)
            return tuple.__new__(made, self._cells(fields[: len(shape[2])]))
        record = self._records[data["number"]] = _blank(data) if real is None else real
        for name, part in fields:
            met, value = self._objects_met, self.decode(part)
            if real is None:
                _set(record, kind, name, value)
            elif met != self._objects_met:
                # The objects inside a pickle are no loans, and these are.
                with suppress(AttributeError):
                    _set(record, kind, name, value)
        return record

    def _cells(self, fields: Any) -> tuple[Any, ...]:
        return tuple(self.decode(part) for _, part in fields)

    def _real(self, data: Any) -> Any:
        """The copy with its own class, if the worker can import all that it needs."""
        if "pickle" in data and data["shape"] not in self._foreign:
            try:
                return _unpickled(data["pickle"], whole=True)
            except Exception:
                self._foreign.add(data["shape"])
        return None


def _blank(data: Any) -> Any:
    record = object.__new__(stand_ins.class_for(data["shape"]))
    if data["shape"][0] == "pydantic":
        state = {"__dict__": {}, "__pydantic_fields_set__": set(data["given"]), "__pydantic_extra__": {}}
        record.__setstate__(state)
    return record


def _set(record: Any, kind: str, name: str, value: Any) -> None:
    if kind == "pydantic" and name not in type(record).model_fields and record.model_extra is not None:
        record.model_extra[name] = value
    else:
        object.__setattr__(record, name, value)


def _object(data: Any) -> Any:
    try:
        value = _unpickled(data["pickle"], whole=False)
    except Exception:
        return object.__new__(stand_ins.class_for(data["shape"]))
    if isinstance(value, stand_ins.StandIn):
        value.__class__ = stand_ins.class_for(data["shape"])
    return value


def _unpickled(raw: bytes, *, whole: bool) -> Any:
    import pickle

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            # The host's __main__ is not the worker's.
            if module != "__main__":
                with suppress(ImportError, AttributeError, OSError):
                    return super().find_class(module, name)
            if whole:
                raise ImportError(name)
            return stand_ins.bare_class(name.rpartition(".")[2])

    return Unpickler(io.BytesIO(raw)).load()
