import os

import pytest
from sample_runs import healthy, looping, save

from loudly.checking.sources import Skipped, Sources, check
from loudly.settings import SettingsError
from loudly.trace.errors import NotATrace, Unreadable


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOUDLY_DIR", str(tmp_path / "store"))
    return tmp_path / "store" / "runs"


def test_last_is_the_run_that_started_last_not_the_one_that_wrote_last(runs):
    os.utime(save(healthy(run_id="aa", time=2000.0), runs), (1, 1))
    save(healthy(run_id="bb", time=1000.0), runs)
    assert [report.id for report in check("last")] == ["aa"]
    assert [run.id for run in Sources([])] == ["bb", "aa"]


def test_a_damaged_last_run_is_reported_and_not_passed_over(runs):
    save(healthy(), runs)
    (runs / "bb.jsonl").write_text("{nonsense\n")
    with pytest.raises(Unreadable, match=r"bb\.jsonl"):
        check("last")


def test_ids_and_prefixes(runs):
    for run_id in ("ab1", "ab12", "ac"):
        save(healthy(run_id=run_id), runs)
    assert check("ab1")[0].id == "ab1"
    with pytest.raises(Unreadable, match=r"2 runs start with this \(ab1, ab12\)"):
        check("ab")
    with pytest.raises(Unreadable, match="no such run"):
        check("a*")
    with pytest.raises(Unreadable, match="empty name"):
        check("")


def test_a_folder_skips_other_files_and_counts_each_file_once(runs, tmp_path):
    path = save(healthy(), tmp_path / "traces" / "deep")
    (tmp_path / "traces" / "notes.txt").write_text("hello")
    os.mkfifo(tmp_path / "traces" / "pipe")
    found = list(Sources([str(path), "traces"]))
    assert [isinstance(each, Skipped) for each in found] == [False, True, True]


def test_a_folder_without_traces_is_not_clean(runs, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(NotATrace, match="holds no traces"):
        check(tmp_path)


def test_check_takes_options(runs):
    path = save(looping(), runs)
    assert "no-progress-loop" in {finding.rule for finding in check(path)[0].findings}
    assert "no-progress-loop" not in {finding.rule for finding in check(path, repeats=9)[0].findings}
    with pytest.raises(SettingsError, match="repeats"):
        check(path, repeat=9)
