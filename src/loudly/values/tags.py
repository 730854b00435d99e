"""What the writers and the readers of tagged data agree on."""

from binascii import a2b_base64, b2a_base64
from collections import Counter, deque
from typing import Any

TAG = "$t"
MAX_DEPTH = 64
# Items that may be written again because the value refers to them more than once.
MAX_REPEATED = 2_000_000
# Bytes that decoded arrays and images may take beyond what their cells in the input account for.
MAX_PADDING = 32 << 20
CONTAINERS = (list, tuple, set, frozenset, deque)

# Reducing a fraction takes quadratic time.
_MAX_FRACTION_BITS = 1 << 16
SURROGATE = "[\ud800-\udfff]"
RAW_DTYPE = r"[<>|](b1|[iu][1248]|f(2|4|8|16)|c(8|16|32)|[mM]8(\[\d{0,9}[a-zA-Z]{1,2}\])?)"
NULLABLE_DTYPE = r"U?Int(8|16|32|64)|Float(32|64)|boolean|string|str"
FREQUENCY = r"-?\d{0,6}[a-zA-Z]{1,4}(-[A-Z]{3})?"
FACTORIES = {kind.__name__: kind for kind in (list, dict, set, tuple, int, float, str, bool, Counter, deque)}


class Opaque:
    """Stands for a value of which only the type's name and the repr were kept."""

    __slots__ = ("text", "type_name")

    def __init__(self, type_name: str, text: str) -> None:
        self.type_name, self.text = type_name, text

    def __repr__(self) -> str:
        return self.text


def is_clean(text: str) -> bool:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return False
    return True


def cleaned(text: str) -> str:
    return str.encode(text, errors="backslashreplace").decode()


def small_ratio(numerator: int, denominator: int) -> tuple[int, int]:
    if min(numerator.bit_length(), denominator.bit_length()) > _MAX_FRACTION_BITS:
        raise ValueError("the fraction is too large")
    return numerator, denominator


def expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}, got {type(value).__name__}")
    return value


def checked_shape(sizes: Any) -> list[int]:
    if len(expect(list, sizes)) > 64 or not all(0 <= expect(int, size) < 1 << 63 for size in sizes):
        raise ValueError("the shape is impossible")
    return list(sizes)


def base64_text(raw: bytes | bytearray) -> str:
    return b2a_base64(raw, newline=False).decode()


def raw_bytes(data: Any) -> bytes:
    return a2b_base64(expect(str, data["base64"]), strict_mode=True)


def entry_pairs(data: Any) -> list[tuple[Any, Any]]:
    pairs = []
    for entry in expect(list, data["entries"]):
        ((key, item),) = entry.items() if type(entry) is dict else [expect(list, entry)]
        pairs.append((key, item))
    return pairs
