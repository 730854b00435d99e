"""The headings that smolagents puts over what a code step printed, and over its last value."""

from typing import NamedTuple

PRINTS_HEADING = "Execution logs:"
VALUE_HEADING = "Last output from code snippet:"


class Observation(NamedTuple):
    printed: str
    # None when the output has no heading for it.
    value: str | None = None

    @property
    def shown_value(self) -> str:
        """Empty for the `None` of code that ends in a statement."""
        return "" if self.value is None or self.value.strip() == "None" else self.value

    def framed(self) -> str:
        """As the model is shown it."""
        ending = "" if self.value is None else f"{VALUE_HEADING}\n{self.value}"
        return f"{PRINTS_HEADING}\n{self.printed}{ending}"


def read_observation(output: str) -> Observation:
    r"""An output without the headings counts as printed.

    >>> read_observation("Execution logs:\nhello\nLast output from code snippet:\n42")
    Observation(printed='hello\n', value='42')
    """
    if output.startswith(PRINTS_HEADING):
        output = output.removeprefix(PRINTS_HEADING).removeprefix("\n")
    printed, heading, value = output.partition(VALUE_HEADING)
    return Observation(printed, value.removeprefix("\n") if heading else None)
