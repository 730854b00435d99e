"""Which names hold secrets, and where a text gives one of them a value."""

import builtins
import keyword
import re
from functools import lru_cache

from loudly.trace.patterns import lazy_pattern

# Every secret name holds, in lower case, key, token, cookie, pass, pwd, secret, credential or auth.
# They are grouped by a letter that they share: `re` scans ten times faster for a pattern with a fixed start.
_STEMS = ("k(?:ey|(?<=tok)en|(?<=cook)ie)", "p(?:ass|wd)", "cre(?:(?<=secre)t|dential)", "uth(?<=auth)")
_BEFORE_SIGN = r"""(?=[a-z0-9_-]{0,40}+[\\"'\]]{0,3}+[ \t]{0,20}+[:=])"""
_ANY_STEMS = tuple(lazy_pattern(stem) for stem in _STEMS)
_ASSIGNED_STEMS = tuple(lazy_pattern(stem + _BEFORE_SIGN) for stem in _STEMS)
# How each name that `_PASSWORD` or `_SECRET` accepts ends. Read backwards from the signs, one scan for these
# clears most texts.
_ENDINGS = "key token cookie pass password passwd passphrase pwd secret credential credentials auth"
_BACKWARDS = [ending[::-1] for ending in (*_ENDINGS.split(), "authorization", "base")]
_LAST_TWO = "".join(f"[{''.join(sorted({ending[at] for ending in _BACKWARDS}))}]" for at in (0, 1))
_SIGN_AFTER_NAME = lazy_pattern(rf""":[ \t\\"'\]0-9_-]*+(?={_LAST_TWO})(?:{"|".join(_BACKWARDS)})""")
_FLAG = lazy_pattern("--")
_WORD = lazy_pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = lazy_pattern(r"(?:password|passwd|passphrase|_pass|_pwd)$")
_SECRET = lazy_pattern(
    r"(?:secret|token|credentials?|(?:^|_)(?:authorization|cookie)|_auth|secret_key_base"
    r"|(?:api|access|secret|private|auth|signing|encryption|license|master|account|subscription)_?key)$"
)
_NOT_SECRET = lazy_pattern(
    r"^(?:is|has|use|needs?|requires?|show|max|min|num|n)_|(?:^|_)per_"
    r"|(?:page|next|prev|previous|continuation|pagination|cursor|sync|first|last|start|end|stop"
    r"|eos|bos|pad|unk|sep|cls|mask|special|cancel|cancellation)_?token$"
    r"|(?:first|second|next|last|one|single|multi|boarding|forward"
    r"|backward|day|must|all|will|did|to|tests?)_pass$"
)

_NAME_END = lazy_pattern(r"[A-Za-z0-9_-]{0,40}+")
_NAME_START = lazy_pattern(r"[A-Za-z0-9_-]{0,60}+")
_ASSIGNMENT = lazy_pattern(
    r"""
    (?P<closed>\\?["']\]?)?
    (?P<sign> :\ ?(?:str|bytes)(?:\ \|\ None)?\ ?=\ ?
            | [ \t]{0,20}+(?:=>|:=|=(?!=)|:(?!:))[ \t]{0,20}+ | [ ] )
    (?: (?P<prefix>[rbufRBUF]{0,2})
        (?: "{3} (?P<a>(?:[^"\\]|\\.){1,4096}+) "{3} | '{3} (?P<b>(?:[^'\\]|\\.){1,4096}+) '{3}
          | " (?P<c>(?:[^"\\\n]|\\.){1,4096}+) " | ' (?P<d>(?:[^'\\\n]|\\.){1,4096}+) '
          | \\" (?P<e>[^"\\\n]{1,4096}+) \\" )
      | (?P<bare>[^\s"'`,;&()\[\]{}<>\\]{1,4096}+) )
    """,
    re.VERBOSE,
)
_REST_OF_WORD = lazy_pattern(r"""[^\s"'`\\]{0,4096}+(?=[ \t]*(?:[\r\n]|\Z))""")
_REST_OF_HEADER = lazy_pattern(r"""[^\r\n"'\\]{0,4096}+""")
_STAND_IN = lazy_pattern(
    r"\$\{?[A-Za-z_]+\}?|\{\{?[^{}]*\}\}?|<[^<>]*>|%[sr]|%\(\w+\)s|[*.xX…\s]*|\[REDACTED\]"
)
_STRING_PREFIX = lazy_pattern(r"(?<=[+%=])[rbf]{1,2}$")
_VARIABLE = lazy_pattern(r"[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)*+")
_NOT_A_VALUE = frozenset(
    word.lower()
    for word in (*keyword.kwlist, *dir(builtins), "null", "nil", "undefined", "string", "yes", "no")
) | {"required", "optional", "missing", "invalid", "expired", "incorrect", "bearer", "basic", "token"}


def is_secret_name(name: str) -> bool:
    return len(name) <= 100 and _kind(name) is not None


def is_password_name(name: str) -> bool:
    return len(name) <= 100 and _kind(name) == "password"


