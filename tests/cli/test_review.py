"""`loudly review` as a script uses it."""

import json
import os
import shutil
from argparse import Namespace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from review_project import MUNGED, OPT_IN, RIGHT, TASK, make_project, script, table, written

from loudly.cli.main import main
from loudly.cli.review import due as review_due
from loudly.importers.reading import read_runs
from loudly.studies.compare.tasks import judge_recorded, of_job

BY = ("--author", "A Reviewer")


@pytest.fixture
def review(monkeypatch, capsys):
    make_project(monkeypatch)

    def review(*flags):
        runs_code = not {"--trace", "--add", "--due", "--lessons"} & set(flags)
        status = main(["review", *flags, *(OPT_IN if runs_code else ()), "--format", "json"])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out else None, err

    return review


def test_a_wrong_answer_fails_whatever_the_verdict(review):
    notes = ("--note", "1=first", "--note", "1=second", "--note", "0=overall")
    status, out, _ = review("total", "--verdict", "right", *notes, *BY)
    assert (status, out["review"]["judgement"], out["review"]["run"]["outcome"]) == (1, "wrong", "success")
    assert all(words in written() for words in ("Wrong answer", "first", "second", "overall"))


def test_the_real_models_wrong_sum_fails_on_the_answer(review, shared_data):
    dump = str(shared_data / "smolagents-dumps" / "short_total.json")
    assert review("--add", dump, "--answer", "10.5")[0] == 0
    status, out, _ = review("--trace", dump, "--verdict", "wrong", *BY)
    assert (status, out["review"]["judgement"], out["review"]["run"]["findings"]) == (1, "wrong", [])
    assert out["review"]["reason"] == 'the answer is "4.5", not "10.5"'


@pytest.mark.parametrize(
    ("flags", "answer"), [((), "compensated"), (("--false-alarm", "output-munging"), "right")]
)
def test_compensation_is_shown_unless_it_was_a_false_alarm(review, flags, answer):
    script(MUNGED)
    status, out, _ = review("--verdict", "right", *flags, *BY)
    assert (status, out["review"]["judgement"]) == (0, answer)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "give --verdict right|compensated|wrong"),
        (("totl",), "did you mean `total`"),
        (("--task-number", "2"), "--task-number N"),
        (("--run", "--verdict", "right"), "--verdict does not go with --run"),
        (("--answer", "3"), "--answer needs --add"),
        (("--note", "words"), "STEP=TEXT"),
        (("--verdict", "wrong", "--note", "7=kept", *BY), "--note 7=kept"),
        (("--verdict", "wrong", "--false-alarm", "refetch", *BY), "no such finding"),
    ],
)
def test_wrong_usage_says_why_and_records_nothing(review, flags, cause):
    status, _, err = review(*flags)
    assert status == 2
    assert cause in err
    assert not written()


@pytest.mark.parametrize(
    ("settings", "steps", "judgement"),
    [
        ("expect_write = true", ['final_answer("Saved: 10.5")'], "wrong"),
        ('on_stop = "answer"', [*['get_price("pear")'] * 3, "final_answer(10.5)"], "right"),
    ],
)
def test_a_stopped_run_is_judged_by_what_it_returned_live_or_stored(review, settings, steps, judgement):
    Path("loudly.toml").write_text(f"{settings}\n{table().replace('answer =', 'pattern =')}")
    script(steps)
    [live] = review("--run")[1]["tasks"]
    stored = review("--trace", "last", "--verdict", "wrong", *BY)[1]["review"]
    assert (live["run"]["outcome"], live["judgement"], stored["judgement"]) == (
        "stopped",
        judgement,
        judgement,
    )
    [run], tasks = read_runs(Path(live["run"]["source"])), {task.text: task for task in of_job("total")}
    assert judge_recorded(run, tasks) == (judgement == "right")


def test_a_run_of_another_task_is_not_judged(review):
    review("--run")
    Path("loudly.toml").write_text(table().replace("two", "three"))
    assert "had another task" in review("--trace", "last", "--verdict", "wrong", *BY)[2]
    assert review("--trace", "last", "--task-number", "1", "--verdict", "wrong", *BY)[0] == 1


