"""Lessons, the schedule, and what `check` and `show` make of them."""

import json
import time
import tomllib
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from agent_makers import code_agent, make_tool, recorded
from hypothesis import example, given
from hypothesis import strategies as st
from story import Story

import loudly
from loudly.adapters.smolagents.describe import describe_agent
from loudly.cli.main import main
from loudly.importers.reading import read_runs
from loudly.render.lessons import kind_of
from loudly.rules.stored_run import check_run
from loudly.settings import covers
from loudly.store.opening import open_store
from loudly.studies.known_answers import KnownTask, add_task
from loudly.studies.review import lessons, schedule
from loudly.studies.review.precedents import new_findings, precedents
from loudly.studies.review.verdict import Opinion
from loudly.studies.review.writeup import writeup_of
from loudly.studies.writeups import Writeup, load_all, save
from loudly.web.markdown import markdown_html

TASK = KnownTask(job="prices", task="Mango?", agent="absent.py:build", answer="7.25", every="14d")
MUNGING = "final_answer(float(price('mango').split('$')[1]))"
LESSON = "Prices deserve floats.\n# Not a string"


def build(name="price", **arguments):
    return code_agent([MUNGING], [make_tool(lambda fruit: "Total: $7.25", name)], **arguments)


def ran(agent):
    loudly.watch(agent, job="prices").run(TASK.task)
    return recorded(agent)


def review(run, *, now=None, answer=7.25, notes=None, false_alarms=(), lesson=LESSON):
    judged, now = TASK.judge(answer), now or datetime.now(UTC)
    opinion = Opinion(
        notes=notes or {}, false_alarms=set(false_alarms), verdict="ok", lesson=lesson, author="QA"
    )
    return writeup_of(run, check_run(run), TASK, judged, opinion, now)


def lapses(tasks, now, built=None):
    latest = schedule.latest_runs(open_store(), ["prices"])
    return schedule.lapses_by_job(tasks, now, latest, load_all().writeups, built).values()


@pytest.fixture
def cli(capsys):
    def call(*words):
        capsys.readouterr()
        return main(list(words)), capsys.readouterr().out

    return call


def test_compensation_is_shown_as_that_unless_it_is_a_false_alarm():
    run = ran(build())
    assert "Right answer, reached by compensation (output-munging)" in review(run).body
    assert "^^^" in review(run).body
    assert "**Right answer.**" in review(run, false_alarms=check_run(run).findings).body
    assert "Total: $7.25" in review(run, answer=3).body
    assert review(run, answer=3).meta["answer"] == "wrong"


def test_a_lesson_is_found_by_words_and_by_rule_and_tool():
    run = ran(build())
    save(review(run))
    save(review(run, lesson="", notes={1: "## Lesson\nOnly a note"}))
    [finding] = check_run(run).findings
    saved = load_all().writeups
    taught = precedents(saved)
    assert taught[kind_of(finding)].lesson.text == LESSON
    assert len(lessons.search("FLOATS deserve", saved)) == 1
    assert lessons.search("floats durian", saved) == []
    [other] = Story(tools=["cost"]).step(MUNGING.replace("price", "cost")).call("cost", "$1").end().findings()
    assert kind_of(other) not in taught
    both = replace(check_run(run), findings=[finding, other])
    assert new_findings(both, schedule.last_review("prices", saved)) == [other]


def test_excerpts_and_notes_are_redacted():
    run = ran(build())
    Path("loudly.toml").write_text("[jobs.prices]\nredact = ['[Mm]ango']")
    text = save(review(run, notes={1: "The mango again"}, lesson="A mango")).read_text()
    assert "ango" not in text
    assert "The [REDACTED] again" in text


def test_the_schedule_in_a_fresh_clone():
    start = datetime(2026, 3, 2, tzinfo=UTC)

    def said(days):
        found = lapses([TASK], start + timedelta(days))
        return [finding.message.partition(": ")[2] for finding in found]

    assert schedule.latest_runs(open_store(), ["prices"]) == {}
    assert list(Path().iterdir()) == []
    assert said(0) == ["it has had none"]
    save(review(Story().step().build.finish(), now=start))
    assert said(0) == said(14) == []
    assert said(15) == ["it is overdue (the last was 15 days ago, and one is due every 14d)"]
    assert said(-30) == ["its review is dated 2026-03-02, in the future"]


def test_a_change_is_named():
    def said(agent=None):
        built = agent and {
            TASK.identity: schedule.Built(
                time.time(), schedule.briefing_fingerprint(describe_agent(agent, ""))
            )
        }
        found = lapses([TASK], datetime.now(UTC), built)
        return "".join(finding.message for finding in found)

    run = ran(build())
    ran(build(instructions="From before the review."))
    save(review(run))
    assert said() == said(build()) == ""
    assert "its tools changed (`cost` is new, `price` is gone)" in said(build("cost"))
    other = build()
    other.model.model_id = "bigger"
    assert said(other).endswith("to `bigger`")
    ran(build(instructions="Be brief."))
    assert said().endswith(", its prompt changed")


