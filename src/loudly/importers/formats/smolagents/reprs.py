"""Steps and messages that were saved with `str` or `repr`. The text is parsed, and never evaluated.

`ast` will not do: a repr holds `<MessageRole.USER: 'user'>`, pictures, tables and whatever else code returns.
"""

import re
import warnings
from contextlib import suppress
from typing import Any

_CLASSES = r"(?:SystemPrompt|Task|Planning|Action|FinalAnswer|Notice)Step|ChatMessage"
_ITEM = rf"(?:(?:{_CLASSES})\(\w+=|\{{'(?:role|task|system_prompt|step|step_number|model_input_messages)': )"
_OPENING = re.compile(rf"\s*(?:\[\s*)?{_ITEM}")
_BETWEEN_ITEMS = re.compile(r"[\s,\[\]]*")
_NEXT_ITEM = re.compile(rf"(?<=\)),?\s+(?=(?:{_CLASSES})\(\w+=)")
_AFTER_OUTPUT = re.compile(rf",\s+(?:token_usage|is_final_answer)=|\)(?:\]?,?\s+\[?{_ITEM}|\]?\s*\Z)")
_STRING = r"""'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+\""""
_TOKEN = re.compile(
    rf"""(?P<string>{_STRING})
    |<[\w.]+:\ (?P<enum>{_STRING})>
    |(?P<opening>[\[{{]|[\w.]*+\()
    |<[^<>\n]{{0,300}}>|[\w.+-]+|[^\])}}]""",
    re.X,
)
_KEYWORD = re.compile(r"(\w+)=")
_LINE = re.compile(r".*")
_SPACE = re.compile(r"\s*")
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_CONSTANTS = {"None": None, "True": True, "False": False}
_NUMBER = re.compile(r"-?\d{1,300}(\.\d+)?(e[+-]?\d{1,2})?")


class Unparsed(str):
    """The text of a step or message that could not be parsed."""


def is_repr(value: Any) -> bool:
    return isinstance(value, str) and bool(_OPENING.match(value))


def parse_items(text: str) -> list[Any]:
    """The steps or messages in the text. An object becomes the dict of its fields."""
    parser, items = _Parser(text), []
    while parser.skip(_BETWEEN_ITEMS) < len(text):
        start = parser.at
        try:
            items.append(parser.term())
        except (ValueError, RecursionError):
            following = _NEXT_ITEM.search(text, max(start + 1, parser.at - 1))
            parser.at = following.end() if following else len(text)
            items.append(None)
        if not isinstance(items[-1], dict):
            items[-1] = Unparsed(text[start : parser.at])
    return items


def parse_value(text: str) -> Any:
    """The value that the text starts with, or None."""
    with suppress(ValueError, RecursionError):
        return _Parser(text).term()
    return None


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self.at = 0

    def skip(self, pattern: re.Pattern[str]) -> int:
        if found := pattern.match(self._text, self.at):
            self.at = found.end()
        return self.at

    def term(self) -> Any:
        token = _TOKEN.match(self._text, self.at)
        if token is None:
            raise ValueError("the text ends, or a bracket has no partner")
        self.at = token.end()
        if quoted := token["string"] or token["enum"]:
            return _unquoted(quoted)
        if token[0] in ("'", '"'):
            # The rest of the line is the inside of a string, which must not be taken for steps.
            self.skip(_LINE)
            raise ValueError("a string is cut off")
        if token["opening"]:
            return self._bracketed(token)
        if number := _NUMBER.fullmatch(token[0]):
            return float(token[0]) if number.lastindex else int(token[0])
        return _CONSTANTS.get(token[0], token[0])

    def _value(self, ends: str) -> Any:
        """Several terms in a row, such as `2*sqrt(3)`, stay text."""
        start = self.skip(_SPACE)
        value = self.term()
        end, is_lone = self.at, True
        while not self._text.startswith(tuple(ends), self.skip(_SPACE)):
            self.term()
            end, is_lone = self.at, False
        return value if is_lone else self._text[start:end]

    def _bracketed(self, opening: re.Match[str]) -> Any:
        name, closer = opening[0][:-1], _CLOSERS[opening[0][-1]]
        items: list[Any] = []
        fields: dict[str, Any] = {}
        while not self._text.startswith(closer, self.skip(_SPACE)):
            if name and (keyword := _KEYWORD.match(self._text, self.at)):
                self.at = keyword.end()
                is_output = (name, keyword[1]) in (
                    ("ActionStep", "action_output"),
                    ("FinalAnswerStep", "output"),
                )
                fields[keyword[1]] = self._output() if is_output else self._value(",)")
            else:
                items.append(self._value(",:}" if closer == "}" else "," + closer))
                if self._text.startswith(":", self.at):
                    self.at += 1
                    key = str(items.pop())
                    fields[key] = self._value(",}")
            self.at += self._text.startswith(",", self.at)
        self.at += 1
        if name.endswith(("Error", "Exception")) and not fields:
            return {"type": name, "message": str(items[0]) if items else name}
        if name and (items or not fields):
            return self._text[opening.start() : self.at]
        return fields if fields or (closer == "}" and not items) else items

    def _output(self) -> Any:
        """What code returned prints as it likes, with odd quotes and brackets. What follows shows its end."""
        start = self.at
        string = _TOKEN.match(self._text, start)
        end = _AFTER_OUTPUT.search(self._text, string.end() if string and string["string"] else start)
        if end is None:
            self.at = len(self._text)
            raise ValueError("the step does not end")
        self.at = end.start()
        text = self._text[start : self.at]
        inner = _Parser(text)
        with suppress(ValueError, RecursionError):
            value = inner.term()
            if inner.at == len(text) and not (isinstance(value, dict) and text.endswith(")")):
                return value
        return text


def _unquoted(quoted: str) -> str:
    if "\\" not in quoted:
        return quoted[1:-1]
    # An odd escape in the text is no business of the reader's.
    with warnings.catch_warnings(action="ignore"):
        return quoted[1:-1].encode("latin-1", "backslashreplace").decode("unicode_escape")
