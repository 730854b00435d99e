import os
import subprocess
import sys
import zlib
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from loudly.settings import Privacy
from loudly.trace.capture import MAX_STORED, Capture
from loudly.trace.cutting import cut
from loudly.trace.hashing import data_hash, text_hash
from loudly.values import TAG, decode, encode, to_text
from loudly.values.tags import base64_text

KEY = "sk-" + "a1B2c3D4" * 5


class Quiet:
    def __init__(self, state):
        self.state = state

    def __repr__(self):
        return "Quiet"


class Rude(Quiet):
    def __repr__(self):
        raise RuntimeError(KEY)


@dataclass(slots=True)
class Slotted:
    state: object


@pytest.fixture
def warned():
    return []


@pytest.fixture
def capture(warned):
    return Capture(Privacy(), warned.append)


def cyclic(item):
    value = [item]
    value.append(value)
    return value


def nested(item, wrap=lambda inner: [inner]):
    for _ in range(300):
        item = wrap(item)
    return item


def test_an_ordinary_value_is_stored_whole(capture, warned):
    value = {"a": (1, b"x")}
    stored = capture.value(value)
    assert (decode(stored.data), stored.hash, stored.marks) == (value, data_hash(encode(value)), ())
    assert capture.text("né") == ("né", text_hash("né"), 2, ())
    assert not warned


@pytest.mark.parametrize("text", ["", "plain", "né", "a\ud800", KEY])
def test_a_string_hashes_alike_as_text_and_as_value(capture, text):
    assert capture.text(text).hash == capture.value(text).hash == text_hash(text) == data_hash(text)
    msgspec.json.encode([capture.text(text), capture.value(text), capture.scrub(text)])


def test_order_counts_only_where_it_counts_for_equality(capture):
    assert capture.value({"a": 1, "b": {1: 0, 2: 0}}).hash == capture.value({"b": {2: 0, 1: 0}, "a": 1}).hash
    assert capture.value({0, 8}).hash == capture.value({8, 0}).hash
    different = [1, "1", 1.0, True, [1, 2], [2, 1], (1, 2), OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)]
    assert len({capture.value(value).hash for value in different}) == len(different)


def test_hashes_are_the_same_in_another_process():
    program = """
from loudly.settings import Privacy
from loudly.trace.capture import Capture
class Thing: pass
thing = Thing()
thing.names = set("abcdefgh")
print(Capture(Privacy()).value([set("abcdefgh"), thing]).hash)
"""
    hashes = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(hashes) == 1


@pytest.mark.parametrize(
    "make", [Quiet, Rude, Slotted, cyclic, ValueError, lambda n: Quiet(cyclic(Quiet(n))), lambda n: lambda: n]
)
def test_objects_hash_by_their_state(capture, make):
    one, same, other = (capture.value(make(state)) for state in (1, 1, 2))
    assert one.hash == same.hash != other.hash
    assert "opaque" in one.marks


@pytest.mark.parametrize("make", [lambda n: (n for _ in "x"), nested, lambda n: nested(n, Quiet)])
def test_state_that_cannot_be_seen_never_hashes_alike(capture, make):
    assert capture.value(make(1)).hash != capture.value(make(2)).hash


def test_hashing_runs_no_pickling_hook_and_consumes_no_iterator(capture):
    class Response(Quiet):
        def __getstate__(self):
            self.state = "read"

    response, numbers = Response("unread"), iter([1, 2])
    capture.value([response, numbers])
    assert (response.state, list(numbers)) == ("unread", [1, 2])


@pytest.mark.parametrize("make", [str, str.encode, lambda text: [text], lambda text: {"a": (text,)}])
def test_a_huge_value_is_cut_and_hashed_whole(capture, warned, make):
    one, other = (capture.value(make("é " * 600_000 + end)) for end in "ab")
    assert one.data == other.data
    assert one.hash != other.hash
    assert one.marks == ("cut",)
    assert MAX_STORED / 2 < len(msgspec.json.encode(one.data)) <= MAX_STORED + 2
    assert one.size > MAX_STORED
    assert warned


@pytest.mark.parametrize("mode", ["RGBA", "P", "1"])
def test_large_images_are_deflated_and_keep_their_hash(capture, mode):
    image = Image.new(mode, (3000, 2100) if mode == "1" else (1200, 900))
    image.paste(1, (5, 5, 400, 300))
    value = {"charts": (image, image.copy())}
    stored = capture.value(value)
    assert (stored.marks, stored.hash) == ((), data_hash(encode(value)))
    assert [each.tobytes() for each in decode(stored.data)["charts"]] == [image.tobytes()] * 2


