"""Prompts in JSON: the user's turns of each chat, or a field of each record."""

from typing import Any

from loudly.importers.source import Source
from loudly.studies.csv_table import plain_name
from loudly.studies.fit.prompts.history import OTHERS, PROMPT_NAMES, ROLE_KEYS, USERS, Prompt


def from_json(source: Source) -> list[Prompt]:
    if source.text.lstrip()[:1] not in ("", "[", "{", '"'):
        raise source.unreadable("it does not begin as JSON: take out the comment or fence before it")
    prompts: list[Prompt] = []
    try:
        for record in source.items():
            value = record.value
            for turns in [[value]] if isinstance(value, str) else _chats(value) or [_field(value)]:
                chat = len(prompts)
                for text in filter(str.strip, turns):
                    prompts.append(Prompt(text, f"prompt {len(prompts) + 1}", chat))
    except RecursionError:
        raise source.unreadable("its JSON is nested too deeply") from None
    return prompts


def _role(value: Any) -> str | None:
    for key in ROLE_KEYS if isinstance(value, dict) else ():
        role = value.get(key)
        role = role.get("role") if isinstance(role, dict) else role
        if isinstance(role, str) and (key == "role" or plain_name(role) in USERS + OTHERS):
            return plain_name(role)
    return None


def _chats(value: Any) -> list[list[str]]:
    """The user's turns of each conversation, wherever in the value it stands."""
    if role := _role(value):
        return [[_words(value)] if role in USERS else []]
    if isinstance(value, dict) and isinstance(value.get("mapping"), dict):
        # ChatGPT's export keeps each message in a node.
        value = [node.get("message") for node in value["mapping"].values() if isinstance(node, dict)]
    if isinstance(value, list) and any(map(_role, value)):
        return [[_words(message) for message in value if _role(message) in USERS]]
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [chat for child in children for chat in _chats(child)]


def _words(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_words, value))
    if isinstance(value, dict) and value.get("type") not in ("tool_result", "tool-result"):
        keys = ("content", "text", "parts", "value", "message", "data")
        return next((_words(value[key]) for key in keys if value.get(key)), "")
    return value if isinstance(value, str) else ""


def _field(value: Any) -> list[str]:
    """The prompt of a record that is no chat, such as `{"prompt": "..."}`."""
    fields = {plain_name(key): each for key, each in value.items()} if isinstance(value, dict) else {}
    found: Any = next((fields[name] for names in PROMPT_NAMES for name in names if fields.get(name)), [])
    each = found if isinstance(found, list) else [found]
    return [text for one in each for text in ([one] if isinstance(one, str) else _field(one))]
