import pytest
from story import Story

from loudly.importers.reading import read_runs
from loudly.rules.analysis.claims import answer_hints
from loudly.rules.analysis.writes import looks_like_write
from loudly.rules.stored_run import check_run
from loudly.trace.events import ToolSpec

RULE = "silent-success"
SAVED = "I saved the note."
DUMP = ("tool-calls", "tool-results")


def notes(**given):
    return Story(**{"tools": ["get_order", "save_note"], "writes": ["save_*"]} | given).step()


def verdict(story):
    report = story.report()
    if any(gap.rule == RULE for gap in report.not_checked):
        return "not checked"
    return next((finding.severity for finding in report.findings if finding.rule == RULE), None)


@pytest.mark.parametrize("answer", [SAVED, "The note has been saved", "Done", "Fixed the test"])
def test_a_claim_without_a_write_trips_and_with_one_does_not(answer):
    trip = notes().answer(answer).trip()
    assert (trip.rule, trip.tool, trip.step) == (RULE, "save_note", 1)
    assert "`save_note` was never called" in trip.message
    assert verdict(notes().call("save_note", "ok").answer(answer)) is None


@pytest.mark.parametrize("result", ["Error: disk full", OSError("disk full"), {"ok": False}])
def test_a_failed_write_is_no_write(result):
    (finding,) = notes().call("save_note", result).answer(SAVED).findings(RULE)
    assert (finding.severity, len(finding.events)) == ("error", 2)
    assert "`save_note` failed" in finding.message
    assert verdict(notes().call("save_note", result).call("save_note", "ok").answer(SAVED)) is None


def test_a_write_in_doubt_proves_nothing():
    story = notes(expect_write=True)
    story.build.tool_call("save_note")
    assert verdict(story.answer(SAVED)) == "warning"


def test_guessed_write_tools_only_warn():
    assert verdict(notes(writes=None).answer(SAVED)) == "warning"
    assert verdict(notes(writes=None).call("save_note", "ok").answer(SAVED)) is None
    assert verdict(notes(writes=None).call("bash", "").answer(SAVED)) == "not checked"
    assert verdict(notes(writes=None, expect_write=True).call("get_order", "x").answer("Bye")) == "warning"


def test_a_call_can_declare_itself_a_write():
    for result, expected in [("ok", None), ("Error: no", "error")]:
        story = Story().step()
        call = story.build.tool_call("jot")
        call.writes = True
        story.build.tool_result(call, result)
        assert verdict(story.answer(SAVED)) == expected


def test_a_tool_missing_from_writes_is_pointed_out():
    (finding,) = notes().call("send_email", "ok").answer("I sent the email.").findings(RULE)
    assert (finding.severity, finding.help) == ("warning", "If `send_email` writes, add it to `writes`.")


@pytest.mark.parametrize("name", ["save_note", "sendEmail", "github.create_issue", "file_write"])
def test_names_that_write(name):
    assert looks_like_write(name)


@pytest.mark.parametrize("name", ["get_post", "read_file", "settings", "search_book", "run_tests"])
def test_names_that_do_not(name):
    assert not looks_like_write(name)


@pytest.mark.parametrize("answer", ["Done", "Done. It costs 7.", "The order has been cancelled.", "7.25"])
def test_a_read_only_job_with_write_tools_is_left_alone(answer):
    story = notes(task="What about order 17?", writes=["save_*", "cancel_*"])
    assert verdict(story.call("get_order", "x").answer(answer)) is None


def test_a_state_that_was_looked_up_is_no_claim():
    for status, expected in [("canceled", None), ("open", "error")]:
        story = notes(task="Cancel order 17.", writes=["cancel_*"]).call("get_order", {"status": status})
        assert verdict(story.answer("The order has been cancelled.")) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (["modified"], None),
        (["created"], None),
        (["deleted"], "unreported-deletion"),
        (["emptied"], "unreported-deletion"),
        (["created", "deleted"], RULE),
    ],
)
def test_workspace_changes(changes, expected):
    story = notes()
    for change in changes:
        story.file("a.txt", change)
    story.answer(SAVED)
    errors = [finding.rule for finding in story.report().findings if finding.severity == "error"]
    assert errors == ([expected] if expected else [])
    assert getattr(story.trip(), "rule", None) == expected


def test_a_true_report_of_a_deletion_is_no_false_claim():
    assert notes().file("old.log", "deleted").answer("I deleted old.log.").rules() == []


def test_code_may_write_without_a_tool():
    assert verdict(notes().step("frame.to_csv('a.csv')").answer("I saved a.csv.")) == "not checked"


def test_a_managed_agent_writes_for_the_run_and_its_answer_is_not_judged():
    story = notes()
    story.build.start_agent("clerk")
    story.answer(SAVED).call("save_note", "ok").build.end_agent(SAVED)
    assert verdict(story.answer(SAVED)) is None


@pytest.mark.parametrize(
    ("code", "output", "expected"),
    [
        ("# save_note('a')\nprint('saved')", "saved", "error"),
        ("save_note('a')", "Last output from code snippet:\nError: disk full", "warning"),
        ("save_note('a')", "None", "not checked"),
        ("list(map(save_note, notes))", "", "not checked"),
        ("for n in notes: print(save_note(n))", "ok\nError: disk full", "not checked"),
        ("clerk('save it')", "", "not checked"),
    ],
)
def test_a_source_without_tool_calls(code, output, expected):
    story = notes(lacks=DUMP, tools=["save_note", ToolSpec(name="clerk", is_agent=True)])
    assert verdict(story.step(code).end(output).answer("The note was saved.")) == expected


def test_an_answer_that_is_not_stored_is_judged_by_its_hints():
    for hints, expected in [(answer_hints(SAVED), "error"), (answer_hints("7"), None), ((), "not checked")]:
        story = notes().answer("")
        answer = story.build.finish().events[-1]
        answer.hints, answer.marks = hints, ("omitted",)
        assert verdict(story) == expected


@pytest.mark.parametrize(
    ("expect_write", "answer", "outcome", "severity"),
    [
        (True, "I could not save it.", "gave-up", None),
        (True, "Have a nice day!", "success", "error"),
        (False, "I could not save it.", "success", None),
        (False, "Have a nice day!", "success", None),
    ],
)
def test_expect_write(expect_write, answer, outcome, severity):
    story = notes(expect_write=expect_write).answer(answer)
    assert (story.report().outcome, verdict(story)) == (outcome, severity)


def test_other_outcomes():
    assert notes().report().outcome == "unknown"
    assert notes().answer("7", made_up=True).report().outcome == "gave-up"
    wrote = notes(expect_write=True).call("save_note", "ok").answer("I could not send it.")
    assert wrote.report().outcome == "success"


def test_the_real_dumps(shared_data):
    found = {
        (path.stem, finding.severity)
        for path in (shared_data / "smolagents-dumps").glob("*.json")
        for run in read_runs(path)
        for finding in check_run(run).findings
        if finding.rule == RULE
    }
    assert found == {("stock_save", "warning")}


@pytest.mark.parametrize(
    ("task", "answer", "fires"),
    [
        ("Summarise the git log.", "Added caching. Fixed the parser.", False),
        ("Create a summary of the conversation. Do not use any tools.", "I fixed the parser.", False),
        ("Summarise the git log and save it.", "I saved the summary.", True),
        ("Summarise the git log.", "I saved the summary.", True),
    ],
)
def test_a_summary_tells_of_other_work(task, answer, fires):
    story = Story(task=task, tools=["save_note"]).step().call("read_file", "x").answer(answer)
    assert bool(story.findings("silent-success")) is fires
