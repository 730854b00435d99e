import gzip
import io
import json
import lzma
import random

import msgspec
import pytest

from loudly.importers.files import opening
from loudly.importers.reading import read_runs, read_stream
from loudly.importers.registry import detect
from loudly.importers.source import CHUNK, Source
from loudly.trace.errors import NotATrace, Unreadable


def memory(task):
    step = {
        "step_number": 1,
        "model_output": "",
        "code_action": "1",
        "action_output": "é",
        "is_final_answer": True,
    }
    return [{"task": task}, step]


LINES = "".join(json.dumps(memory(task), ensure_ascii=False) + "\n" for task in ("one", "two"))
SAVED = [
    lambda text: text.encode("utf-8-sig"),
    lambda text: text.encode("utf-16"),
    lambda text: text.encode("utf-16-be"),
    lambda text: text.encode("utf-32"),
    lambda text: ("\n" + text).encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode(),
    lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    lambda text: text.rstrip().encode(),
    lambda text: gzip.compress(text.encode("utf-16")),
    lambda text: gzip.compress(text[:9].encode()) + gzip.compress(text[9:].encode()) + bytes(9),
]


def read(data):
    return list(read_stream(io.BytesIO(data), "-"))


def test_a_log_that_was_truncated_under_its_writer():
    assert read(bytes(64) + LINES.encode()) == read(LINES.encode())


def test_a_video_is_not_taken_for_wide_text():
    with pytest.raises(NotATrace, match="binary data"):
        read(b"\0\0\0\x18ftypmp42" + bytes(range(1, 256)))


@pytest.mark.parametrize("save", SAVED)
def test_how_a_file_was_saved_changes_nothing(save):
    assert read(save(LINES)) == read(LINES.encode())


@pytest.mark.parametrize("save", SAVED)
def test_a_run_file_and_a_dump_document(save):
    run = read(LINES.encode())[0]
    lines = "".join(msgspec.json.encode(event).decode() + "\n" for event in run.events)
    document = json.dumps({"job": "j", "run_id": run.id, "events": msgspec.to_builtins(run.events)}, indent=1)
    for text in (lines, document, json.dumps(msgspec.to_builtins(run.events))):
        assert [again.events for again in read(save(text))] == [run.events]


def test_the_id_follows_the_content_and_not_the_name(tmp_path):
    (tmp_path / "a.jsonl").write_text(LINES, encoding="utf-8")
    ids = [run.id for run in read_runs(tmp_path / "a.jsonl")]
    assert ids == [run.id for run in read(LINES.encode())]
    assert len(set(ids)) == 2


def test_a_last_record_may_be_cut_off_anywhere():
    data = LINES.encode()
    for end in range(data.index(b"\n") + 2, len(data) - 1):
        (run,) = read(data[:end])
        assert run.notes == ["line 2: the last record is cut off, and was left out"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (LINES[:40], "line 1: the JSON is cut off"),
        (LINES + "{oops}\n" + LINES, "line 3, column 2: not valid JSON"),
        (repr({"steps": memory("one")}), "single quotes"),
        ('{"a":' * 100_000, "nested too deeply"),
        (LINES + LINES.replace('"1"', "[]"), r"line 3: entry 2 .*code_action"),
    ],
    ids=["cut", "middle", "repr", "deep", "field"],
)
def test_a_broken_file_names_its_line_and_cause(data, reason):
    with pytest.raises(Unreadable, match=reason) as caught:
        read(data.encode())
    assert not isinstance(caught.value, NotATrace)


@pytest.mark.parametrize("data", [b"", b"[]", b"3", b'{"task": "x"}', b"[tool]\nx = 1", b"\x89PNG\x00\xff"])
def test_other_files_are_no_traces(data):
    with pytest.raises(NotATrace):
        read(data)


def test_a_missing_file(tmp_path):
    with pytest.raises(Unreadable, match="no such file"):
        list(read_runs(tmp_path / "absent"))


def test_the_size_limit(monkeypatch):
    monkeypatch.setattr(opening, "MAX_BYTES", 10)
    with pytest.raises(Unreadable, match="larger than the limit"):
        read(LINES.encode())
    with pytest.raises(NotATrace, match="binary"):
        read(b"\x89PNG\x00\x00" * 9)


def test_a_packed_file_says_so():
    with pytest.raises(NotATrace, match="packed with xz"):
        read(lzma.compress(LINES.encode()))


def test_run_files_that_were_joined():
    runs = read(LINES.encode())
    first, second = (msgspec.json.Encoder().encode_lines(run.events) for run in runs)
    assert [run.events for run in read(first + second)] == [run.events for run in runs]
    line = len((first + second).splitlines()) + 1
    with pytest.raises(Unreadable, match=f"line {line} is not an event"):
        read(first + second + b"{}")


@pytest.mark.parametrize("opening", ["```json\n", "// saved on Monday\n"])
def test_json_behind_a_fence_or_a_comment_says_so(opening):
    with pytest.raises(NotATrace, match="stands before the JSON"):
        read((opening + LINES).encode())


def test_a_large_binary_is_passed_over_from_its_start():
    class Watched(io.BytesIO):
        furthest = 0

        def read(self, size=-1):
            data = super().read(size)
            self.furthest = max(self.furthest, self.tell())
            return data

    file = Watched(random.Random(0).randbytes(4 * CHUNK))
    assert detect(Source("weights", file)) is None
    assert file.furthest <= CHUNK


def test_a_large_log_that_starts_with_zeros_is_no_binary():
    log = "━━━━ Step 1 ━━━━\n[Step 1: Duration 0.25 seconds]\n".encode()
    assert detect(Source("log", bytes(2 * CHUNK) + b"\n" + log)) == "smolagents-log"
