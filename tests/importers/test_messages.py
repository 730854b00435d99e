import copy
import json
import random

import pytest

from loudly.importers.messages import (
    Request,
    read_message,
    read_messages,
    read_reply,
    read_tools,
    results_by_id,
    system_prompt,
    task_text,
    text_of,
)

CITY = {"city": "Oslo"}
FUNCTION = {"name": "weather", "arguments": json.dumps(CITY)}
TEXT = {"type": "text", "text": "Looking."}
USE = {"type": "tool_use", "id": "c", "name": "weather", "input": CITY}
CHAT = {"role": "assistant", "content": "Looking.", "tool_calls": [{"id": "c", "function": FUNCTION}]}
LANGCHAIN = {"content": [TEXT, USE], "tool_calls": [{"id": "c", "name": "weather", "args": CITY}]}
SERIALISED = {"lc": 1, "type": "constructor", "id": ["langchain", "AIMessage"], "kwargs": LANGCHAIN}
GEMINI = {
    "role": "model",
    "parts": [
        {"text": "Hm.", "thought": True},
        {"text": "Looking."},
        {"functionCall": {"id": "c", "name": "weather", "args": CITY}},
    ],
}
BEDROCK = {
    "role": "assistant",
    "content": [{"text": "Looking."}, {"toolUse": {"toolUseId": "c", "name": "weather", "input": CITY}}],
}
ITEMS = [
    {"type": "reasoning"},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
    {"type": "function_call", "id": "item", "call_id": "c", **FUNCTION},
]
MESSAGES = {
    "openai": CHAT,
    "anthropic": {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, TEXT, USE]},
    "genai": {
        "role": "assistant",
        "parts": [{"type": "text", "content": "Looking."}, {"type": "tool_call", "id": "c", **FUNCTION}],
    },
    "openinference": {
        "message": {
            "role": "assistant",
            "contents": [{"message_content": TEXT}],
            "tool_calls": [{"tool_call": {"id": "c", "function": FUNCTION}}],
        }
    },
    "langchain": {"type": "ai", **LANGCHAIN},
    "langchain serialised": SERIALISED,
    "langchain history": {"type": "ai", "data": LANGCHAIN},
    "gemini": GEMINI,
    "bedrock": BEDROCK,
}
ENVELOPES = {
    "choices": {"choices": [{"message": CHAT}, {"message": {"content": "Another."}}]},
    "responses": {"object": "response", "text": {"format": {"type": "text"}}, "output": ITEMS},
    "generations": {"generations": [[{"text": "Looking.", "message": SERIALISED}]]},
    "candidates": {"candidates": [{"content": GEMINI}]},
    "converse": {"output": {"message": BEDROCK}},
    "state": {"messages": [{"role": "user", "content": "Weather?"}, CHAT]},
}
RESULTS = {
    "openai": {"role": "tool", "tool_call_id": "c", "content": "rain"},
    "responses": {"type": "function_call_output", "id": "item", "call_id": "c", "output": "rain"},
    "anthropic": {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c", "content": "rain"}],
    },
    "genai": {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "rain"}]},
    "langchain": {"type": "tool", "id": "own", "tool_call_id": "c", "content": "rain"},
    "gemini": {"role": "user", "parts": [{"functionResponse": {"id": "c", "response": "rain"}}]},
}


@pytest.mark.parametrize("shape", [*MESSAGES, *ENVELOPES])
def test_every_vendors_reply_reads_the_same(shape):
    given = {**MESSAGES, **ENVELOPES}[shape]
    for message in [read_reply(given), *([read_message(given)] if shape in MESSAGES else [])]:
        assert (message.role, message.text) == ("assistant", "Looking.")
        assert message.requests == [Request("weather", CITY, "c")]
        assert message.unread == message.faults == []


def test_the_items_of_one_reply_are_joined():
    (reply,) = read_messages(ITEMS)
    assert (reply.text, reply.requests) == ("Looking.", [Request("weather", CITY, "c")])


@pytest.mark.parametrize("shape", RESULTS)
def test_every_vendors_result_reads_the_same(shape):
    (message,) = read_messages([RESULTS[shape]])
    assert (message.role, [(r.id, r.content) for r in message.results]) == ("tool", [("c", "rain")])
    assert results_by_id({"messages": [RESULTS[shape]]}) == {"c": message.results[0]}


def test_a_result_that_looks_like_blocks_is_data():
    message = read_message({"role": "tool", "content": [{"type": "function_call"}, {"type": "order"}]})
    assert message.requests == message.faults == message.unread == []
    assert message.results[0].content == [{"type": "function_call"}, {"type": "order"}]


def test_what_was_not_understood_is_listed():
    content = [TEXT, {"type": "hologram"}, {"type": "image", "data": "x"}]
    said, *odd = read_messages([{"role": "user", "content": content}, {"role": "critic"}, {"type": "spell"}])
    assert said.unread == ["the block 'hologram'"]
    assert [message.unread for message in odd] == [["the role 'critic'"], ["the item 'spell'"]]
    assert said.text == "Looking."
    assert text_of(said.parts).startswith('Looking.\n{"type": "hologram"}\n[image ')


def test_a_fault_names_its_message():
    messages = read_messages([CHAT, {"role": "assistant", "tool_calls": [{}]}, 3])
    assert [m.faults for m in messages] == [
        [],
        ["a tool call in message 2 has no name"],
        ["message 3 is not a JSON object"],
    ]


def test_a_structured_reply_stays_its_json():
    assert read_reply({"score": 3}).text == '{"score": 3}'
    assert read_reply({"role": "assistant", "content": {"text": "a", "n": 3}}).text == '{"text": "a", "n": 3}'


def test_the_task_is_the_last_turn_of_the_user():
    given = {
        "messages": [["system", "Be brief."], ["human", "Old."], CHAT, {"type": "human", "content": "New."}]
    }
    assert (task_text(given), system_prompt(given)) == ("New.", "Be brief.")


def test_every_vendors_tool_reads_the_same():
    schema = {"properties": {"city": {"type": "string"}, "unit": {}}, "required": ["city"]}
    tools = read_tools(
        [
            {"type": "function", "function": {"name": "weather", "parameters": schema}},
            {"name": "weather", "input_schema": schema},
            json.dumps({"name": "weather", "inputSchema": json.dumps(schema)}),
        ]
    )
    inputs = {"city": {"type": "string"}, "unit": {"type": "any", "nullable": True}}
    assert [(tool.name, tool.inputs) for tool in tools] == [("weather", inputs)] * 3


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def test_no_value_in_any_place_makes_the_reader_raise():
    chance = random.Random(0)
    shapes = [*MESSAGES.values(), *ENVELOPES.values(), *RESULTS.values()]
    for _ in range(2000):
        given = copy.deepcopy(chance.choice(shapes))
        holder, key = chance.choice(list(places(given)))
        holder[key] = chance.choice([None, 0, True, "", "{", [], {}, [None], [[1]], {"type": []}, USE])
        for message in [read_reply(given), *read_messages([given])]:
            assert isinstance(message.text + text_of(message.parts), str)
            assert all(
                request.name and isinstance(request.name + request.id, str) for request in message.requests
            )
