"""What arguments, results and outputs hold."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from loudly.trace.events import Event
from loudly.trace.patterns import lazy_pattern
from loudly.wording.observations import read_observation

# The usual rule of thumb for English text and code.
CHARACTERS_A_TOKEN = 4
_TRUNCATION = (
    r"(?i)truncated\s+to\s+stay\s+below\s+\d|\d (?:characters|chars|lines|bytes|tokens) (?:elided|truncated)"
    r"|[\[<(](?:\.\.\. ?)?(?:(?:output|content|results?|response|text) )(?:truncated|clipped)\b"
    r"|\[(?:\.\.\. ?)?truncated\b|(?:\.\.\.|…)\s?[(<]?truncated[)>]?\s*\Z"
)


def shown_output(output: str) -> str:
    """What a step printed and its last value, without headings."""
    observation = read_observation(output)
    return f"{observation.printed.strip()}\n{observation.shown_value}".strip()


def is_partial(event: Event) -> bool:
    """Whether its content was cut or left out when it was stored."""
    return "cut" in event.marks or "omitted" in event.marks


def is_truncated(value: Any) -> bool:
    """Whether a tool or the framework says that it left a part out."""
    return isinstance(value, str) and _says_truncated(value)


# Cached, since two rules read each result and each output.
@lru_cache(maxsize=1)
def _says_truncated(text: str) -> bool:
    # The plain search is many times quicker, and nearly always enough.
    lowered = text.lower()
    hinted = "truncated" in lowered or "elided" in lowered or "clipped" in lowered
    return hinted and lazy_pattern(_TRUNCATION).search(text) is not None


def leaves(value: Any) -> Iterator[Any]:
    """The plain values inside lists and mappings."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            waiting.extend(item.values())
        elif isinstance(item, list | tuple):
            waiting.extend(item)
        else:
            yield item


def words_of(value: Any) -> set[str]:
    return {word for leaf in leaves(value) for word in lazy_pattern(r"[^\W_]+").findall(str(leaf).lower())}