def test_check_reports_a_lapse_once_a_job_in_every_format(cli):
    add_task(TASK)
    add_task(replace(TASK, job="never-run"))
    ran(build()), ran(build())
    assert cli("check")[1].count("review-lapsed:") == 2
    assert cli("check", "--format=github")[1].count("file=loudly.toml,title=loudly review-lapsed") == 2
    results = json.loads(cli("check", "--format=sarif")[1])["runs"][0]["results"]
    assert [each["ruleId"] for each in results].count("review-lapsed") == 2
    found = json.loads(cli("check", "--format=json", "--select=review-lapsed")[1])
    assert [len(each["findings"]) for each in found["runs"] + found["jobs"]] == [0, 1, 1]


def test_a_lapse_obeys_the_options(cli):
    path = add_task(TASK)
    ran(build())
    assert cli("check")[0] == 0
    assert cli("check", "--select=review-lapsed", "--fail-on=warning")[0] == 1
    assert cli("check", "--stop-on=review-lapsed")[0] == 1
    for flag in ("--ignore=review-*", "--select=refetch"):
        assert "review-lapsed" not in cli("check", flag)[1]
    path.write_text(path.read_text() + "[jobs.prices]\nignore = ['review-lapsed']")
    assert "review-lapsed" not in cli("check")[1]


def test_findings_point_to_the_lesson(cli):
    add_task(TASK)
    path = save(review(ran(build())))
    (path.parent / "broken.md").write_text("+++")
    assert len(load_all().broken) == 1
    assert "review-lapsed" not in cli("check")[1]
    for command in ("check", "show", "show --step=1", "show --format=json"):
        assert f"reviews/{path.name}" in cli(*command.split())[1]
    for format in ("json", "sarif", "github"):
        assert "Prices deserve floats." in cli("check", "--format", format)[1]


def by_hand(**fields):
    said = {"slug": "hand", "title": "", "author": "QA", "job": "prices", "verdict": ""}
    return Writeup(kind="review", date=datetime.now(UTC), **said, **fields)


def test_each_task_has_its_own_period():
    pear, start = replace(TASK, task="Pear?", every="9w"), datetime.now(UTC)
    save(by_hand())
    assert not lapses([TASK, pear], start)
    [finding] = lapses([TASK, pear], start + timedelta(20))
    assert finding.message.endswith("one is due every 14d) (task 1)")
    assert "`loudly review prices --task-number 1`" in finding.help


def test_a_review_that_could_not_check_the_answer_leaves_the_task_due():
    run = ran(build())
    save(writeup_of(run, check_run(run), TASK, None, Opinion(author="QA"), datetime.now(UTC)))
    [finding] = lapses([TASK], datetime.now(UTC))
    assert finding.message.endswith("no review has checked its known answer")


def test_a_lesson_has_the_tools_that_only_the_code_shows():
    steps = [{"step_number": 1, "code_action": "final_answer(round(price('mango')))", "observations": "7"}]
    Path("dump.json").write_text(json.dumps([{"task": TASK.task}, *steps]))
    [run] = read_runs(Path("dump.json"))
    assert not run.calls
    assert review(run).tools == ("price",)


@pytest.mark.parametrize("tool", ["price", 'a "b"[0]*', " edge ", "ns:tool"])
def test_the_ignore_line_covers_just_its_tool(tool):
    Path("loudly.toml").write_text("[jobs.own]\nignore = ['plan-gap']\n[jobs.plain]\nrepeats = 4")
    kind = f"refetch:{tool}"
    save(by_hand(meta={"false_alarms": [kind]})), save(by_hand(meta={"findings": [kind]}))
    alarm = precedents(load_all().writeups)[kind].false_alarm
    entries = tuple(tomllib.loads(alarm.ignore)["ignore"])
    assert covers(entries, "refetch", tool) and not covers(entries, "refetch", f"{tool}s")
    assert (alarm.marked, alarm.met, alarm.outranked_by) == (1, 2, ["own"])


LINES = [
    "```",
    "````",
    "~~~",
    "  ```",
    "    ```",
    "- item",
    "> ```",
    "",
    "## Task",
    "    # code",
    "<b>",
    "text",
]


@given(st.lists(st.sampled_from(LINES), max_size=8).map("\n".join))
@example("- item\n  ```\n## Task\n  ```")
@example("```\n## Task")
def test_no_note_opens_a_section_or_swallows_the_next(note):
    body = f"## Lesson\n\n{lessons.section_body(note)}\n\n## Answer\n\nlast"
    assert lessons.lesson_of(by_hand(body=body)) == note.strip()
    html = markdown_html(body)
    assert html.count("<h2>") == 2 and "<h2>Answer</h2>" in html


@pytest.mark.parametrize("before", ["", "ignore = ['plan-gap']"])
def test_the_ignore_line_silences_recorded_runs_or_says_why_not(cli, before):
    Path("loudly.toml").write_text(before)
    run = ran(build())
    save(review(run, false_alarms=check_run(run).findings))
    [finding] = json.loads(cli("check", "--format=json")[1])["runs"][0]["findings"]
    Path("loudly.toml").write_text(finding["false_alarm"]["ignore"])
    assert check_run(ran(build())).findings == []
    assert ("keeps the `ignore` that it was given" if before else "no findings") in cli("check", run.id)[1]
