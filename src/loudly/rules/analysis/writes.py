"""Which tools, and what code, may write."""

from functools import lru_cache

from loudly.rules.analysis.english import VERBS, first_verb, name_words, word_set
from loudly.settings import Options, matches
from loudly.trace.patterns import lazy_pattern

_WRITING = (
    VERBS - {"file", "process", "issue", "log", "resolve", "correct", "generate", "empty"}
) | word_set("put upsert drop mkdir touch rm mv reply charge buy register")
READING = word_set(
    "get read list search find fetch lookup look query check view show describe count load visit "
    "calculate calculator compute think is has inspect browse status details info validate"
)
# A tool that runs whatever it is given.
OPEN_ENDED = word_set(
    "bash shell sh terminal exec execute command cmd sql python editor computer http request"
)
# Every match opens with the dot, so that the search skips from dot to dot.
CODE_THAT_WRITES = (
    r"\.(?:write(?:_\w{1,12}|lines|rows?)?|to_(?:csv|excel|json|parquet|sql|pickle)|save\w{0,12}|dump|commit"
    r"|mkdir|makedirs|rename|unlink|rmtree|touch|post|put|send\w{0,12})\("
    r"|\.(?:(?<=\bshutil\.)|(?<=\bsubprocess\.)|(?<=\bos\.)(?:system|remove|replace)\()"
)


# Cached, since several rules ask it of each step.
@lru_cache(maxsize=2)
def may_write(code: str) -> bool:
    return "." in code and lazy_pattern(CODE_THAT_WRITES).search(code) is not None


@lru_cache(maxsize=256)
def looks_like_write(tool: str) -> bool:
    return first_verb(tool, _WRITING | READING) in _WRITING


def is_write(tool: str, options: Options) -> bool:
    """Declared, or where none are declared, guessed. A call may also declare itself: `ToolCall.writes`."""
    return looks_like_write(tool) if options.writes is None else matches(tool, options.writes)


@lru_cache(maxsize=256)
def is_open_ended(tool: str) -> bool:
    """Whether it runs whatever it is given, and so may write."""
    return not OPEN_ENDED.isdisjoint(name_words(tool))
