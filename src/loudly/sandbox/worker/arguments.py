"""A tool's arguments on their way out of the worker: a borrowed object by its number, a chart as an image."""

import io
import sys
from typing import Any

from loudly.sandbox.refusals import refusal
from loudly.sandbox.worker.borrowing import borrowed
from loudly.values import TAG, encode
from loudly.values.encoding import Encoder
from loudly.values.tags import CONTAINERS, cleaned


def encode_arguments(tool: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any], list[str]]:
    """Also gives the types of the parts that leave only as their repr."""
    encoder = _ArgumentEncoder()
    args = [encoder.encode_whole(value) for value in args]
    kwargs = {cleaned(name): encoder.encode_whole(value) for name, value in kwargs.items()}
    checked: set[int] = set()
    for copy in encoder.copies:
        if change := borrowed.change_in(copy, checked):
            raise refusal(
                ValueError(f"{change} was changed in the sandbox, and `{tool}` would not see the change"),
                "Your code has a copy of an object from outside, and tools get the original. Pass the new "
                "values as plain data, such as a dict, or use a tool that makes the change.",
            )
    return args, kwargs, encoder.as_text


class _ArgumentEncoder(Encoder):
    def __init__(self) -> None:
        super().__init__(self._untagged)
        self.copies: list[object] = []
        self.as_text: list[str] = []
        self._lends = True

    def _known(self, value: Any) -> Any:
        if type(value) in (dict, list):
            return super()._known(value)
        number = borrowed.number_of(value)
        if number is not None and self._lends and _figure_of(value) is None:
            self.copies.append(value)
            return {TAG: "lent", "number": number}
        # The host takes no loan from the cells of an array or a table.
        lends, self._lends = self._lends, self._lends and isinstance(value, (dict, *CONTAINERS))
        try:
            return super()._known(value)
        finally:
            self._lends = lends

    def _untagged(self, part: Any) -> Any:
        if (figure := _figure_of(part)) is None:
            self.as_text.append(type(part).__name__)
            return None
        from PIL import Image

        figure.savefig(drawn := io.BytesIO(), format="png")
        return encode(Image.open(drawn))


def _figure_of(value: Any) -> Any:
    """A chart's axes stand for its figure. So do a seaborn grid, and `pyplot` with a chart open."""
    figures, axes = sys.modules.get("matplotlib.figure"), sys.modules.get("matplotlib.axes")
    grids = sys.modules.get("seaborn.axisgrid")
    if (pyplot := sys.modules.get("matplotlib.pyplot")) and value is pyplot:
        return pyplot.gcf() if pyplot.get_fignums() else None
    if (axes and isinstance(value, axes.Axes)) or (grids and isinstance(value, grids.Grid | grids.JointGrid)):
        # In a subfigure, that has the figure.
        return value.figure.figure
    return value if figures and isinstance(value, figures.Figure) else None