def is_stand_in(value: str) -> bool:
    """Whether the value only marks the place of a secret: `${TOKEN}`, `<your key>`, `****`."""
    return _STAND_IN.fullmatch(value) is not None


@lru_cache(maxsize=2048)
def _kind(name: str) -> str | None:
    words = "_".join(_WORD.findall(name)).lower()
    if _NOT_SECRET.search(words):
        return None
    if _PASSWORD.search(words) or (words == "pwd" and name != "PWD"):
        return "password"
    return "secret" if _SECRET.search(words) else None


def assigned_secrets(text: str, lower: str) -> list[tuple[int, int]]:
    """The spans of values given to secret names. `lower` is the text in lower case, of the same length."""
    spans: list[tuple[int, int]] = []
    # Only a flag, as in `--token abc`, takes a value without a sign.
    has_flag = "-" in text and _FLAG.search(text)
    signs = lower.replace("=", ":")
    if not (has_flag or (":" in signs and _SIGN_AFTER_NAME.search(signs[::-1]))):
        return spans
    for stem in _ANY_STEMS if has_flag else _ASSIGNED_STEMS:
        found = stem.search(lower)
        while found:
            at = found.start()
            end = _end_of(_NAME_END, text, at)
            resume = max(end, found.end())
            start = at - _end_of(_NAME_START, text[max(at - 60, 0) : at][::-1], 0)
            assignment = _ASSIGNMENT.match(text, end) if is_secret_name(text[start:end]) else None
            if assignment and (span := _secret_span(text, start, assignment)):
                spans.append(span)
                resume = span[1]
            found = stem.search(lower, resume)
    return spans


def _secret_span(text: str, name_start: int, assignment: re.Match[str]) -> tuple[int, int] | None:
    name, sign = text[name_start : assignment.start()], assignment["sign"]
    if sign == " " and not name.startswith("--"):
        return None
    opener = text[name_start - 1 : name_start]
    closed = assignment["closed"]
    if closed and closed.strip("\\]") != opener and opener != ".":
        return None
    if assignment["bare"]:
        return _bare_span(text, name, opener, assignment)
    group = assignment.lastgroup or 0
    value = assignment[group]
    if is_stand_in(value) or ("f" in assignment["prefix"].lower() and "{" in value):
        return None
    # In `print("token:", a, "b")` and `"token=" + a + "b"` the quote ends a string.
    if not closed and opener == text[assignment.start(group) - 1] and opener in "'\"":
        return None
    if not closed and value[0] in ",+) %]}.;" and (" " in value or ")" in value or value[-1] in ",+"):
        return None
    return assignment.span(group)


def _bare_span(text: str, name: str, opener: str, assignment: re.Match[str]) -> tuple[int, int] | None:
    start, end = assignment.span("bare")
    sign = assignment["sign"]
    if name.lower().endswith("cookie") and sign.startswith(":") and "=" in assignment["bare"]:
        return start, _end_of(_REST_OF_HEADER, text, start)
    after = text[end : end + 1]
    # What may join the value to more code stays: an operator, and the prefix of a string that follows.
    value = _STRING_PREFIX.sub("", assignment["bare"]) if after in ("'", '"') else assignment["bare"]
    value = value.removesuffix("!=").rstrip(".:+-*/%|=")
    is_name = _VARIABLE.fullmatch(value) is not None
    is_prose = sign == ": " and after == " " and value.replace("-", "").isalpha() and value.islower()
    if (
        is_prose
        or value in ("", "$")
        or value.lower() in _NOT_A_VALUE
        or value[0] in "-="
        or is_stand_in(value)
    ):
        return None
    if after in ("(", "[", "{") and (is_name or sign != "=" or not name.isupper()):
        return None
    if (
        value.replace(".", "").isdigit()
        and not (is_password_name(name) and len(value) >= 4)
        and len(value) < 12
    ):
        return None
    if is_name and _is_variable(value, name, sign, opener, after, bool(assignment["closed"])):
        return None
    # A line of a .env file: its value may hold any punctuation.
    if sign == "=" and name.isupper() and opener in ("", "\n") and (rest := _REST_OF_WORD.match(text, start)):
        is_whole = all(rest[0].count(left) == rest[0].count(right) for left, right in ("()", "[]", "{}"))
        if is_whole and not rest[0].endswith(","):
            return rest.span()
    return start, start + len(value)


def _is_variable(value: str, name: str, sign: str, opener: str, after: str, quoted_name: bool) -> bool:
    """Whether a bare word reads as code or prose, as in `login(password=pw)`, rather than as a secret."""
    digits = sum(map(str.isdigit, value))
    if len(value) >= 16 and digits >= 3 and "." not in value:
        return False
    if is_secret_name(value) or value.startswith(("self.", "os.", "args.")) or quoted_name:
        return True
    if digits and "." not in value and len(value) >= 6:
        return False
    if opener in ("?", "&", ";") or sign == " ":
        return sign == " " and value.isupper()
    if "_" in value or "." in value or after in (",", ")") or opener in ("(", "."):
        return True
    if sign == "=":
        return False
    return ":" not in sign or after not in ("", "\r", "\n") or not is_password_name(name)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
