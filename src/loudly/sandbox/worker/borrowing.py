"""The worker's copies of the host's objects: which loan each stands for, and whether the code changed it."""

import _thread
import io
import sys
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

# The attribute that marks a class as a stand-in.
STANDS_IN = "__stands_in__"

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
# Up to so many copies are looked through at each tool call, for those that the code has let go.
_FEW = 64
# The latest copies, which are checked for changes after each step.
_MOST_WATCHED = 1000


class _Loan(NamedTuple):
    number: int
    copy: Any
    # The original's "repr", and its "str" if that is its own.
    texts: dict[str, str]
    # By field, a mark of what it held on arrival.
    marks: dict[Any, Any]


class Borrowed:
    def __init__(self) -> None:
        self._loans: dict[int, _Loan] = {}
        self._released: list[int] = []
        self._noted: set[type] = set()
        self._tidy_at = 0
        self._lock = _thread.RLock()  # type: ignore[attr-defined,unused-ignore]

    def add(self, copies: list[tuple[int, Any, dict[str, str]]]) -> None:
        with self._lock:
            for number, copy, texts in copies:
                if earlier := self._loans.get(id(copy)):
                    # One object for good, such as a member of an enum.
                    self._released.append(earlier.number)
                self._loans[id(copy)] = _Loan(number, copy, texts, {})
            for _, copy, _ in copies:
                self._loans[id(copy)].marks.update(self._marks(copy, []))

    def number_of(self, value: object) -> int | None:
        loan = self._loans.get(id(value))
        return loan.number if loan else None

    def host_text(self, value: object, form: str) -> str:
        """Empty where that is no longer true of the value."""
        loan = self._loans.get(id(value))
        return loan.texts[form] if loan and form in loan.texts and not self.change_in(value, set()) else ""

    def change_in(self, value: object, checked: set[int]) -> str:
        """Names what the code changed in a copy, or in one that it holds. Empty if nothing."""
        waiting = [value]
        while waiting:
            if id(copy := waiting.pop()) in checked:
                continue
            checked.add(id(copy))
            before, now = self._loans[id(copy)].marks, self._marks(copy, waiting)
            for field in before | now:
                old, new = before.get(field, ...), now.get(field, ...)
                if old is not new and (type(old) is not type(new) or old != new):
                    return f"{type(copy).__name__}.{field}" if field else type(copy).__name__
        return ""

    def print_notes(self) -> None:
        """A tool that holds the original will not see a change to its copy."""
        checked: set[int] = set()
        # The code may have left no memory, or closed its output.
        with self._lock, suppress(Exception):
            for loan in islice(reversed(self._loans.values()), _MOST_WATCHED):
                # An object without fields may be large, and is checked only when it is passed on.
                is_watched = "" not in loan.marks and type(loan.copy) not in self._noted
                if is_watched and (change := self.change_in(loan.copy, checked)):
                    self._noted.add(type(loan.copy))
                    sys.stdout.write(f"Note: you changed {change} only in the sandbox, and not for tools.\n")

    def tidy(self, *, now: bool = False) -> None:
        """Forgets the copies that nothing else holds. Rows and tuples take no weak reference."""
        if not now and _FEW < len(self._loans) < self._tidy_at:
            return
        with self._lock:
            # A record goes before those that it holds.
            for key in reversed(list(self._loans)):
                if sys.getrefcount(self._loans[key].copy) <= _UNUSED:
                    self._released.append(self._loans.pop(key).number)
            self._tidy_at = 2 * len(self._loans)

    def take_released(self) -> list[int]:
        """The loans that the host may end."""
        self.tidy(now=True)
        released, self._released = self._released, []
        return released

    def _marks(self, copy: Any, held: list[Any]) -> dict[Any, Any]:
        """Adds to `held` the other copies that it meets."""
        return {
            field: part if type(part) in _SCALARS else self._digest(part, None if field else copy, held)
            for field, part in _parts(copy).items()
        }

    def _digest(self, part: Any, whole: Any, held: list[Any]) -> tuple[int] | None:
        import pickle

        loans = self._loans

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                if id(value) in loans and value is not whole:
                    held.append(value)
                    return id(value)
                # A class that was made here has no name to be pickled by.
                return id(value) if isinstance(value, type) else None

        with suppress(Exception):
            Pickler(written := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(part)
            return (hash(written.getvalue()),)
        return None


def _parts(copy: Any) -> dict[Any, Any]:
    """A record's fields. Any other object is one part, without a name."""
    kind = type(copy)
    if isinstance(copy, tuple) or (kind.__module__, kind.__name__) == ("sqlite3", "Row"):
        return dict(zip(getattr(copy, "_fields", None) or map(str, range(len(copy))), copy, strict=False))
    if hasattr(kind, "__members__"):
        return {}
    if hasattr(kind, "__pydantic_fields__") and hasattr(kind, "model_fields"):
        return {name: getattr(copy, name, None) for name in kind.model_fields} | (copy.model_extra or {})
    if hasattr(kind, STANDS_IN):
        return dict(vars(copy))
    names = [
        *getattr(kind, "__dataclass_fields__", ()),
        *(a.name for a in getattr(kind, "__attrs_attrs__", ())),
    ]
    return {name: getattr(copy, name, None) for name in names} or {"": copy}


borrowed = Borrowed()
# What `getrefcount` says of a copy that only its loan holds. It differs between versions of Python.
_UNUSED = (lambda loans: sys.getrefcount(loans[0].copy))({0: _Loan(0, [], {}, {})})
