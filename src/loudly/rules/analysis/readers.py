"""Which tools are general readers: they hand over whatever document their caller asks for.

Such a tool cannot know what shape its result has, so it is for the caller to parse it.
"""

from functools import lru_cache

from loudly.rules.analysis.english import is_file_name, name_words, word_set
from loudly.rules.analysis.writes import OPEN_ENDED, looks_like_write
from loudly.trace.events import ToolSpec
from loudly.trace.patterns import lazy_pattern

_FETCHING = word_set(
    "read reader load loader open fetch fetcher download visit browse browser navigate scrape scraper crawl "
    "crawler search query retrieve retriever view viewer cat grep glob ls curl run ocr transcribe"
)
_DOCUMENTS = OPEN_ENDED | word_set(
    "file document doc attachment directory dir folder log pdf csv xml html markdown docx xlsx excel sheet "
    "spreadsheet page webpage website site web internet url article wiki wikipedia transcript readme "
    "database db sqlite postgres mysql graphql sparql code script"
)
# Alone, these leave open whether a document or a record comes back.
_VAGUE = word_set("fetch load run retrieve")
# Words that say nothing of what a tool reads.
_FILLERS = word_set(
    "get list inspect extract tool engine api content contents text raw json result results rows lines "
    "as to from in on the up down next"
)
# A tool with one of these in its name tells something about a document.
_REPORTING = word_set(
    "size info metadata stat stats status count length hash checksum check validate verify analyze classify"
)
_ADDRESS_INPUTS = word_set("path filepath filename file url uri sql command cmd")
_ADDRESS = r"(?is)https?://|~?\.{0,2}/\w|\s*select\s.*\bfrom\s"


def is_address(argument: str) -> bool:
    """Whether it is a URL, a path or an SQL query.

    >>> [is_address(text) for text in ("data/may.csv", "select a from b", "A-17", "ann@example.org")]
    [True, True, False, False]
    """
    is_file = is_file_name(argument) and "@" not in argument and " " not in argument and argument.islower()
    return is_file or lazy_pattern(_ADDRESS).match(argument[:500]) is not None


def names_address(name: str) -> bool:
    """Whether an input or a variable, such as `file_path`, is named for one."""
    return not _ADDRESS_INPUTS.isdisjoint(name_words(name)[-1:])


def is_general_reader(tool: str, spec: ToolSpec | None, *, given_address: bool = False) -> bool:
    """Told by what its name ends in, or else by its being handed the address of a document.

    >>> [is_general_reader(name, None) for name in ("read_file", "web_search", "search_flights", "file_size")]
    [True, True, False, False]
    """
    if spec and spec.is_agent:
        return False
    if (verdict := _by_name(tool)) is not None:
        return verdict
    inputs = spec.inputs if spec else ()
    return given_address or any(map(names_address, inputs))


@lru_cache(maxsize=256)
def _by_name(tool: str) -> bool | None:
    words = [word for word in name_words(tool) if word not in _FILLERS]
    if looks_like_write(tool) or not _REPORTING.isdisjoint(words):
        return False
    if _VAGUE.issuperset(words):
        return None
    if words[-1] in _FETCHING or not _DOCUMENTS.isdisjoint((words[-1], words[-1][:-1])):
        return True
    return None
