import json
import random
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from msgspec import structs
from sample_runs import healthy, looping, run_of, save, step

from loudly.cli.main import main
from loudly.cli.tools.text import format_text
from loudly.cli.tools.ticket import format_markdown
from loudly.rules.stored_run import check_run
from loudly.store.opening import open_store
from loudly.studies.studied_runs import InMemoryRuns, studied_run
from loudly.studies.tools.report import tool_report
from loudly.trace import events as ev
from loudly.trace.findings import Finding, Waste

MONDAY, WEEK = 1_767_571_200, 7 * 86_400


def finding(**given):
    usual = {"rule": "output-munging", "message": "m", "help": "h", "tool": "save_note", "step": 1, "line": 1}
    return Finding(severity="warning", **usual | given)


@pytest.fixture
def indexed():
    made = []

    def index(*told):
        made.append(
            InMemoryRuns(studied_run(run, replace(check_run(run), findings=found)) for run, found in told)
        )
        return made[-1]

    yield index
    for runs in made:
        runs.close()


def tools(capsys, *argv):
    assert main(["tools", "--format", "json", *map(str, argv)]) == 0
    return json.loads(capsys.readouterr().out)


def test_habits_add_up_and_lead_to_their_runs(indexed):
    chance = random.Random(1)
    told = [
        (
            healthy(run_id=f"r{n}", job=chance.choice("xy"), time=MONDAY + chance.randrange(3) * WEEK),
            [finding(habit=chance.choice("ab"), count=2, waste=Waste(tokens=7)) for _ in range(n % 3)],
        )
        for n in range(40)
    ]
    runs = indexed(*told)
    report = tool_report(runs)
    [tool] = report.tools
    assert (tool.runs, tool.runs_with_findings, tool.wasted_tokens, len(tool.habits)) == (40, 26, 39 * 7, 2)
    for habit in tool.habits:
        ids = [run.id for run, found in told for each in found if each.habit == habit.habit]
        assert (habit.runs, habit.places) == (len(set(ids)), 2 * len(ids))
        assert {each.id for each in runs.reports(report.behind(tool.tool, habit), 99)} == set(ids)
        assert habit.examples[0].code == "print(save_note('milk'))"


def test_unknown_is_not_zero(indexed):
    blind = run_of(
        [e for e in step(1) if not isinstance(e, ev.ToolCall | ev.ToolResult)], lacks=("tool-calls",)
    )
    [tool] = tool_report(indexed((blind, [finding()]))).tools
    assert {tool.calls, tool.error_rate, tool.hidden_failures, tool.refetches, tool.wasted_tokens} == {None}
    [tool] = tool_report(indexed((healthy(), [finding(rule="silent-retry")]))).tools
    assert (tool.calls, tool.error_rate, tool.refetches, tool.hidden_failures) == (1, 0, 0, None)
    assert " 1+ " in format_text(tool_report(indexed((blind, []), (healthy(run_id="b"), []))))


def test_code_tells_which_runs_used_a_tool_where_calls_are_unseen(indexed):
    codes = [
        "save_note(Path(1))",
        "print(save_note(2))",
        "def save_note(): pass\nsave_note()",
        "x.save_note()",
    ]
    runs = [
        run_of(step(1, code=code)[:3], run_id=f"r{n}", job=f"job{n}", lacks=("tool-calls",))
        for n, code in enumerate(codes)
    ]
    index = indexed((runs[0], [finding()]), *((run, []) for run in runs[1:]))
    report = tool_report(index)
    assert [(tool.tool, tool.runs_with_findings, tool.runs) for tool in report.tools] == [("save_note", 1, 2)]
    assert {each.id for each in index.reports(report.behind("save_note"), 9)} == {"r0", "r1"}


def test_the_tool_that_troubles_most_runs_comes_first(indexed):
    told = [(healthy(run_id=f"r{n}"), [finding(tool="zebra" if n else "ant")]) for n in range(3)]
    assert [tool.tool for tool in tool_report(indexed(*told)).tools] == ["zebra", "ant", "save_note"]


def test_files_and_the_store_agree(capsys, tmp_path):
    for n in range(6):
        run = (looping if n % 2 else healthy)(run_id=f"r{n}", job="xy"[n > 3], time=MONDAY + n * WEEK)
        open_store().add(run)
        save(run, tmp_path / "in")
    save(run, tmp_path / "in" / "copy")
    for flags, runs, calls in (([], 6, 12), (["--job", "y"], 2, 4), (["--since", "2026-01-28"], 3, 7)):
        stored, named = tools(capsys, *flags), tools(capsys, "in", *flags)
        for document in (stored, named):
            for habit in document["tools"][0]["habits"]:
                assert all(example.pop("source") for example in habit["examples"])
        assert stored == named
        assert (stored["runs"], stored["tools"][0]["calls"]) == (runs, calls)
    assert main(["tools", "--fail-on", "error"]) == 1


def test_different_runs_with_one_id_both_count(capsys, tmp_path):
    assert tools(capsys, save(healthy(), tmp_path / "a"), save(looping(), tmp_path / "b"))["runs"] == 2


@pytest.mark.parametrize(
    "text",
    ["<b>x</b> [a](b) ![c](d)", "a\n```\n# b | c", "`<i>` ``<b>`` `", "\x1b[2J *a* _b_ @you", "`a` `b`<u>"],
)
def test_trace_text_stays_text(indexed, text):
    found = finding(tool=text, habit=text, message=text, help=text)
    report = tool_report(indexed((run_of(step(1, code=text), job=text), [found])), job=text)
    assert "\x1b" not in format_text(report) + format_markdown(report)
    blocks = MarkdownIt().enable("table").parse(format_markdown(report))
    kinds = [block.type for block in blocks]
    assert (kinds.count("heading_open"), kinds.count("fence"), kinds.count("html_block")) == (3, 1, 0)
    inline = [child.type for block in blocks for child in block.children or []]
    assert set(inline) <= {"text", "code_inline", "softbreak", "strong_open", "strong_close"}


def test_nothing_to_report_and_wrong_usage(capsys):
    assert tools(capsys)["tools"] == []
    assert main(["tools", "missing.json"]) == main(["tools", "mine.py", "last"]) == 2
    assert "mine.py holds tools to check" in capsys.readouterr().err


def test_a_failure_has_no_size(indexed):
    def answered(run_id, **result):
        told = [structs.replace(e, **result) if isinstance(e, ev.ToolResult) else e for e in step(1)]
        return run_of(told, run_id=run_id), []

    failed = answered("a", ok=False, size=2)
    [tool] = tool_report(indexed(failed, answered("b", size=900))).tools
    assert (tool.mean_result_size, tool.error_rate) == (900, 0.5)
    report = tool_report(indexed(failed))
    assert report.tools[0].mean_result_size is None
    assert "| 100% | 0 | - |" in format_markdown(report)


def test_a_ticket_says_where_its_code_starts(indexed):
    told = [structs.replace(e, code="a\nb\nc\nd\ne") if isinstance(e, ev.Code) else e for e in step(1)]
    late, early = (format_markdown(tool_report(indexed((run_of(told), [finding(line=n)])))) for n in (5, 2))
    assert "From line 3:\n\n```python\nc\n" in late
    assert "From line" not in early
