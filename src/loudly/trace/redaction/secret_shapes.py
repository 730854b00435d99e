"""Secrets that can be told by their look: providers' keys, private keys, HTTP credentials."""

import base64
import re
from collections.abc import Iterator

from loudly.trace.patterns import lazy_pattern
from loudly.trace.redaction.secret_names import is_stand_in

# Each holds at least 20 key characters in a row, which `_LONG_WORD` finds cheaply.
_KEY = lazy_pattern(
    r"""
    (?=[AGSc-ehglnprstwxy])
    (?: (?<![A-Za-z0-9]) | (?<=\\[nrt]) | (?<=%[23][0-9A-F]) )
    (?: sk-(?:ant|proj|or|svcacct|admin|lf)-[\w-]{16,}+  # Anthropic, OpenAI, OpenRouter, Langfuse
      | sk-(?=[\w-]{0,40}?(?:[A-Z]|[a-z0-9]{16}|\d{6}))[\w-]{17,}+
      | [sr]k_(?:live|test)_\w{12,}+ | whsec_\w{20,}+  # Stripe
      | (?:hf|gsk|r8|npm|gh[pousr])_[A-Za-z0-9]{20,}+  # Hugging Face, Groq, Replicate, npm, GitHub
      | (?:github_pat|lsv2_pt|lsv2_sk|dop_v1|shpat|pcsk)_\w{20,}+
      | (?:xai|pplx|csk)-[A-Za-z0-9]{20,}+ | e2b_[0-9a-f]{32,}+ | dapi[0-9a-f]{32}
      | (?:glpat|tvly|nvapi|GOCSPX)-[\w-]{20,}+ | pypi-AgE[\w-]{20,}+
      | (?:xox[abeprs]|xapp)-\d[\w-]{14,}+  # Slack
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b  # AWS
      | AIza[\w-]{30,}+ | ya29\.[\w-]{20,}+  # Google
      | SG\.[\w-]{20,30}+\.[\w-]{20,}+  # SendGrid
      | (?<![_-])eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w.-]*+  # JSON Web Tokens
    )
    """,
    re.VERBOSE | re.ASCII,
)
# Long, but no key. Most long words are of this kind.
_PLAIN_WORD = lazy_pattern(r"[a-z]{1,11}+(?:_[a-z]{1,11}+)++|(?!dapi)[a-z0-9]++")
_KEY_CHARACTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-."
_MASK = bytes(ord("a") if byte in _KEY_CHARACTERS else ord(" ") for byte in range(256))
_LONG_WORD = b"a" * 20

_PRIVATE_KEY = lazy_pattern(r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----((?:[^-]++|-(?!----))*+)")
_KEY_LINE = lazy_pattern(
    r"(?<![\\A-Za-z0-9+/])[A-Za-z0-9+/]{20,}+=*|(?:(?<=\\n)|(?<=\n))[A-Za-z0-9+/]++=*+(?=\\[rn]|[\r\n]|\Z)"
)
_URL_PASSWORD = lazy_pattern(r"""://[^\s:/"'\[]{0,256}+:([^\s/"'?#]{1,512})@""")
_SCHEME = lazy_pattern(r"(?:bearer|basic|token)[ \t]{1,4}([a-z0-9._~+/|-]++=*+)")
_BEARER_OR_BASIC = lazy_pattern("b(?:earer|asic )")
_WEBHOOK = lazy_pattern(r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,}+)")


def shaped_secrets(text: str, lower: str) -> list[tuple[int, int]]:
    """The spans of secrets. `lower` is the text in lower case, of the same length."""
    spans: list[tuple[int, int]] = []
    if len(text) >= len(_LONG_WORD):
        mask = text.encode("ascii", "replace").translate(_MASK)
        if (start := mask.find(_LONG_WORD)) >= 0:
            spans += _keys(text, mask, start)
    # The search for one rare character is far quicker than that for a word.
    if "Y" in text and "PRIVATE KEY" in text:
        spans += _private_key_lines(text)
    if "@" in text:
        spans += (match.span(1) for match in _URL_PASSWORD.finditer(text) if not is_stand_in(match[1]))
    if _BEARER_OR_BASIC.search(lower) or ("z" in lower and ":" in text and "authorization" in lower):
        spans += _http_credentials(text, lower)
    return spans


def _keys(text: str, mask: bytes, start: int) -> Iterator[tuple[int, int]]:
    """`start` is that of the first long word."""
    if "hooks" in text and ("hooks.slack.com/" in text or "/api/webhooks/" in text):
        yield from (match.span(1) for match in _WEBHOOK.finditer(text))
    while start >= 0:
        end = mask.find(b" ", start)
        end = len(text) if end < 0 else end
        if not _PLAIN_WORD.fullmatch(text, start, end):
            for match in _KEY.finditer(text, start, end):
                yield match.span()
        start = mask.find(_LONG_WORD, end)


def _private_key_lines(text: str) -> Iterator[tuple[int, int]]:
    """Line by line, so that the quotes of a key spread over several string literals stay."""
    for block in _PRIVATE_KEY.finditer(text):
        yield from (line.span() for line in _KEY_LINE.finditer(text, *block.span(1)))


def _http_credentials(text: str, lower: str) -> Iterator[tuple[int, int]]:
    for match in _SCHEME.finditer(lower):
        start, end = match.span(1)
        value = text[start:end].rstrip(".")
        in_header = "authorization" in lower[max(match.start() - 24, 0) : match.start()]
        if _is_credential(match[0], value, in_header):
            yield start, start + len(value)


def _is_credential(phrase: str, value: str, in_header: bool) -> bool:
    if is_stand_in(value):
        return False
    if in_header and len(value) >= 6 and not (value.isalpha() and value.islower() and len(value) < 16):
        return True
    if phrase.startswith("basic"):
        try:
            return len(value) >= 8 and ":" in base64.b64decode(value, validate=True).decode("ascii")
        except ValueError:
            return False
    return phrase.startswith("bearer") and (
        len(value) >= 20 or (len(value) >= 6 and any(map(str.isdigit, value)))
    )
