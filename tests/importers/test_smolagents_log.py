import ast
import io
import json
import random
import re
from pathlib import Path

import pytest
from rich.console import Console
from scripted import ScriptedModel, code, tool_call
from smolagents import AgentLogger, CodeAgent, ToolCallingAgent, tool

import loudly
from loudly.importers.reading import read_stream
from loudly.trace.errors import Unreadable
from loudly.trace.events import AgentStart, Plan, ToolCall, ToolResult

CODE = [
    "# Look the fruit up first, since the shop changes its prices often and nobody tells us about it at all\n"
    'text = "a rather long sentence with [brackets] that has to wrap on a narrow terminal, and then some"\n'
    "for fruit in ['mango', 'papaya', 'banana', 'cherry', 'damson', 'elderberry', 'fig', 'grape', 'lime']:\n"
    "    total = len(fruit) + len(text) * 2 + len(fruit) * 3 + len(text) * 4 if fruit else len(text) - 100\n"
    f'url = "https://example.com/{"path/" * 30}"\n'
    "print(price('mango'))",
    "print('before')\n[1][3]",
    "final_answer('It costs 7')",
]


@tool
def price(item: str) -> str:
    """Gives a price.

    Args:
        item: What for.
    """
    if item == "boom":
        raise OSError("no shop")
    return f"[{item}] 7"


def screen(width=80, colour=False):
    return Console(file=io.StringIO(), width=width, force_terminal=colour, highlight=False, record=True)


def agent(console, replies, kind=CodeAgent, **options):
    return kind([price], ScriptedModel(replies), logger=AgentLogger(1, console), **options)


def read(text):
    return list(read_stream(io.BytesIO(text.encode()), "-"))


def story(run):
    steps = [(s.code and s.code.code, s.status) for s in run.steps.values()]
    return steps, run.answer and run.answer.text, run.tokens


def printed(width=80):
    console = screen(width)
    agent(console, map(code, CODE)).run("Price it")
    return console.file.getvalue()


SAVED = {
    "as printed": lambda row: row,
    "stripped": str.rstrip,
    "from CI": lambda row: f"2026-01-02T03:04:{len(row) % 60:02}.1234567Z {row}".rstrip(),
    "padded": lambda row: row.ljust(210),
    "quoted": lambda row: f"> {row}",
}


@pytest.mark.parametrize("width", [40, 53, 67, 80, 97, 120, 200])
def test_log_dump_and_run_file_agree(width, tmp_path, monkeypatch):
    monkeypatch.setenv("LOUDLY_DIR", str(tmp_path))
    console = screen(width, colour=width % 2 == 1)
    coder = loudly.watch(agent(console, map(code, CODE)))
    (dump,) = read(json.dumps(coder.run("Price it", return_full_result=True).dict()))
    (own,) = read(Path(loudly.last_run(coder).path).read_text(encoding="utf-8"))
    for save in SAVED.values():
        (log,) = read("\n".join(map(save, console.file.getvalue().split("\n"))))
        assert story(log) == story(dump) == story(own)
        assert [step.code.code for step in log.steps.values()] == CODE
        assert [s.end.output for s in log.steps.values()] == [s.end.output for s in dump.steps.values()]
        assert log.steps[2].end.error.line == 2
        assert log.steps[1].end.ms is not None


@pytest.mark.parametrize(
    "source",
    [
        "if x:\n    raise StatisticsError('too few')\n    y = 1",
        "if x:\n    if S is int or S is bool:  return T",
        '# time = travel((lat, lon), place["longitude"])\nx = 1',
        "first = 'a line that is just full'\nsecond = 2",
    ],
)
def test_rows_that_look_like_statements_of_their_own(source):
    for width in range(34, 50):
        console = screen(width)
        AgentLogger(1, console).log_code("Executing parsed code:", source)
        (run,) = read(console.file.getvalue())
        assert ast.dump(ast.parse(run.steps[1].code.code)) == ast.dump(ast.parse(source)), width


def test_a_console_without_box_characters():
    file = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    agent(Console(file=file, width=70), map(code, CODE)).run("Price it")
    file.seek(0)
    (run,) = read(file.read())
    assert (run.start.task, story(run)) == ("Price it", story(read(printed())[0]))


def test_a_tool_calling_agent_agrees_with_its_dump():
    console = screen(60)
    calls = [tool_call("price", item=item) for item in ("ripe fig " * 20 + "jam", "boom")]
    replies = [*calls, tool_call("nope"), "No call.", tool_call("final_answer", answer="Seven.\nOr so.")]
    result = agent(console, replies, ToolCallingAgent).run("Price it", return_full_result=True)
    runs = read(console.file.getvalue()) + read(json.dumps(result.dict()))
    assert story(runs[0]) == story(runs[1])
    logged, dumped = ([e.result for e in run.events if isinstance(e, ToolResult)] for run in runs)
    assert logged == dumped


def test_a_paste_from_the_middle_does_not_guess_its_first_tokens():
    text = printed()
    (whole,), (part,) = read(text), read(text[text.index("  print('before')") :])
    assert [model.tokens for model in part.models] == [None, whole.models[2].tokens]
    assert part.answer.text == "It costs 7"


