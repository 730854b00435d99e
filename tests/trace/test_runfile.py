import errno
import json
import os
import signal
import stat
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from loudly.trace.errors import Unreadable
from loudly.trace.events import (
    FORMAT_VERSION,
    Answer,
    Code,
    ModelCall,
    Note,
    RunEnd,
    RunStart,
    StepEnd,
    StepError,
    ToolCall,
    ToolResult,
)
from loudly.trace.runfile import (
    RunWriter,
    from_document,
    is_alive,
    is_run_file,
    new_run_id,
    parse_run,
    read_run,
    references,
    to_document,
)

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX processes and modes")

START = RunStart(version=FORMAT_VERSION, run_id="ab" * 16, job="job")
END = RunEnd(outcome="success", reason="answered")
PAGE = "a page of résults " * 60
CODE = "page = fetch('a long and winding address')\n" * 4
STEP = [
    ModelCall(reply=f"Thought: fetch it\n<code>\n{CODE}</code>"),
    Code(code=CODE),
    ToolResult(tool="fetch", result=PAGE),
    ToolCall(tool="save", arguments={"a.b": PAGE, "name": "x"}),
    StepEnd(output=f"Execution logs:\n{PAGE}\nLast output:\n{PAGE}"),
]
RUN = [START, *STEP, *STEP, Answer(text=PAGE), END]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store" / "runs" / "run.jsonl"


def write(path, events):
    warnings = []
    writer = RunWriter(path, warnings.append)
    for event in events:
        writer.append(event)
    writer.close()
    return writer, warnings


def lines_of(events):
    compactor = references.Compactor()
    return [compactor.line(event) for event in events]


def test_a_run_reads_back_and_holds_each_text_once(path):
    writer, warnings = write(path, RUN)
    run = read_run(path)
    assert run.events == writer.events() == RUN
    assert (run.notes, run.alive, warnings) == ([], False, [])
    assert list(run.events[4].arguments) == ["a.b", "name"]
    stored = path.read_text(encoding="utf-8")
    assert (stored.count(PAGE), stored.count("winding")) == (1, 4)


def test_run_ids_are_32_hex_digits_and_differ():
    assert len(bytes.fromhex(new_run_id())) == 16
    assert new_run_id() != new_run_id()


texts = st.lists(st.sampled_from([PAGE, CODE, "x" * 100, "\n", "\u2028", '"', "😀"]), max_size=3).map("".join)
values = texts | st.lists(texts, max_size=2) | st.dictionaries(st.sampled_from(["refs", "defs"]), texts)
any_event = st.one_of(
    st.builds(ModelCall, reply=texts),
    st.builds(Code, code=texts),
    st.builds(
        ToolCall, tool=st.just("t"), arguments=st.dictionaries(st.sampled_from(["", "a", "."]), values)
    ),
    st.builds(ToolResult, tool=st.just("t"), result=values),
    st.builds(
        StepEnd, output=texts, error=st.none() | st.builds(StepError, message=texts, hash=st.just("h"))
    ),
    st.builds(Answer, text=texts, value=values),
)


@given(st.lists(any_event, max_size=25), st.sampled_from([1, 3, 4096]))
def test_any_events_read_back_however_little_the_writer_remembers(monkeypatch, events, remembered):
    monkeypatch.setattr(references, "MAX_REMEMBERED_COUNT", remembered)
    assert parse_run(lines_of([START, *events])).events == [START, *events]


def test_the_writers_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(references, "MAX_REMEMBERED_SIZE", 50_000)
    compactor = references.Compactor()
    tracemalloc.start()
    for number in range(2000):
        compactor.line(ToolResult(tool="t", result=f"{number}{PAGE}"))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 300_000


def test_a_file_cut_at_any_byte_gives_the_finished_events():
    lines = lines_of(RUN)
    data = b"".join(lines)
    for cut in range(len(lines[0]), len(data)):
        run = parse_run(data[:cut].splitlines())
        assert run.events == RUN[: data[: cut + 1].count(b"\n")]
        assert bool(run.notes) == (b"\n" not in data[cut - 1 : cut + 1])


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"kind": "st', "line 2 is not valid JSON"),
        (b'{"kind": "plan", "text": "\xff"}', "line 2 is not valid JSON"),
        (b"[1]", "line 2 is not an event"),
        (b"[" * 100_000, "line 2 is nested too deeply"),
        (b'{"kind": "model", "tokens": "many"}', "line 2 is not a valid `model` event.*tokens"),
        (b'{"kind": "plan", "refs": {"text": 9}}', "line 2 .* cites content 9"),
        (b'{"kind": "plan", "refs": 3}', "line 2 .*refs"),
        (b'{"kind": "plan", "defs": {"text": 1}}', "line 2 .*lacks"),
        (b'{"kind": "plan", "x": "ab", "defs": {"x": 1}, "refs": {"text": [[1, 0, 3]]}}', "line 2 .*outside"),
        (
            json.dumps({"kind": "plan", "x": PAGE, "defs": {"x": 1}, "refs": {"text": [1] * 999}}).encode(),
            "line 2 .*more than",
        ),
        (lines_of([START])[0], "line 2 starts a second run"),
    ],
    ids=range(11),
)
def test_a_broken_line_is_named(line, reason):
    first, last = lines_of([START, END])
    with pytest.raises(Unreadable, match=f"^my.jsonl: {reason}"):
        parse_run([first, line, last], "my.jsonl")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b'{"kind":"run","ver', "line 1 is cut short"),
        (b'{"kind":"step"}', "should be the `run` event"),
        (b'{"kind":"run","version":99,"job":[]}', "format version 99 .* upgrade loudly"),
    ],
)
def test_a_file_without_a_usable_start_is_refused(tmp_path, data, reason):
    if data is not None:
        (tmp_path / "run").write_bytes(data)
    with pytest.raises(Unreadable, match=reason):
        read_run(tmp_path / "run")


