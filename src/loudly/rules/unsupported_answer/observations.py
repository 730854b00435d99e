"""Observations that the model wrote itself, where it should have waited for a tool."""

from collections.abc import Iterable

from loudly.trace.events import ModelCall
from loudly.trace.patterns import lazy_pattern

_MARKER = lazy_pattern(
    r"(?im)^[ \t*#>]*+(?:(?:observation|tool (?:output|result|response)|execution logs)(?: \d+)?\**:"
    r"|<(?:observation|tool_(?:result|response|output))>)"
)
_ACTION = lazy_pattern(r"\w\(|(?im:^\W*+(?:action|calling)\b)|<tool_call>")
_NEXT_PART = lazy_pattern(r"(?im)^[ \t*#]*+(?:thought|action|code|final answer)\b|<code>|```py|</\w+>")
_TERM = lazy_pattern(r"\d+(?:\.\d+)?|[^\W\d_]{4,}")
_READ = 100_000
_MOST_KEPT = 20


def has_observation(reply: str) -> bool:
    lowered = reply[:_READ].lower()
    hinted = "observation" in lowered or "tool" in lowered or "execution logs" in lowered
    return hinted and _MARKER.search(reply, 0, _READ) is not None


def _terms(text: str) -> set[str]:
    return set(_TERM.findall(text[:_READ].lower().replace(",", "")))


class OwnObservations:
    """Follows the figures and words of such observations, until something real shows them too."""

    def __init__(self) -> None:
        # Each is a reply, the terms of its observations, and those of them that nothing backs.
        self._written: list[tuple[ModelCall, set[str], set[str]]] = []

    def hear(self, call: ModelCall, earlier: Iterable[object]) -> None:
        """`earlier` is what the model had really been shown."""
        if len(self._written) >= _MOST_KEPT or not has_observation(call.reply):
            return
        action, *observations = _MARKER.split(call.reply[:_READ])
        # With no action before it, "Observation:" heads a remark.
        if _ACTION.search(action):
            terms = _terms(" ".join(_NEXT_PART.split(text, 1)[0] for text in observations)) - _terms(action)
            self._written.append((call, terms, set(terms)))
            for shown in earlier:
                self.back(shown)

    def back(self, shown: object, code: str = "") -> None:
        """What the `code` spells out is no evidence when it is printed."""
        if self._written:
            real = _terms(str(shown)) - _terms(code)
            for _, _, unbacked in self._written:
                unbacked -= real

    def source_of(self, answer: str, task: str) -> ModelCall | None:
        """The reply, if most of what the answer takes from it has no other source. Figures count first."""
        for call, terms, unbacked in self._written:
            taken = (terms & _terms(answer)) - _terms(task)
            taken = {term for term in taken if term[0].isdigit()} or taken
            if 2 * len(taken & unbacked) > len(taken):
                return call
        return None
