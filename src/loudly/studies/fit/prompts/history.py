"""A prompt history, and the names by which its formats mark a prompt and a speaker."""

from typing import NamedTuple

MAX_BYTES = 50_000_000
# Column names and JSON keys. The second group counts only where none of the first is there.
PROMPT_NAMES = (
    ("prompt", "prompts", "userprompt", "prompttext", "usermessage", "userinput"),
    ("question", "query", "task", "instruction", "request", "input", "message", "content", "text"),
)
ROLE_KEYS = ("role", "from", "sender", "speaker", "author", "type")
USERS = ("user", "human", "customer")
OTHERS = ("assistant", "ai", "gpt", "model", "bot", "agent", "system", "developer", "tool", "function")


class Prompt(NamedTuple):
    text: str
    # Such as "line 3".
    place: str
    # The turns of one chat share a number.
    conversation: int | None = None


class History(NamedTuple):
    source: str
    prompts: list[Prompt]
    # How the file was divided, so that a wrong guess can be seen.
    read_as: str
    notes: list[str]