def test_an_image_that_would_not_fit_or_inflate_is_cut(capture):
    noise = Image.frombytes("L", (1200, 1000), np.random.default_rng(0).bytes(1_200_000))
    for image in noise, Image.new("1", (6000, 6000)):
        assert capture.value(image).marks == ("cut",)


@pytest.mark.parametrize(("mode", "size", "count"), [("L", 6000, 1), ("1", 6000, 1), ("L", 3000, 4)])
def test_deflated_images_cannot_fill_the_readers_memory(mode, size, count):
    pixels = base64_text(zlib.compress(Image.new(mode, (size, size)).tobytes(), 1))
    image = {TAG: "image", "mode": mode, "size": [size, size], "base64": pixels, "deflated": True}
    with pytest.raises(ValueError, match="far more memory"):
        decode([image] * count)


def test_a_cut_leaves_no_half_of_a_secret(capture):
    text = " " * (MAX_STORED - 12) + KEY + " " * 100
    for stored in capture.text(text), capture.value([text[4:]]):
        assert "sk-a1" not in to_text(stored.data)
        assert stored.marks == ("redacted", "cut")


def test_small_arguments_survive_beside_a_huge_one(capture):
    stored = capture.arguments({"content": "x " * MAX_STORED, "path": "notes.txt"})
    assert (list(stored.data), stored.data["path"]) == (["content", "path"], "notes.txt")


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.text() | st.integers() | st.binary(),
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
        max_leaves=15,
    ),
    st.integers(2, 200),
)
def test_cut_data_fits_and_decodes(value, room):
    data = cut(encode(value), room)
    assert len(msgspec.json.encode(data)) <= room
    decode(data)


def test_arguments_are_by_name_whatever_the_names(capture):
    assert capture.arguments({TAG: 1, 2: 2, "2": 3}).data == {"$t_": 1, "2": 2, "2_": 3}


@pytest.mark.parametrize(
    "value", [cyclic(1), b"\xff\xfe", Rude(1), nested(1)], ids=lambda v: type(v).__name__
)
def test_an_awkward_value_warns(capture, warned, value):
    msgspec.json.encode(capture.arguments({"value": value}))
    assert warned
    assert KEY not in str(warned)


def test_a_raising_warning_or_a_wrong_argument_does_not_escape():
    capture = Capture(Privacy(), lambda message: 1 / 0)
    assert capture.value(cyclic(1)).marks == ("opaque",)
    assert capture.arguments(None).data == {}
    assert capture.text(None).data == "None"


@pytest.mark.parametrize(
    "value",
    [
        KEY.encode(),
        b"\xff " + KEY.encode(),
        KEY.encode("utf-16-le"),
        np.frombuffer(KEY.encode(), "u1"),
        np.array([KEY]),
        np.array([KEY.encode()]),
        f"\ud800 {KEY}",
        {(KEY,): 1},
        Slotted(KEY),
        pd.DataFrame({"note": [KEY]}),
        pd.Series([KEY], dtype="category"),
        pd.DataFrame({"password": ["a1B2"]}),
        pd.DataFrame({"password": ["a1B2"]}, dtype="category"),
        pd.Series({"user": "ann", "password": "a1B2"}),
        {"password": b"a1B2"},
        {"password": b"\xffa1B2"},
        {"password": "a1B2", 1: 2},
        namedtuple("Login", "password")("a1B2"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_secret_is_found_in_any_wrapping(capture, value):
    stored = capture.value(value)
    assert "redacted" in stored.marks
    assert "a1B2" not in str(stored.data) + to_text(stored.data).replace("\\x00", "")
    assert stored.hash == Capture(Privacy(hashes_only=True)).value(value).hash


def test_hashes_only_keeps_no_content(capture):
    private = Capture(Privacy(hashes_only=True, redact=("ann",)))
    stored = [private.text("a"), private.value([1]), private.arguments({"a": 1})]
    assert [(part.data, part.marks) for part in stored] == [(empty, ("omitted",)) for empty in ("", None, {})]
    assert stored[2].hash == capture.arguments({"a": 1}).hash
    assert private.scrub("ask ann") == "ask [REDACTED]"


@pytest.mark.parametrize(
    "value", [1, -(2**63), 2**63, True, None, "a", "é", "a" * 20_000, "password=hunter22x"]
)
def test_flat_arguments_are_stored_like_any_other_dict(capture, value):
    for _ in range(2):
        assert capture.arguments({"b": value, "a": 0}) == capture.value({"b": value, "a": 0})


def test_a_key_that_was_plain_is_redacted_once_it_is_known_as_a_secret(capture):
    assert capture.value({"hunter22x": 1}).marks == ()
    capture.value({"password": "hunter22x"})
    assert capture.value({"hunter22x": 1}).data == {"[REDACTED]": 1}