def test_a_run_that_review_makes_is_a_trial(review, capsys):
    review("--run")
    assert main(["trend", "--format", "json"]) == 0
    trend = json.loads(capsys.readouterr().out)
    assert (trend["trials_left_out"], trend["weeks"]) == (1, [])


def test_a_crashing_task_does_not_stop_the_rest(review):
    Path("loudly.toml").write_text(table("a", "broken") + table("b", "offline") + table())
    status, out, _ = review("--run")
    assert status == 2
    assert [crash["job"] for crash in out["crashed"]] == ["a", "b"]
    assert [(task["job"], task["judgement"]) for task in out["tasks"]] == [("total", "wrong")]


def test_a_finding_is_new_until_a_person_has_reviewed_it(review):
    script(MUNGED)
    for _ in range(2):
        status, out, _ = review("--run")
        assert (status, out["tasks"][0]["new_findings"]) == (1, ["output-munging:get_label"])
    assert review("--due")[0] == 1
    review("--trace", "last", "--verdict", "compensated", *BY)
    assert review("--run")[0] == 0


def test_the_review_of_one_task_does_not_undo_that_of_another(review):
    Path("loudly.toml").write_text(table() + table().replace("together", "in all"))
    script(MUNGED)
    review("--task-number", "1", "--verdict", "compensated", *BY)
    script(RIGHT)
    review("--task-number", "2", "--verdict", "right", *BY)
    script(MUNGED)
    assert [bool(task["new_findings"]) for task in review("--run")[1]["tasks"]] == [False, True]


def test_a_review_falls_due_with_time(review):
    review("--verdict", "wrong", *BY)
    args, now = Namespace(words=[], format="text", imports=None), datetime.now(UTC)
    assert [review_due.run(args, now + timedelta(days)) for days in (0, 29, 31)] == [0, 0, 1]


def test_a_changed_agent_is_due_in_a_fresh_clone(review):
    review("--verdict", "wrong", *BY)
    shutil.rmtree(".loudly")
    assert review("--due")[:2] == (0, {"due": [], "not_checked": []})
    Path("loudly.toml").write_text(table(agent="offline"))
    status, out, _ = review("--due")
    assert status == 1
    assert "`get_label` is gone" in out["due"][0]["message"]
    Path("loudly.toml").write_text(table(agent="broken"))
    assert "no key" in review("--due")[1]["not_checked"][0]["reason"]


def test_an_unchanged_agent_is_not_due_for_its_imports_or_its_neighbour(review):
    Path("loudly.toml").write_text(table(agent="offline").replace("two", "three") + table(agent="boxed"))
    for imports in ([], ["--imports", "csv"]):
        review("--task-number", "2", "--verdict", "wrong", *imports, *BY)
        [due] = review("--due", *imports)[1]["due"]
        assert due["message"] == "`total` needs a review: no review has checked its known answer (task 1)"


def test_a_task_is_made_from_a_run_once(review):
    script(RIGHT)
    review("--run")
    Path("loudly.toml").unlink()
    assert review("--due")[0] == 2
    status, out, err = review("--add", "last", "--agent", "shop.py:build")
    assert (status, out["task"]["task"], out["task"]["answer"]) == (0, TASK, "10.5")
    assert "make sure" in err
    assert review("--run")[0] == 0
    assert review("--add", "last")[0] == 2


def test_lessons_are_found_by_their_words(review, capsys):
    review("--verdict", "wrong", "--lesson", "Offer a basket tool.", *BY)
    assert review("--lessons", "TOOL", "basket")[1]["lessons"][0]["lesson"] == "Offer a basket tool."
    assert review("--lessons", "kiwi")[1] == {"lessons": []}
    assert main(["review", "--lessons"]) == 0
    assert "total: wrong, by A Reviewer\n  Offer a basket tool." in capsys.readouterr().out


@pytest.mark.parametrize(("after", "is_saved"), [("fsync", False), ("link", True)])
def test_ctrl_c_while_saving_says_truly_whether_the_review_is_recorded(review, monkeypatch, after, is_saved):
    review("--run")
    real = getattr(os, after)

    def interrupted(*args):
        real(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(os, after, interrupted)
    status, _, err = review("--trace", "last", "--verdict", "wrong", *BY)
    assert (status, bool(written())) == (130, is_saved)
    assert ("The review is in" in err, "No review was recorded" in err) == (is_saved, not is_saved)
