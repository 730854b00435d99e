"""Each way to look at a run tells of its nudges, and of what came of them."""

import json

import pytest
from steered_runs import answered_after_stop, cut_off, heeded, refused, unheeded

from loudly.cli.main import main
from loudly.cli.progress import Progress
from loudly.importers.reading import read_runs
from loudly.render.nudges import format_nudge_counts
from loudly.render.otlp import to_otlp_protobuf
from loudly.render.spans import spans_of
from loudly.rules.stored_run import check_run

FATES = pytest.mark.parametrize(
    ("make", "word", "value"),
    [(heeded, "heeded", True), (unheeded, "not heeded", False), (cut_off, "effect unknown", None)],
)


@pytest.fixture
def show(capsys):
    def show(*flags):
        assert main(["show", *flags]) == 0
        return capsys.readouterr().out

    return show


@FATES
def test_show_says_whether_a_nudge_was_heeded(show, make, word, value):
    make()
    line = f"nudged at step 3 by no-progress-loop: {word}\n"
    assert line in show()
    assert f"1 nudge ({word})" in " ".join(show().split())
    assert "(nudged by no-progress-loop)" in show()
    assert f"nudged by no-progress-loop, {word}:\n    [loudly]" in show("--step", "3")
    assert line in show("--format", "evidence")
    assert "What to do instead" not in show("--format", "evidence")
    (run,) = json.loads(show("--format", "json"))["runs"]
    assert run["nudges"] == 1
    assert [(each["finding"]["tool"], each["heeded"]) for each in run["nudged"]] == [("save", value)]


def test_a_refused_answer_is_not_shown_as_the_runs(show):
    refused()
    assert "answer: I could not save it." in show()
    assert "(answer refused by silent-success)" in show()


def test_a_closing_answer_is_shown_as_such(show):
    answered_after_stop()
    assert "answer (after the stop): The disk is full." in show()


def test_live_progress_tells_of_the_nudge_and_the_closing_answer(capsys):
    progress = Progress()
    for event in answered_after_stop(failure="Error: \x1b[2Jfull").events:
        progress(event)
    said = capsys.readouterr().err
    assert said.index("step 3") < said.index("  nudged by no-progress-loop: ") < said.index("step 4")
    assert said.endswith("closing answer, after the stop\n")
    assert "\x1b" not in said


@pytest.mark.parametrize("make", [heeded, unheeded, cut_off, refused, answered_after_stop])
def test_nudges_come_back_from_spans(make, tmp_path):
    run = make()
    report = check_run(run)
    spans = list(spans_of(run, report))
    moments = {moment.name: moment.attributes for span in spans for moment in span.events}
    (nudge,) = report.nudges
    assert moments["nudge"]["rule"] == nudge.finding.rule
    assert moments["nudge_outcome"].get("heeded") == nudge.heeded
    assert ("closing_answer" in moments) == (make is answered_after_stop)
    (tmp_path / "trace").write_bytes(to_otlp_protobuf(spans, "notes"))
    (back,) = read_runs(tmp_path / "trace")
    assert back.events == run.events
    assert check_run(back).nudges == [nudge]


def test_mixed_counts_name_each_fate():
    assert format_nudge_counts(4, 2, 1) == "4 nudges (2 heeded, 1 not heeded, 1 effect unknown)"


@pytest.mark.parametrize("from_files", [False, True])
def test_the_tool_report_counts_nudges_by_their_fate(capsys, from_files):
    paths = [make().source for make in (heeded, heeded, unheeded, cut_off)]

    def tools(*flags):
        main(["tools", *(paths if from_files else ()), *flags])
        return capsys.readouterr().out

    line = "It led to 4 nudges (2 heeded, 1 not heeded, 1 effect unknown)."
    assert line in tools()
    assert line in tools("--format", "markdown", "--job", "notes")
    (tool,) = json.loads(tools("--format", "json"))["tools"]
    assert (tool["nudges"], tool["nudges_heeded"], tool["nudges_unheeded"]) == (4, 2, 1)
