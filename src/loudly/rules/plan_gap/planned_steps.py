"""Reads one step of a plan for what a run must show of it. English only."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from loudly.rules.analysis.english import name_words, word_set
from loudly.trace.patterns import lazy_pattern
from loudly.trace.roles import role_of

_FAMILIES = {
    "search": "search fetch download visit browse query look lookup retrieve find get read list load scrape",
    "save": "save store persist export write record dump savefig csv excel insert append put",
    "send": "send email mail notify post message sendmail",
    "publish": "publish upload deploy push",
    "book": "book reserve",
    "delete": "delete remove erase purge unlink",
}
_FAMILY = {verb: family for family, verbs in _FAMILIES.items() for verb in verbs.split()}
# These need a tool, unlike "find the largest" or "write a poem", which a model can do alone.
_FETCHING = word_set("search fetch download visit browse query look scrape")
_CHANGING = word_set(
    "save persist export send email notify publish upload deploy book reserve cancel refund pay commit"
)
_IN_THE_HEAD = word_set(
    "think reason consider decide choose pick select understand analyze analyse review reflect plan compare "
    "identify determine interpret evaluate assess summarize summarise synthesize synthesise explain conclude "
    "answer respond reply return provide present give report tell state output finish finalize done final "
    "draft compose format calculate compute count sum combine extract parse rank sort filter work figure"
)
_LEAD_INS = word_set("then first next finally now also i we will and please step")
_FILLER = _LEAD_INS | word_set("a an the to of for in on it with from all each by use")
_OPTIONAL = (
    r"\b(?:if|unless|optional(?:ly)?|otherwise|in case|(?:as|when|where) (?:needed|necessary|required)"
    r"|maybe|possibly|might|may|could|fall ?back|alternatively|on (?:failure|error)|cannot|can.t|don.t"
    r"|do not|no need|without|instead of|rather than|avoid|already|such as|e\.g)\b|^should\b"
)
_STAYS_HERE = r"\b(?:variables?|dict(?:ionary)?|memory|answer|user|(?:a|the) (?:list|dataframe))\b"
_CALLED_A_TOOL = (
    r"\b([a-z]\w*_\w+)[`'\"]? (?:tool|agent|team member)\b|`(\w+)` (?:tool|agent)\b|\b([a-z]\w*_agent)\b"
)
_HANDS_OVER = r"\b(?:ask|task|use|call|instruct|to|via) (?:the|our|my) (?!user )\w+ agent\b"
_USED = r"\b(?:[Uu]se|[Uu]sing|[Cc]all|[Ii]nvoke) (?:the )?`?([a-z]+(?:_[a-z0-9]+)+)\b(?![.=])`?(?:\(| to )"


class Planned(NamedTuple):
    # `tools`: it names some. `other`: an action of a hand-written loop, known only by its words.
    needs: Literal["nothing", "tools", "fetch", "change", "other"]
    tools: tuple[str, ...] = ()
    any_will_do: bool = False
    verb: str = ""


def stems(text: str) -> set[str]:
    """The telling words of a step or a name, with verbs of one meaning made one."""
    return {_stem(word) for word in name_words(text) if word not in _FILLER}


def _stem(word: str) -> str:
    return _FAMILY.get(word) or word.removesuffix("s")[:6]


def read_step(step: str, tools: Collection[str], *, logged: bool) -> Planned:
    """`logged` steps were listed by a program, so each is meant to leave a trace."""
    lowered = step.lower()
    words = [word for word in name_words(step) if word not in _LEAD_INS]
    if not words or lazy_pattern(_OPTIONAL).search(lowered):
        return Planned("nothing")
    if named := _named_tools(step, words, tools):
        return Planned("tools", named, any_will_do=bool(lazy_pattern(r"\bor\b").search(lowered)))
    if not tools and lazy_pattern(_HANDS_OVER).search(lowered):
        return Planned("fetch", verb="agent")
    verb = words[0]
    if verb in _IN_THE_HEAD or "answer" in words:
        return Planned("nothing")
    if not lazy_pattern(_STAYS_HERE).search(lowered):
        if verb in _FETCHING and (verb != "look" or "up" in words):
            return Planned("fetch", verb=_stem(verb))
        if verb in _CHANGING:
            return Planned("change", verb=_stem(verb))
    return Planned("other" if logged and verb not in ("write", "look") else "nothing", verb=_stem(verb))


def mentions(text: str, name: str) -> bool:
    """As `web_agent`, or as "the web agent"."""
    words = name_words(name)
    return bool(words) and f" {' '.join(words)} " in f" {' '.join(name_words(text))} "


def _named_tools(step: str, words: list[str], tools: Collection[str]) -> tuple[str, ...]:
    identifiers = set(lazy_pattern(r"\w+").findall(step))
    named = []
    for tool in tools:
        parts = name_words(tool)
        if len(parts) > 1:
            # "Perform a web search" is an activity, which another tool may do as well.
            spelled_out = parts == words[: len(parts)] or (parts[-1] == "agent" and mentions(step, tool))
            found = tool in identifiers or spelled_out
        else:
            marked = (f"`{tool}`", f"{tool}(", f"{tool} tool", f"{tool} agent", f"se {tool} ", f"all {tool} ")
            found = words == parts or any(mark in f"{step} " for mark in marked)
        if found:
            named.append(tool)
    named += ["".join(groups) for groups in lazy_pattern(_CALLED_A_TOOL).findall(step)]
    if not tools:
        named += lazy_pattern(_USED).findall(step)
    return tuple(name for name in dict.fromkeys(named) if role_of(name) is None)
