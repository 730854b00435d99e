import contextlib
import itertools
import random
import re
from dataclasses import dataclass
from datetime import datetime, timedelta

import pytest
from agent_makers import calling_agent, code_agent, make_tool
from PIL import Image
from scripted import tool_call
from story import Story

import loudly
from loudly.rules.analysis import steady_text
from loudly.rules.analysis.progress import Progress, waits
from loudly.rules.analysis.steady_text import steady_hash
from loudly.settings import Options
from loudly.trace.events import FileChange, ToolCall


@dataclass
class Outcome:
    output: str
    elapsed: timedelta
    rows: int = 0


def play(result, *, tool="ask", callback=None, **options):
    """Six steps make the same call. `result` is given the number of the call."""
    numbers = itertools.count(1)
    made = make_tool(lambda text: result(next(numbers)), tool)
    steps = [f"print({tool}('a'))"] * 6 + ["final_answer('over')"]
    agent = loudly.watch(code_agent(steps, [made], step_callbacks=[callback] if callback else []), **options)
    with contextlib.suppress(loudly.Tripped):
        agent.run("Do it.")
    return loudly.last_run(agent)


NOISE = [
    lambda n: f"3 failed, 37 passed in 0.{n}2s",
    lambda n: f"ok  example.org/vat  0.0{n}s",
    lambda n: f"[2026-03-01 10:00:0{n}] queue is empty",
    lambda n: f"Still queued (checked at 10:0{n}:17)",
    lambda n: f'{{"state": "queued", "durationMs": {400 + n}, "request_id": "r{n}"}}',
    lambda n: {"state": "queued", "timestamp": 1_790_000_000.5 + n},
    lambda n: {"state": "queued", "checked_at": datetime(2026, 3, 1, 10, 0, n)},
    lambda n: f"# fail 1\n# duration_ms 39{n}.19",
    lambda n: f"db Exited (1) {n + 4} seconds ago",
    lambda n: {"hits": [], "at": datetime(2026, 3, 1, 10, 0, 7, 4100 + n)},
    lambda n: Outcome("no rows", timedelta(milliseconds=n)),
]
NEWS = [
    lambda n: f"{n * 10}% done in 0.{n}s",
    lambda n: {"offset": n * 100, "took": n},
    lambda n: f"Building, {60 - n} seconds remaining",
    lambda n: f"Building, ETA {60 - n}.5s",
    lambda n: f"2026-03-01T10:00:0{n}",
    lambda n: f"The current time is 10:00:0{n}.",
    lambda n: f"The oldest open ticket is from {n} days ago",
    lambda n: {"room": "B", "at": datetime(2026, 3, n, 10, 30)},
    lambda n: f"Free on 2026-03-0{n}",
    lambda n: f"The next train leaves at 1{n}:30:00",
    lambda n: {"train": "S1", "departure_time": f"10:1{n}:00"},
    lambda n: {"id": f"m-{7100 + n}", "state": "unread"},
    lambda n: Outcome("copying", timedelta(milliseconds=n), rows=n),
]


@pytest.mark.parametrize("hashes_only", [False, True])
@pytest.mark.parametrize("result", NOISE)
def test_noise_does_not_hide_a_loop(result, hashes_only):
    run = play(result, hashes_only=hashes_only)
    assert (run.outcome, run.tool_calls, run.findings[0].rule) == ("stopped", 3, "no-progress-loop")


@pytest.mark.parametrize("hashes_only", [False, True])
@pytest.mark.parametrize("result", NEWS)
def test_a_result_that_moves_is_progress(result, hashes_only):
    run = play(result, hashes_only=hashes_only)
    assert (run.outcome, list(run.findings)) == ("success", [])


def test_a_stopwatch_is_there_for_its_times():
    assert play(lambda n: f"Runner A: {n}.5s", tool="read_stopwatch").outcome == "success"


@pytest.mark.parametrize("hashes_only", [False, True])
@pytest.mark.parametrize(
    ("receipt", "calls"),
    [
        (lambda n: {"ok": True, "messageId": n}, 3),
        (lambda n: f"Sent as 9f3c{n}e2a-77b1-4c0d.", 3),
        (lambda n: f"Created https://example.org/issues/{n}", 3),
        (lambda n: f"Added line #{n}. The cart holds {n} items.", 6),
    ],
)
def test_a_fresh_id_in_the_receipt_of_a_declared_write(receipt, calls, hashes_only):
    assert play(receipt, writes=["ask"], hashes_only=hashes_only).tool_calls == calls


def telling(text):
    def callback(step, agent=None):
        step.observations = f"{step.observations}\n{text(step.step_number)}"

    return callback


def showing(shade):
    def callback(step, agent=None):
        step.observations_images = [Image.new("L", (4, 4), shade(step.step_number))]

    return callback


