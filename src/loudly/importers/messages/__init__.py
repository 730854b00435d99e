"""The one reader of messages: any vendor's message, reply or prompt in, `Message`s out.

It reads OpenAI's chat messages and Responses items, Anthropic's and Bedrock's blocks, the parts of Gemini and
OTel GenAI, LangChain's messages, and OpenInference's once their dotted keys are nested again. Nothing here
raises: what was malformed or not understood is listed on the message.

To read a further shape, add a line to a table: a kind of content in `blocks.py`, a role or an envelope in
`reader.py`, a reason why a reply ended in `endings.py`.
"""

from loudly.importers.messages.blocks import text_of, unwrapped
from loudly.importers.messages.endings import add_ending
from loudly.importers.messages.message import Message, Request, Result, SubAgent
from loudly.importers.messages.prompts import (
    offered_tools,
    read_prompt,
    results_by_id,
    system_prompt,
    task_text,
    user_text,
)
from loudly.importers.messages.reader import (
    read_message,
    read_messages,
    read_reply,
    read_response,
    role_named,
)
from loudly.importers.messages.tools import read_tools, tool_arguments

__all__ = [
    "Message",
    "Request",
    "Result",
    "SubAgent",
    "add_ending",
    "offered_tools",
    "read_message",
    "read_messages",
    "read_prompt",
    "read_reply",
    "read_response",
    "read_tools",
    "results_by_id",
    "role_named",
    "system_prompt",
    "task_text",
    "text_of",
    "tool_arguments",
    "unwrapped",
    "user_text",
]
