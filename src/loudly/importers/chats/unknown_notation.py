"""Signs that a reply acts in a notation that no reader knows, so that its calls are unknown and not 0."""

import re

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
      | (?:exit(?:[_ ]?code|\ status)?|return[_ ]?code)[:= ]++-?\d
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def seems_to_act(reply: Message, following: Message | None) -> bool:
    """Whether a reply in which no call was found looks like one, or is answered like one."""
    if reply.requests or (following and following.role == "rejection"):
        return False
    is_answered = following is not None and following.role == "user" and _RESULT.match(following.text)
    return bool(is_answered or _CALL.search(reply.text))
