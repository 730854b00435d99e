"""The host's reader of the worker's messages, and the cap on prints."""

import json
import pickle
import random
from datetime import date
from decimal import Decimal

import pytest

from loudly import values
from loudly.sandbox import wire
from loudly.sandbox.messages import Call, Done, Message, read_message
from loudly.sandbox.prints import Prints

VALUE = {"a": (1, 2.5, b"\xff"), 3: {date(2024, 2, 29)}, "c": [Decimal("1.10"), "é\ud800", 10**30]}
FRAMES = [
    wire.for_host("done", value=values.encode(VALUE)),
    wire.for_host("done", error={"kind": "runtime", "message": "no", "error_type": "KeyError", "line": 2}),
    wire.for_host("call", number=1, tool="t", args=[values.encode(VALUE)], kwargs={"$t": 1}),
    wire.for_host("ready", snapshot=True),
    wire.for_host("took-over", stack="", lost_threads=False),
]
ODD = [None, True, -1, 2**70, 1e308, "", "done", "tuple", "ndarray", [], [[]], {}, {"$t": "set"}, {"$t": 1}]


def read_stream(data, rng):
    frames, messages = wire.Frames(), []
    while data:
        size = rng.randint(1, 200)
        frames.feed(data[:size])
        data = data[size:]
        while (body := frames.pop()) is not None:
            messages.append(read_message(body))
    return messages


@pytest.mark.parametrize("seed", range(5))
def test_messages_arrive_whole_however_the_stream_is_cut(seed):
    messages = read_stream(b"".join(FRAMES), random.Random(seed))
    assert len(messages) == len(FRAMES)
    assert messages[0] == Done(VALUE)
    assert messages[2] == Call(1, "t", [VALUE], {"$t": 1})


@pytest.mark.parametrize("fed", range(0, 16, 3))
@pytest.mark.parametrize("unfed", [4, 9, 40])
def test_a_skipped_message_leaves_the_next_one_whole(fed, unfed):
    stream, frames = wire.frame(b"skip this", 99) + wire.frame(b"next", 99), wire.Frames()
    frames.feed(stream[:fed])
    frames.skip(stream[fed : fed + unfed])
    for byte in stream[fed + unfed :]:
        frames.feed(bytes([byte]))
    assert (frames.pop(), frames.pop()) == (b"next", None)


def with_broken_bytes(frame, rng):
    data = bytearray(frame)
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(data))
        data[place : place + rng.choice([1, 1, 1, 5])] = rng.randbytes(rng.choice([1, 1, 1, 0, 5]))
    return bytes(data)


def with_odd_parts(frame, rng):
    def mutate(node):
        if rng.random() < 0.06:
            return rng.choice(ODD)
        if isinstance(node, dict):
            return {key: mutate(part) for key, part in node.items() if rng.random() > 0.02}
        return [mutate(part) for part in node] if isinstance(node, list) else node

    return wire.frame(json.dumps(mutate(json.loads(frame[4:]))).encode(), wire.MAX_MESSAGE_BYTES)


@pytest.mark.parametrize("damage", [with_broken_bytes, with_odd_parts])
def test_a_damaged_stream_gives_messages_or_malformed_and_nothing_else(damage):
    rng, accepted, refused = random.Random(3), 0, 0
    for _ in range(5000):
        try:
            messages = read_stream(damage(rng.choice(FRAMES), rng), rng)
        except wire.Malformed:
            refused += 1
        else:
            assert all(isinstance(message, Message) for message in messages)
            accepted += len(messages)
    assert accepted > 20
    assert refused > 1000


@pytest.mark.parametrize(
    "body",
    [
        b"",
        pickle.dumps({"type": "done"}),
        b'{"type":"done","value":' + b"[" * 100_000 + b"]" * 100_000 + b"}",
        b'{"type":"done","value":' + b"9" * 100_000 + b"}",
        b'{"type":"done","value":"\xff"}',
        b'{"type":"done","error":{"kind":"fine","message":""}}',
    ],
    ids=["empty", "pickle", "deep", "long number", "not utf-8", "unknown kind"],
)
def test_what_is_no_message_is_malformed(body):
    with pytest.raises(wire.Malformed):
        read_message(body)


def test_a_pickle_beside_a_value_is_ignored():
    part = {"$t": "opaque", "type": "X", "repr": "x", "pickle": pickle.dumps(5, 0).decode()}
    assert isinstance(read_message(wire.for_host("done", value=part)[4:]).value, values.Opaque)


def test_an_oversized_message_is_refused_by_its_header():
    frames = wire.Frames()
    frames.feed((wire.MAX_MESSAGE_BYTES + 1).to_bytes(4, "big"))
    with pytest.raises(wire.Malformed, match="cap"):
        frames.pop()


@pytest.mark.parametrize("limit", [0, 1, 7, 50, 1000])
def test_prints_keep_the_start_and_the_end(limit):
    rng = random.Random(limit)
    for length in (0, limit, limit + 1, 300):
        text, prints = "".join(rng.choices("abé€\n", k=length)), Prints(limit)
        data = text.encode()
        for start in range(0, len(data), 5):
            prints.feed(data[start : start + 5])
        if length > limit:
            gap = f"\n[... {length - limit:,} characters of output were truncated ...]\n"
            text = text[: limit - limit // 2] + gap + text[length - limit // 2 :]
        assert prints.take() == text
        assert prints.take() == ""
