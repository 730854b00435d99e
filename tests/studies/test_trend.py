import json
import random
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_runs import healthy, looping

from loudly.cli.main import main
from loudly.cli.trend.text import format_trend
from loudly.rules.stored_run import check_run
from loudly.store.opening import open_store
from loudly.studies.studied_runs import InMemoryRuns, studied_run
from loudly.studies.trend.verdict import Share, halves, judge
from loudly.studies.trend.weekly import trend
from loudly.trace.events import ToolSpec
from loudly.trace.findings import Finding

MONDAY, WEEK = 1_767_571_200, 7 * 86_400
MUNGING = Finding(rule="output-munging", severity="warning", message="m", help="h", tool="save_note")


def trend_of(*batches):
    """A batch is a week, a job, the runs with a workaround, and all its runs."""
    studied = []
    for week, job, hits, runs in batches:
        for n in range(runs):
            run = healthy(run_id=f"{job}{week}-{n}", job=job, time=MONDAY + week * WEEK)
            studied.append(studied_run(run, replace(check_run(run), findings=[MUNGING] * (n < hits))))
    with closing(InMemoryRuns(studied)) as index:
        return trend(index.tallies(None))


def test_a_week_without_runs_has_no_rate():
    found = trend_of((0, "x", 16, 20), (2, "x", 2, 20))
    assert found.weeks == ["2026-01-05", "2026-01-12", "2026-01-19"]
    for series in (found.overall, *found.jobs, *found.tools):
        assert (series.runs, series.workarounds.findings) == ([20, 0, 20], [16, 0, 2])
        assert (series.workarounds.per_run, series.verdict.verdict) == ([0.8, None, 0.1], "improving")
    assert "no runs" in format_trend(found, 80)


@pytest.mark.parametrize(
    ("batches", "verdict"),
    [
        ([(0, "x", 2, 20), (1, "x", 16, 20)], "worsening"),
        ([(0, "x", 19, 19), (1, "x", 0, 19)], "too-few-runs"),
        ([(0, "x", 20, 50)], "too-few-runs"),
        ([(0, "x", 0, 20), (1, "x", 0, 20)], "no-clear-change"),
        ([(0, "hard", 30, 30), (1, "easy", 0, 30)], "too-few-runs"),
        # 74% to 26% when pooled, though neither job changed.
        (
            [(0, "hard", 36, 40), (0, "easy", 1, 10), (1, "hard", 9, 10), (1, "easy", 4, 40)],
            "no-clear-change",
        ),
    ],
)
def test_verdicts(batches, verdict):
    assert trend_of(*batches).overall.verdict.verdict == verdict


def test_p_is_that_of_the_textbook_formula():
    # Expected 15, variance 30^4 / (60^2 * 59), so chi-squared is 4.5^2 / 3.8136 = 5.310.
    assert judge([(Share(20, 30), Share(10, 30))]).p == pytest.approx(0.0212, abs=1e-4)
    assert judge([(Share(20, 30), Share(10, 30))], tests=3).verdict == "no-clear-change"


def test_chance_alone_seldom_gives_a_verdict():
    chance = random.Random(2)

    def share(rate):
        runs = chance.randrange(10, 80)
        return Share(sum(chance.random() < rate for _ in range(runs)), runs)

    verdicts = [judge([(share(rate), share(rate)) for rate in (0.1, 0.7)]).verdict for _ in range(1000)]
    assert 0 < sum(verdict in ("improving", "worsening") for verdict in verdicts) <= 50


def test_changes_are_marked_within_a_job(capsys):
    first = {"name": "save_note", "description": "Saves."}
    specs = [first, first, first | {"output_type": "object"}, first | {"description": "Saves a note."}]
    for week, spec in enumerate(specs):
        open_store().add(looping(run_id=f"r{week}", time=MONDAY + week * WEEK, tools=[ToolSpec(**spec)]))
    open_store().add(healthy(run_id="o", job="other", time=MONDAY + WEEK, tools=[ToolSpec(name="save_note")]))
    open_store().add(healthy(run_id="undated", time=None))
    assert main(["trend", "--format", "json"]) == 0
    found = json.loads(capsys.readouterr().out)
    changes = [(change["week"], change["parts"]) for change in found["changes"]]
    assert changes == [("2026-01-19", ["signature"]), ("2026-01-26", ["signature", "description"])]
    assert (found["undated_runs"], found["overall"]["runs"]) == (1, [1, 2, 1, 1])
    assert main(["trend", "--weeks", "2"]) == 0
    out, err = capsys.readouterr()
    assert "* save_note: new signature" in out
    assert "3 earlier runs" in err


def test_an_empty_store_says_how_to_fill_it(capsys):
    assert main(["trend"]) == 0
    assert "loudly demo" in capsys.readouterr().err


def test_a_jobs_own_sparse_old_weeks_do_not_take_its_verdict_away():
    recent = [(8, "x", 2, 20), (9, "x", 16, 20)]
    found = trend_of(*recent, *((week, "x", 0, 1) for week in range(5)))
    assert (found.overall.verdict.verdict, found.later_from) == ("worsening", "2026-03-09")


@given(st.lists(st.integers(0, 50), min_size=3, max_size=12))
def test_a_further_week_never_makes_the_smaller_half_smaller(runs):
    def smaller_half(counts):
        cut = halves({f"{week:02}": Share(0, count) for week, count in enumerate(counts)})
        return min(cut.earlier.runs, cut.later.runs) if cut else 0

    assert smaller_half(runs) >= smaller_half(runs[1:]) == smaller_half([0, *runs[1:]])
