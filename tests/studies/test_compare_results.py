import argparse
import json
import random

import pytest
from story import Story

from loudly.cli.compare.report import print_comparison
from loudly.studies import writeups
from loudly.studies.compare import intervals
from loudly.studies.compare.results import Trial, compare, trial_of


def arm(name, rights, *, repeats=1, prefix="t", **figures):
    return [
        Trial(arm=name, task=f"{prefix}{task}", run_id="r", outcome="success", right=right, **figures)
        for task, right in enumerate(rights)
        for _ in range(repeats)
    ]


def winners(skills, tasks, *, greedy=True, costs=(1, 1, 1), rounds=300):
    rng, found = random.Random(1), []
    for _ in range(rounds):
        trials = []
        for task in range(tasks):
            size, ease = rng.lognormvariate(7, 1), rng.uniform(-0.02, 0.02)
            for name, skill, cost in zip("abc", skills, costs, strict=False):
                draws = [
                    (rng.random() < skill + ease, int(cost * size * rng.lognormvariate(0, 0.4)))
                    for _ in range(1 if greedy else 3)
                ]
                trials += [
                    Trial(arm=name, task=str(task), run_id="r", outcome="success", right=right, tokens=tokens)
                    for right, tokens in draws * (3 if greedy else 1)
                ]
        found.append(compare(trials).winner)
    return found


@pytest.mark.parametrize(
    ("skills", "tasks", "greedy"),
    [((0.5, 0.5), 20, True), ((0.5, 0.5), 10, False), ((0.99, 0.99), 35, True), ((0.5,) * 3, 12, True)],
)
def test_equal_arms_seldom_get_a_winner(skills, tasks, greedy):
    found = winners(skills, tasks, greedy=greedy)
    assert sum(winner is not None for winner in found) <= 0.05 * len(found)


def test_clear_differences_are_found():
    assert winners((0.9, 0.3), 25, rounds=50).count("a") >= 45
    assert winners((1.1, 1.1), 35, costs=(3, 1), rounds=20).count("b") >= 18


def test_repeats_are_no_more_evidence():
    once, often = (
        compare(arm("a", [True] * 3, repeats=n) + arm("b", [False] * 3, repeats=n)) for n in (1, 50)
    )
    assert often.winner is None
    assert often.differences == once.differences
    assert "takes 6" in often.needed[0]
    assert compare(arm("a", [True] * 6) + arm("b", [False] * 6)).winner == "a"


@pytest.mark.parametrize(
    ("cheap", "dear", "winner"),
    [
        ([False] * 40, [False] * 40, None),
        ([None] * 40, [None] * 40, None),
        ([True] * 10, [True] * 10, None),
        ([True] * 36 + [False] * 4, [True] * 40, None),
        ([False] * 40, [True] * 40, "dear"),
        ([True] * 28, [True] * 28, "cheap"),
    ],
)
def test_cost_decides_only_between_arms_shown_to_be_right(cheap, dear, winner):
    comparison = compare(arm("cheap", cheap, tokens=10) + arm("dear", dear, tokens=900))
    assert comparison.winner == winner
    assert bool(comparison.needed) == (winner is None)


def test_unknown_is_not_zero():
    silent = arm("a", [True] * 40, not_checked=("refetch",))
    comparison = compare(silent + arm("b", [True] * 40, tokens=9, rules=("refetch",)))
    assert comparison.winner is None
    assert comparison.arms[0].measures["tokens"].value is None
    assert [each.failure_modes["refetch"].value for each in comparison.arms] == [None, 1]


def test_different_tasks_give_figures_but_no_winner():
    comparison = compare(arm("a", [True] * 20) + arm("b", [False] * 20, prefix="u"))
    assert (comparison.winner, comparison.differences[0].paired) == (None, False)
    assert comparison.differences[0].measures["right"].low > 0.5


def test_a_crash_counts_as_wrong():
    crashes = [Trial(arm="b", task=f"t{task}", run_id="r", outcome="crashed") for task in range(8)]
    assert compare(arm("a", [True] * 8) + crashes).winner == "a"
    assert compare(crashes).winner is compare([]).winner is None


def test_review_burden_counts_actions_and_the_answer():
    story = (
        Story().step("x = f()").call("f", "long" * 99).end().step(reply="hm").call("g", 1, a=2).answer("ok")
    )
    report = story.report()
    trial = trial_of("a", "t", story.build.finish(), report, True)
    assert (trial.review_characters, trial.steps, trial.tokens) == (len('x = f()g{"a": 2}ok'), 2, 200)


def test_intervals_match_the_tables():
    found = [intervals.t_quantile(freedom) for freedom in (1, 6, 10, 100)]
    assert found == pytest.approx([12.706, 2.447, 2.228, 1.984], abs=1e-3)
    share = intervals.share([1] * 8 + [0] * 2)
    assert (share.low, share.high) == pytest.approx((0.490, 0.943), abs=1e-3)
    for wins, losses, chance in ((9, 1, 0.0107), (14, 6, 0.0577), (70, 50, 0.0412)):
        assert intervals.chance_of_lead([1] * wins + [-1] * losses) == pytest.approx(chance, abs=0.008)


def test_it_is_told_and_saved(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    comparison = compare(arm("<b>|\x1b", [True] * 8, tokens=5) + arm("twin", [False] * 8, rules=("refetch",)))
    print_comparison(comparison, None, argparse.Namespace(format="json", save=False))
    assert json.loads(capsys.readouterr().out)["arms"][1]["measures"]["tokens"]["value"] is None
    print_comparison(
        comparison,
        None,
        argparse.Namespace(format="text", save=True, author="Tester", argv=["compare", "x.py"]),
    )
    text = capsys.readouterr().out
    assert "100% (68% to 100%)" in text
    assert "\x1b" not in text
    (saved,) = writeups.load_all().writeups
    assert (saved.kind, saved.author) == ("compare", "Tester")
    assert "loudly compare x.py" in saved.body
    assert r"\<b\>\|" in saved.body
    assert saved.meta["arms"][0]["tokens"]["value"] == 5