def test_managed_agents_plans_and_tool_calls():
    console = screen()
    calls = [
        tool_call("price", item="fig"),
        tool_call("price", item="boom"),
        tool_call("final_answer", answer="7"),
    ]
    helper = agent(console, calls, ToolCallingAgent, name="helper", description="Helps.")
    replies = ["1. Ask the helper", code("print(helper('Price it'))"), code("final_answer(7)")]
    agent(console, replies, managed_agents=[helper], planning_interval=9).run("Ask")
    (run,) = read(console.file.getvalue())

    def of(kind):
        return [event for event in run.events if isinstance(event, kind)]

    assert [step.status for step in run.steps.values()] == ["ok", "ok", "error", "retry", "ok"]
    assert [(start.name, start.step) for start in of(AgentStart)] == [("helper", 1)]
    assert [call.arguments for call in of(ToolCall)] == [{"item": "fig"}, {"item": "boom"}]
    assert (of(ToolResult)[0].result, of(ToolResult)[1].raised) == ("[fig] 7", "OSError")
    assert "1. Ask the helper" in of(Plan)[0].text
    assert run.answer.text == "7"


def test_several_runs_with_one_that_goes_on_and_runs_out_of_steps():
    console = screen()
    coder = agent(console, [code("final_answer(1)"), code("2"), "Done."], max_steps=1)
    coder.run("One")
    coder.run("Two", reset=False)
    first, second = read(console.file.getvalue())
    assert (second.start.continues, len(second.steps), second.answer.made_up) == (first.id, 1, True)
    assert first.tokens + second.tokens == coder.monitor.get_total_token_counts().total_tokens
    assert len({run.id for run in read(console.file.getvalue() * 2)}) == 4


@pytest.mark.parametrize("kind", ["stream", "text/plain", "text/html"])
def test_notebook_outputs(kind):
    console = screen(colour=True)
    agent(console, map(code, CODE)).run("Price it")
    text = console.file.getvalue()
    output = {"output_type": "stream", "name": "stdout", "text": text.splitlines(keepends=True)}
    if kind != "stream":
        shown = console.export_html(code_format="<pre>{code}</pre>\n") if kind == "text/html" else text
        output = {"output_type": "display_data", "data": {kind: shown}}
    (run,) = read(json.dumps({"nbformat": 4, "cells": [{"outputs": [output, 3]}, None]}))
    assert story(run) == story(read(text)[0])


def test_mangled_logs_never_crash():
    rows, chance, readable = printed(50).split("\n"), random.Random(4), 0
    for _ in range(150):
        picked = chance.choices(rows, k=40) if chance.random() < 0.5 else rows
        text = "\n".join(row[: chance.randrange(200)] for row in picked if chance.random() < 0.9)
        try:
            readable += bool(read(text))
        except Unreadable:
            continue
    assert readable > 100


def test_real_logs_have_the_steps_that_their_banners_count(shared_data):
    paths = sorted(shared_data.glob("smolagents-*/*.log"))
    assert paths
    for path in paths:
        text = path.read_text(encoding="utf-8")
        runs = read(text)
        assert sum(len(run.steps) for run in runs) == len(re.findall(r"━ Step \d+ ━", text)), path.name
        calls = re.findall(r"Calling tool: '(?!final_answer)", text)
        assert sum(isinstance(e, ToolCall) for run in runs for e in run.events) == len(calls), path.name


def test_real_logs_agree_with_their_dumps(shared_data):
    paths = sorted(shared_data.glob("smolagents-dumps/*.log"))
    assert paths
    for path in paths:
        dump = path.with_suffix(".json")
        (logged,), (dumped,) = read(path.read_text(encoding="utf-8")), read(dump.read_text(encoding="utf-8"))
        assert (story(logged)[0], logged.tokens) == (story(dumped)[0], dumped.tokens), path.name
        assert logged.answer.made_up == dumped.answer.made_up
        assert logged.answer.made_up or logged.answer.text == dumped.answer.text
        found = [[(f.rule, f.step) for f in loudly.check(file)[0].findings] for file in (path, dump)]
        if dumped.answer.made_up:
            # smolagents does not print a made-up answer, so its claims cannot be judged.
            assert any("leaves out the answer" in note for note in logged.notes)
            found[1] = [finding for finding in found[1] if finding[0] != "silent-success"]
        assert found[0] == found[1], path.name


@pytest.mark.parametrize("pad", [80, 0])
def test_a_reply_that_says_final_answer_is_no_answer(pad):
    rows = [
        " Step 1 ".center(80, "━"),
        "Output message of the LLM: ".ljust(80, "─"),
        "Final answer: 78.5".ljust(pad),
        "Error in code parsing:",
        "Your code snippet is invalid.",
        "[Step 1: Duration 1.00 seconds| Input tokens: 20 | Output tokens: 6]",
    ]
    (run,) = read_stream(io.BytesIO("\n".join(rows).encode()), "-")
    assert (run.answer, run.models[0].reply) == (None, "Final answer: 78.5")
    assert run.steps[1].end.error.message.startswith("Error in code parsing")
