"""What every store must do."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec import structs
from sample_runs import healthy, looping, run_of, step

from loudly.rules.stored_run import check_run
from loudly.store.admission import with_start
from loudly.store.base import Filter, Tallies, Weeks
from loudly.store.rows import meets
from loudly.studies.tools.report import tool_report
from loudly.studies.trend.weekly import stored_trend, trend
from loudly.trace.errors import Unreadable
from loudly.trace.events import ToolSpec
from loudly.trace.run import Run

MONDAY, WEEK = 1_767_571_200.0, 604_800


def ids(reports):
    return [report.id for report in reports]


def test_a_run_comes_back_whole_and_is_added_once(store):
    run = looping()
    run.notes.append("an image was left out")
    assert [store.add(run).added, store.add(run).added] == [True, False]
    imported = with_start(run, imported=True)
    assert (store.read(run.id).events, store.read(run.id).notes) == (imported.events, run.notes)
    [report] = store.reports()
    assert report.findings
    assert replace(report, source="") == check_run(run)
    assert (store.ids(), store.matching("aa"), store.matching("b")) == ([run.id], [run.id], [])


def test_a_longer_version_replaces_a_cut_one(store):
    whole = looping()
    cut = Run(whole.events[:8])
    assert store.add(cut).added
    assert store.reports()[0].outcome == "crashed"
    assert [store.add(whole).added, store.add(cut).added] == [True, False]
    assert [(report.outcome, report.steps) for report in store.reports()] == [("success", 3)]
    assert [row.runs for row in store.tallies().runs] == [1]


def test_ids_from_outside_stay_apart(store):
    names = ["../up", "a/b", "a\\b", "Ab", "aB", "ab", "", "con", "last", ".x", "é" * 500, "a\0"]
    assert all(store.add(healthy(run_id=name)).added for name in names)
    assert not any(store.add(healthy(run_id=name)).added for name in names)
    assert len({store.read(run_id).id for run_id in store.ids()}) == len(names)


def test_another_run_under_the_same_id_is_not_lost(store):
    runs = [healthy(run_id="0", task=task) for task in ("One.", "Two.")]
    assert [store.add(run).added for run in runs * 2] == [True, True, False, False]


@pytest.mark.parametrize("setting", ["redact = ['tangerine']", "hashes_only = true"])
def test_privacy_holds_for_runs_recorded_elsewhere(store, setting):
    Path("loudly.toml").write_text(setting)
    steps = (step(n, "tangerine", "Error: tangerine", ok=False) for n in (1, 2, 3))
    store.add(run_of(*steps, task="A tangerine.", answer="No tangerine."))
    assert "tangerine" not in repr((store.read("aaaa1111"), store.reports()))
    assert store.count(Filter(rule="no-progress-loop")) == 1


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({}, "c b a d"),
        ({"job": "shop"}, "c b"),
        ({"job": "shop", "rule": "no-progress-loop"}, "b"),
        ({"outcome": "crashed"}, ""),
        ({"tool": "save_note"}, "b a d"),
        ({"since": 2000}, "c b"),
        ({"until": 2000}, "a"),
        ({"since": 1500, "until": 2500, "tool": "save_note"}, "b"),
        ({"words": "MANGO größe"}, "c"),
        ({"words": "価格"}, "c"),
        ({"words": '"mango* -(^'}, "c a"),
        ({"words": "disk full"}, "b"),
        ({"ended_before": 2500}, "b a"),
    ],
)
def test_filters_agree_with_those_for_files(store, wanted, expected):
    runs = [
        healthy(run_id="a", time=1000.0, answer="A mango."),
        looping(run_id="b", time=2000.0, job="shop"),
        run_of(run_id="c", time=3000.0, job="shop", task="Größe of a mango? 販売価格"),
        healthy(run_id="d", time=None),
    ]
    for run in runs:
        store.add(run)
    wanted, expected = Filter(**wanted), expected.split()
    assert ids(store.reports(wanted)) == expected
    assert ids(store.reports(wanted, 2, 1)) == expected[1:3]
    assert (store.count(wanted), store.count(wanted, 1)) == (len(expected), len(expected[:1]))
    assert {run.id for run in runs if meets(wanted, run, check_run(run))} == set(expected)


def test_tallies_follow_runs_as_they_come_and_go(store):
    chance, present = random.Random(4), {}
    for _ in range(60):
        name = f"r{chance.randrange(12)}"
        if present.pop(name, None):
            assert store.delete([name, "absent"]) == [name]
        else:
            week, job, loops = chance.randrange(2), chance.choice("xy"), chance.random() < 0.5
            store.add((looping if loops else healthy)(run_id=name, job=job, time=MONDAY + week * WEEK))
            present[name] = (("2026-01-05", "2026-01-12")[week], job, loops)
        runs, loops = (
            Counter(p[:2] for p in present.values()),
            Counter(p[:2] for p in present.values() if p[2]),
        )
        tallies = store.tallies()
        assert {row[:2]: row.runs for row in tallies.runs} == runs
        assert {row[:2]: row.runs for row in tallies.findings if row.rule == "no-progress-loop"} == loops
        assert {row[:2]: (row.calls, row.failures) for row in tallies.tools} == {
            key: (count + 2 * loops[key], 3 * loops[key]) for key, count in runs.items()
        }


def test_a_changed_tool_shows_in_the_tallies(store):
    for week, text in enumerate(("Saves.", "Saves a note.")):
        spec = ToolSpec(name="save_note", description=text)
        store.add(healthy(run_id=f"r{week}", time=MONDAY + week * WEEK, tools=[spec]))
    tallies = store.tallies("notes")
    assert [tallies.specs[row.spec_hash].description for row in tallies.tools] == ["Saves.", "Saves a note."]
    assert store.tallies("other") == ([], [], [], {})


def test_threads_share_a_store(store):
    def work(number):
        return store.add(healthy(run_id=f"r{number // 2}")).added, store.count()

    with ThreadPoolExecutor(4) as pool:
        assert sum(added for added, _ in pool.map(work, range(40))) == 20
    assert store.count() == len(store.reports()) == 20


def test_a_longer_version_keeps_the_stored_job(store):
    cut = looping(job="first")
    del cut.events[7:]
    store.add(cut)
    assert store.add(looping(job="second")) == ("aaaa1111", "first", True)


def test_narrow_tallies_give_the_studies_the_same_results(store):
    chance = random.Random(8)
    assert store.jobs() == []
    for number in range(50):
        week = chance.choice([None, 0, 1, 2, 4, 5, 8, 9])
        run = chance.choice([healthy, looping])(
            run_id=f"r{number}",
            job=chance.choice("zxy"),
            time=None if week is None else MONDAY + week * WEEK,
            tools=chance.choice([[], *([ToolSpec(name="save_note", description=text)] for text in "ab")]),
        )
        store.add(run)
    assert store.jobs() == ["x", "y", "z"]
    assert stored_trend(store, weeks=2).changes
    for job, last in product((None, "x", "absent"), ("2025-01-06", "2026-02-09", "2027-01-04")):
        *lists, specs = store.tallies(job)
        whole = Tallies(*([row for row in rows if row.week <= last] for rows in lists), specs)
        for weeks, since in product((None, 1, 2, 4), (None, MONDAY + 3 * WEEK)):
            asked = {"job": job, "weeks": weeks, "since": since}
            assert stored_trend(store, last_week=last, **asked) == trend(whole, **asked)
        summed = store.tallies(job, Weeks(last=last), summed=True)
        assert len(summed.tools) == len({(row.tool, row.spec_hash) for row in whole.tools})
        reports = [
            tool_report(SimpleNamespace(tallies=lambda _, given=given: given, reports=lambda *_: []))
            for given in (summed, whole)
        ]
        assert reports[0] == reports[1]


def test_put_replaces_any_version_under_the_same_id(store):
    Path("loudly.toml").write_text("redact = ['tangerine']")
    assert store.put(looping(task="One.")) == ("aaaa1111", "notes", True)
    assert store.put(healthy(task="A tangerine.", job="other")) == ("aaaa1111", "other", True)
    assert (store.ids(), store.jobs(), store.tallies().findings) == (["aaaa1111"], ["other"], [])
    stored = store.read("aaaa1111")
    assert stored.start.imported
    assert "tangerine" not in repr(stored)
    with pytest.raises(Unreadable, match="cannot be the id"):
        store.put(healthy(run_id="../up"))


def test_findings_follow_the_settings(store):
    for number in range(25):
        store.add(looping(run_id=f"r{number}"))
    for setting, expected in (("ignore = ['no-progress-loop']", 0), ("", 25)):
        Path("loudly.toml").write_text(setting)
        assert (store.count(Filter(rule="no-progress-loop")), store.count()) == (expected, 25)


def test_an_unknown_run_is_unreadable(store):
    for name in ("absent", "a\0", "%"):
        assert store.matching(name) == []
        with pytest.raises(Unreadable):
            store.read(name)


@pytest.mark.parametrize(
    "odd",
    [
        "a\0b",
        "a\ud800b",
        "100%s ?'\\",
        "".join(map(chr, random.Random(1).sample(range(0x20000, 0x2A000), 3000))),
    ],
    ids=["nul", "surrogate", "sql", "long"],
)
def test_any_text_is_stored_and_found(store, odd):
    run = looping(result=f"Error: {odd}", job=odd, task=f"Mango {odd}", tools=[ToolSpec(name=odd)])
    run.events[:] = [structs.replace(e, tool=odd) if hasattr(e, "tool") else e for e in run.events]
    assert [store.add(run).added, store.add(run).added] == [True, False]
    start, [job], tallies = store.read(run.id).start, store.jobs(), store.tallies()
    # UTF-8, and so a run file, cannot hold a lone surrogate.
    assert start.job == odd or "\ud800" in odd
    [tool] = tallies.tools
    assert (tool.calls, tool.spec_hash in tallies.specs) == (3, True)
    for wanted in (Filter(job=job), Filter(job=start.job), Filter(tool=tool.tool), Filter(words="mango")):
        assert (ids(store.reports(wanted)), store.count(wanted)) == ([run.id], 1)
    assert store.tallies(start.job) == store.tallies(job) == tallies
    assert store.delete([run.id]) == [run.id]


def test_ids_are_found_by_many_prefixes_at_once(store):
    for name in ("a", "ab", "ab-1", "ac", "b_1", "bz"):
        store.add(healthy(run_id=name))
    assert store.starting_with(["ab", "ab-", "b_", "%", "\0"]) == {"ab", "ab-1", "b_1"}
    assert store.starting_with([]) == set()


def test_the_newest_ids_come_without_the_others(store):
    for time, name in enumerate("cab"):
        store.add(healthy(run_id=name, time=1000.0 + time))
    assert [store.ids(1), store.ids(2), store.ids(9)] == [["b"], ["a", "b"], ["c", "a", "b"]]
