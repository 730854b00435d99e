"""Signs that a reply acts in a notation that no reader knows, so that its calls are unknown and not 0."""

import re

from loudly.importers.json_values import as_dict, decoded
from loudly.importers.messages import Message

_ACTS = r"(?:tool|function|invoke|action|execute|command|bash|shell|call)"
# At the start of a line, since prose may well speak of such markup.
_CALL = re.compile(
    rf"""^[ \t]*+(?:
        <[|\uff5c]?(?:\w{{1,20}}[:_])?{_ACTS}s?(?![a-z])
      | \[{_ACTS}s?[_ ](?:call|use|request)
      | \{{\s*+"(?:name|tool|tool_name|function|action)":\s*+"[^"\n]*+",
        \s*+"(?:arguments|args|parameters|input|tool_input|action_input)":
    )""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_RESULT = re.compile(
    rf"""\s*+(?:
        [<\[](?:{_ACTS}s?[_ ]?)?(?:results?|response|output|observation|stdout|returncode)\b
      | (?:observation|stdout|stderr|(?:{_ACTS}|execution|code)[_ ](?:results?|response|output))
        (?:\s*+:|\ (?:of|from)\ )
      | (?:the\ output\ of\ the\ \w++|(?:new\ )?terminal\ output|command\ \S++\ returned):
      | \[[^\]\n]++\]\ result:
      | (?:exit(?:[_ ]?code|\ status)?|return[_ ]?code)[:= ]++-?\d
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_THOUGHT = re.compile(r"^[ \t*]*+(?:thought|think)(?: \d++)?\**+:", re.IGNORECASE | re.MULTILINE)
_ACTION = re.compile(r"^[ \t*]*+(?:action|act)(?: \d++)?\**+:", re.IGNORECASE | re.MULTILINE)
_ACTION_KEY = re.compile(rf"{_ACTS}s?(?:_name|_calls?)?")
_CLOSING_TAG = re.compile(r"</\w++>\Z")
_OPENING_TAG = re.compile(r"\s*+<\w++>")
_CODE = re.compile(r"^```(?:bash|sh|shell|py|python)$", re.MULTILINE)
# Two words in a row, one word alone, or a script that sets no spaces.
_PROSE = re.compile(r"[a-z][,.:;!?]*+ [a-z]|\A\W*+[a-z']++\W*+\Z|[^\x00-\x7f]", re.IGNORECASE)
_OWN_RESULT = re.compile(
    r"^```\s*+```output$|</\w++>\s*+<(?:information|observation|output|tool_(?:response|result|output))>",
    re.MULTILINE,
)
_OBSERVATION = re.compile(r"^Observation(?: \d++)?:", re.MULTILINE)


def shows_results(reply: Message) -> bool:
    """Whether actions and what came of them are written into one reply, as a harness may save a whole run."""
    if reply.requests or reply.unread:
        return False
    text = reply.text
    return bool(_OWN_RESULT.search(text) or (_OBSERVATION.search(text) and _ACTION.search(text)))


def seems_to_act(reply: Message, following: Message | None) -> bool:
    """Whether a reply in which no call was found looks like one, or is answered like one."""
    if reply.requests or (following and following.role == "rejection"):
        return False
    text = reply.text
    if _CALL.search(text):
        return True
    return following is not None and following.role == "user" and _is_exchange(text.rstrip(), following.text)


def _is_exchange(reply: str, response: str) -> bool:
    """Whether the two read as an action and a program's report on it."""
    if _RESULT.match(response) or _is_json_action(reply):
        return True
    if _ACTION.search(reply) and _THOUGHT.search(reply):
        return True
    if _CLOSING_TAG.search(reply[-80:]):
        return bool(_OPENING_TAG.match(response))
    return bool(reply.endswith("```") and _CODE.search(reply) and not _PROSE.search(response))


def _is_json_action(reply: str) -> bool:
    """An object that names an action. One that also has words for a person only proposes it."""
    fields = as_dict(decoded(reply.removeprefix("```json").strip("`\n ")))
    return "message" not in fields and any(_ACTION_KEY.fullmatch(key) and fields[key] for key in fields)
