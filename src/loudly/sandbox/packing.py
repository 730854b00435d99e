"""The host's values on their way to the worker: tagged data, and a numbered loan of each object.

The worker gets a copy of a lent object. When it sends the number back, the host takes the object itself.
"""

import enum
import io
import pickle
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any

from loudly.sandbox.shapes import LIBRARIES, Shape, fields_of, is_row, shape_of
from loudly.sandbox.wire import exact_strings
from loudly.sandbox.worker.stand_ins import enum_member
from loudly.values import TAG
from loudly.values.encoding import Encoder
from loudly.values.reprs import safe_repr

# What `marshal` writes exactly.
_AS_THEY_ARE = frozenset({type(None), bool, int, float, str})
_BUILT_IN = frozenset({dict, list, tuple, set, bytes})


class Loans:
    """The objects that a worker may hand back, by number."""

    def __init__(self) -> None:
        self.objects: dict[int, object] = {}
        self._of_variables: dict[str, dict[int, object]] = {}
        self._numbers = count()

    def pack(self, value: object, variable: str | None = None) -> Any:
        if variable is None and type(value) in _AS_THEY_ARE:
            return value
        packer = _Packer(self._numbers)
        data = packer.encode_whole(value)
        self.objects.update(packer.lent)
        if variable is not None:
            self._of_variables[variable] = packer.lent
        return data

    def release(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.objects.pop(number, None)

    def restart(self) -> None:
        """For a new worker, which is sent only the variables."""
        self.objects = {number: each for lent in self._of_variables.values() for number, each in lent.items()}


class _Packer(Encoder):
    def __init__(self, numbers: "count[int]") -> None:
        super().__init__(self._untagged)
        self.lent: dict[int, object] = {}
        self._numbers = numbers
        self._shapes: dict[type, tuple[Shape, tuple[Any, ...]]] = {}
        # By id, the records that the worker can refer to again, as it must in a cycle.
        self._records: dict[int, int] = {}

    def _known(self, value: Any) -> Any:
        if type(value) in _BUILT_IN:
            return super()._known(value)
        if id(value) in self._records:
            return None
        if not isinstance(value, tuple | enum.Enum) and (data := super()._known(value)) is not None:
            return data
        shape, plain = self._shape(value)
        if shape.kind == "object":
            return super()._known(value)
        fields, number = fields_of(value, shape), self._lend(value)
        if shape.kind not in ("row", "namedtuple", "enum"):
            self._records[id(value)] = number
        data = {TAG: "record", "number": number, "shape": plain}
        data["fields"] = [(str.__str__(name), self.encode(item)) for name, item in fields]
        if shape.kind == "pydantic":
            data["given"] = [
                str(name) for name in (*value.model_fields_set, *type(value).model_computed_fields)
            ]
        return data if is_row(value) else data | _copy_of(value)

    def _untagged(self, part: Any) -> Any:
        if id(part) in self._records:
            return {TAG: "again", "number": self._records[id(part)]}
        shape = Shape("object", str.__str__(type(part).__name__), (), (), (), (), ())
        with suppress(Exception):
            shape = self._shape(part)[0]._replace(kind="object")
        return {TAG: "object", "number": self._lend(part), "shape": tuple(shape), **_copy_of(part)}

    def _lend(self, value: object) -> int:
        number = next(self._numbers)
        self.lent[number] = value
        return number

    def _shape(self, value: object) -> tuple[Shape, tuple[Any, ...]]:
        """Also as one plain tuple, which `marshal` writes only once."""
        if type(value) not in self._shapes:
            shape = shape_of(value)
            self._shapes[type(value)] = shape, tuple(shape)
        return self._shapes[type(value)]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """One enum that the worker cannot import would otherwise cost an object all of its attributes."""
        if isinstance(value, enum.Enum) and (shape := shape_of(value)).kind == "enum":
            return enum_member, (type(value), tuple(shape), exact_strings(value.name))
        return NotImplemented


def _has_own_str(kind: type) -> bool:
    return next(base for base in kind.__mro__ if "__str__" in vars(base)).__module__ not in LIBRARIES


def _copy_of(value: object) -> dict[str, Any]:
    data: dict[str, Any] = {"repr": safe_repr(value)[0] or f"<{type(value).__name__}>"}
    with suppress(Exception):
        _Pickler(written := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
        data["pickle"] = written.getvalue()
    if _has_own_str(type(value)):
        with suppress(Exception):
            data["str"] = str.__str__(str(value))
    return data