def test_unknown_keys_are_ignored_and_unknown_kinds_noted():
    run = parse_run([*lines_of([START]), b'{"kind":"dream"}', b'{"kind":"answer","text":"a","mood":1}'])
    # The event that was left out may have been a call.
    assert run.events == [replace(START, lacks=("tool-calls", "actions")), Answer(text="a")]
    assert "1 event" in run.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r", " \n\n"])
def test_a_file_saved_by_another_tool_reads_the_same(tmp_path, encoding, ending):
    lines = [json.dumps(json.loads(line), sort_keys=True, ensure_ascii=False) for line in lines_of(RUN)]
    (tmp_path / "run").write_bytes(ending.join(lines).encode(encoding))
    assert read_run(tmp_path / "run").events == RUN


def test_run_files_are_told_from_others():
    line = lines_of([START])[0]
    assert is_run_file(line)
    assert is_run_file(line[:30])
    assert not any(map(is_run_file, [b"", b"[]", b'{"kind":"run","km":5}', b'{"events":[' + line]))


def test_a_document_is_plain_json_with_texts_in_place():
    document = json.loads(json.dumps(to_document(parse_run(lines_of(RUN)))))
    assert list(document) == ["job", "run_id", "events"]
    assert document["events"][-2] == {"kind": "answer", "text": PAGE}
    assert from_document(document).events == RUN
    document["events"][2] = "oops"
    with pytest.raises(Unreadable, match="event 3"):
        from_document(document)
    with pytest.raises(Unreadable, match="`events` must be a list"):
        from_document({"events": {}})


@posix_only
def test_the_store_is_private_and_ignores_itself(path):
    write(path, RUN)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]
    assert (path.parents[1] / ".gitignore").read_text() == "*\n"


def test_a_repository_used_as_the_store_is_not_ignored(path):
    (path.parents[1] / ".git").mkdir(parents=True)
    write(path, RUN)
    assert not (path.parents[1] / ".gitignore").exists()
    assert (path.parent / ".gitignore").exists()


def test_short_writes_are_finished(path, monkeypatch):
    real = os.write
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, data: real(descriptor, data[:7]))
        write(path, RUN)
    assert read_run(path).events == RUN


@pytest.mark.parametrize("room", [0, 50, 700, 2000])
def test_a_full_disk_warns_once_and_loses_nothing(path, monkeypatch, room):
    real = os.write

    def fill(descriptor, data):
        left = room - os.fstat(descriptor).st_size
        if not left:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(descriptor, data[:left])

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", fill)
        writer, warnings = write(path, RUN)
    assert writer.failed
    assert ["No space left" in warning for warning in warnings] == [True]
    assert writer.events() == RUN
    if room < 100:
        assert not list(path.parent.iterdir())
    else:
        *kept, note, end = read_run(path).events
        assert (kept, note.data, end) == (RUN[: len(kept)], {"events": len(RUN) - len(kept) - 1}, END)


def test_past_its_memory_a_failed_writer_keeps_the_verdict(path, monkeypatch):
    monkeypatch.setattr("loudly.trace.runfile.writer.MAX_KEPT_BYTES", 600)
    path.parents[1].write_text("a file where the store should be")
    writer, warnings = write(path, RUN)
    assert writer.events() == [*RUN[:3], Note(name="events-lost"), *RUN[-2:]]
    assert len(warnings) == 1


@posix_only
def test_a_run_outlives_the_deletion_of_its_file(path):
    warnings = []
    writer = RunWriter(path, warnings.append)
    writer.append(START)
    path.unlink()
    writer.append(END)
    writer.close()
    assert writer.events() == [START, END]
    assert "deleted" in warnings[0]


def test_what_json_cannot_hold_spoils_no_other_event(path):
    cycle = []
    cycle.append(cycle)
    odd = [ToolResult(tool="t", result=value) for value in (PAGE + "\udc80", object(), cycle)]
    write(path, [START, ToolCall(tool="\ud800", arguments={"a": PAGE}), *odd, *STEP])
    events = read_run(path).events
    assert events[2].result == PAGE + "\ufffd"
    assert [event.marks for event in events[3:5]] == [("omitted",)] * 2
    assert events[5:] == STEP


def test_a_run_is_alive_until_it_is_closed(path):
    writer = RunWriter(path, pytest.fail)
    writer.append(START)
    assert read_run(path).alive
    writer.close()
    assert not is_alive(path)
    assert not is_alive(path.with_name("missing"))


FORKING = """
import os, sys
from loudly.trace.events import Note, RunStart
from loudly.trace.runfile import RunWriter
writer = RunWriter(sys.argv[1], print)
writer.append(RunStart(version=1, run_id="a", job="j"))
writer.append(Note(name="parent"))
if not os.fork():
    writer.append(Note(name="child"))
    print(len(writer.events()), flush=True)
sys.stdin.read()
"""


@posix_only
def test_a_forked_child_neither_writes_nor_keeps_a_killed_run_alive(path):
    command = [sys.executable, "-c", FORKING, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"3\n"
        assert is_alive(path)
        parent.send_signal(signal.SIGKILL)
        parent.wait()
        run = read_run(path)
    assert (run.alive, run.events[1:]) == (False, [Note(name="parent")])
