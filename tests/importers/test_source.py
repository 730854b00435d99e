import gzip
import io
import json
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_runs import healthy

from loudly.importers import source
from loudly.importers.files import opening
from loudly.importers.reading import read_stream
from loudly.importers.source import Source
from loudly.trace.errors import Unreadable
from loudly.trace.runfile import to_document

VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
DOCUMENTS = [json.dumps(to_document(healthy(run_id=f"r{number}"))) for number in range(12)]


def read(data):
    return read_stream(io.BytesIO(data), "-")


@given(
    st.lists(VALUES, max_size=12),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 50),
)
def test_items_and_their_lines_do_not_depend_on_where_chunks_end(values, array, encoding, newline, chunk):
    items = [{"padding": "x" * 1000}, *(values if array else [{"v": value} for value in values])]
    texts = [json.dumps(item, ensure_ascii=False) for item in items]
    text = "[" + ",\n\n".join(texts) + "]" if array else "\n\n".join(texts)
    content = Source("-", text.replace("\n", newline).encode(encoding))
    with patch.object(source, "CHUNK", chunk):
        assert content.head == items[:8]
        for _ in range(2):
            found = [(item.value, item.line) for item in content.items()]
            assert found == [(item, 2 * number + 1) for number, item in enumerate(items)]
        assert [record.value for record in content.records] == ([items] if array else items)
    assert not content.notes


@given(st.integers(0, 3000), st.binary(max_size=5), st.integers(0, 3000))
def test_damage_is_never_a_crash(at, noise, length):
    data = f"[{','.join(DOCUMENTS[:3])}]".encode()
    content = Source("-", data[:at] + noise + data[at + length :])
    assert len(content.head) <= 8
    try:
        list(content.items())
    except Unreadable as error:
        assert error.reason.startswith("line ")


def test_an_array_that_is_cut_off_keeps_its_whole_elements():
    runs = list(read(("[" + ",\n".join(DOCUMENTS))[:-20].encode()))
    assert len(runs) == 11
    assert runs[-1].notes == ["line 12: the last record is cut off, and was left out"]


def test_runs_before_a_broken_line_are_kept():
    found = []
    with pytest.raises(Unreadable, match="line 13, column 2"):
        for run in read("\n".join([*DOCUMENTS, "{oops}", *DOCUMENTS]).encode()):
            found.append(run.id)
    assert len(found) == 12


def test_a_large_array_is_never_held_whole():
    content = Source("-", json.dumps([{"text": "x" * 10_000}] * 3000).encode())
    tracemalloc.start()
    count = sum(1 for _ in content.items())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3000
    assert peak < content.size / 3


def test_piped_content_that_goes_to_disk(monkeypatch):
    data = "\n".join(DOCUMENTS).encode()
    expected = list(read(data))
    monkeypatch.setattr(opening, "IN_MEMORY", 100)
    assert list(read(data)) == list(read(gzip.compress(data))) == expected


def test_gzip_that_is_cut_damaged_or_a_bomb():
    packed = gzip.compress("\n".join(DOCUMENTS).encode())
    assert "cut off" in list(read(packed[:-9]))[-1].notes[0]
    with pytest.raises(Unreadable, match="gzip data is damaged"):
        list(read(packed[:-8] + bytes(8)))
    with pytest.raises(Unreadable, match="times its size"):
        list(read(gzip.compress(b" " * 2**22) * 20))