@pytest.mark.parametrize("callback", [telling(lambda n: f"Showing page {n}."), showing(lambda n: n)])
def test_a_view_that_changes_is_progress(callback):
    run = play(lambda n: "Done.", callback=callback, hashes_only=True)
    assert (run.outcome, list(run.findings)) == ("success", [])


@pytest.mark.parametrize("callback", [telling(lambda n: "Be brief."), showing(lambda n: 0)])
def test_a_view_that_stays_is_none(callback):
    assert play(lambda n: "Done.", callback=callback).tool_calls == 3


def test_a_file_that_returns_to_earlier_content_is_not_new():
    progress, verdicts = Progress(Options()), []
    for change, content in [("created", "a"), ("modified", "b"), ("modified", "a"), ("modified", "")]:
        progress.see_file(FileChange(path="f", change=change, content_hash=content))
        verdicts.append(progress.file_is_new)
    assert verdicts == [True, True, False, True]


@pytest.mark.parametrize(("undoing", "stops"), [(True, True), (False, False)])
@pytest.mark.parametrize("has_workspace", [False, True])
def test_edits_that_undo_each_other(undoing, stops, has_workspace):
    story = Story()
    for n in range(8):
        old, new = (n % 2, 1 - n % 2) if undoing else (n, n + 1)
        story.step().call("edit_file", "Edited.", path="f", old_str=str(old), new_str=str(new))
        if has_workspace:
            story.file("f", "modified", f"hash{new}")
        story.step().call("run_tests", f"1 failed in 0.{n}s").end()
    assert (story.trip() is not None) == stops


@pytest.mark.parametrize(
    ("tool", "arguments", "is_waiting"),
    [
        ("shell", {"command": "sleep 30 && ci status"}, True),
        ("shell", {"command": ["bash", "-lc", "sleep 5; ls"]}, True),
        ("shell", {"command": "until ready; do sleep $DELAY; done"}, True),
        ("browser_wait_for", {}, True),
        ("computer", {"action": "wait"}, True),
        ("shell", {"command": "sleep 0; ls"}, False),
        ("search", {"query": "why we sleep 8 hours"}, False),
        ("get_wait_time", {}, False),
        ("join_waitlist", {}, False),
    ],
)
def test_waiting(tool, arguments, is_waiting):
    assert waits(ToolCall(tool=tool, arguments=arguments)) == is_waiting


def test_a_count_is_never_taken_for_noise():
    rng = random.Random(1)
    for _ in range(200):
        noise, count = str(rng.choice(NOISE[:5])(rng.randrange(1, 9))), rng.randrange(10**6)
        one, other = (f"{noise}\ncopied {n} rows" for n in (count, count + 1))
        assert steady_hash(one) != steady_hash(other)
        assert steady_hash(one, is_receipt=True) != steady_hash(other, is_receipt=True)


def test_the_quick_look_for_a_time_field_misses_none():
    names = re.findall(r"[a-z_]{2,}", steady_text._FIELD_OF_TIME)
    names += [f"{name}{end}" for name in names for end in ("_at", "At", "_ms", "_ns", "_millis", "time")]
    names += ["as_of", "lastChecked"]
    texts = [f"rows {name}{value}" for name in names for value in ("=17", '": "17', " 17")]
    timed = [text for text in (*texts, "seen 17 min ago") if re.search(steady_text._TIME_FIELD, text)]
    assert len(timed) > 100
    assert [text for text in timed if "17" in steady_text.without_times(text)] == []


@pytest.mark.parametrize(("line", "stops"), [("1 failed in 0.{}s", True), ("copied {} rows in 0.1s", False)])
def test_long_outputs_where_calls_are_not_recorded(line, stops):
    story = Story(lacks=["tool-calls"])
    for n in range(9, 13):
        story.step("print(run())").end("a line of the log\n" * 30 + line.format(n))
    assert (story.trip() is not None) == stops


def test_a_tool_calling_agent_is_stopped_through_noise():
    numbers = itertools.count(1)
    tool = make_tool(lambda text: f"1 failed in 0.{next(numbers)}s", "ask")
    agent = loudly.watch(calling_agent([tool_call("ask", text="a")], [tool]))
    with pytest.raises(loudly.Tripped):
        agent.run("Do it.")
    assert len(tool.calls) == 3


@pytest.mark.parametrize(("code", "outcome"), [(3, "stopped"), (0, "success")])
def test_an_exit_code_in_json_that_the_framework_wrapped(code, outcome):
    replies = [*(tool_call("ask", text=f"p{n}") for n in range(8)), tool_call("final_answer", answer="7")]
    tool = make_tool(lambda text: f'{{"exit_code": {code}, "stderr": "no licence"}}', "ask")
    agent = loudly.watch(calling_agent(replies, [tool]))
    with contextlib.suppress(loudly.Tripped):
        agent.run("Do it.")
    assert loudly.last_run(agent).outcome == outcome
