"""Where code passes a secret to a tool by position, as in `login("ann", "swordfish")`."""

import re
from collections.abc import Iterator, Set

from loudly.trace.patterns import lazy_pattern

# Keeps the work linear, however many calls are left open.
_LONGEST_CALL = 2000
_PIECE = lazy_pattern(r"""(?P<text>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')|[\[\](){},]""")


def positional_secrets(text: str, tool: str, positions: Set[int]) -> Iterator[tuple[int, int]]:
    """The spans inside the string literals that stand alone at these positions of a call to the tool."""
    for call in re.finditer(rf"(?<!\w){re.escape(tool)}\(", text):
        depth, position, argument_start = 0, 0, call.end()
        for piece in _PIECE.finditer(text, call.end(), call.end() + _LONGEST_CALL):
            if piece["text"]:
                if (
                    position in positions
                    and len(piece[0]) > 2
                    and not text[argument_start : piece.start()].strip()
                ):
                    yield piece.start() + 1, piece.end() - 1
            elif piece[0] != ",":
                depth += 1 if piece[0] in "([{" else -1
            elif depth == 0:
                position, argument_start = position + 1, piece.end()
            if depth < 0 or position > max(positions):
                break
