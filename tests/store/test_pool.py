import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from operator import attrgetter

import pytest
from sample_runs import healthy, save
from store.pool_work import dying, process_of

from loudly import pool
from loudly.checking import sources
from loudly.checking.sources import Sources
from loudly.settings.folders import using_store
from loudly.trace.errors import Unreadable


@pytest.fixture(autouse=True)
def _many_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "WORTH_A_POOL", 0)
    monkeypatch.setattr(pool, "_BATCH_WEIGHT", 1)
    for module in (pool, sources):
        monkeypatch.setattr(module, "cores", lambda: 2)
    for number in range(20):
        save(healthy(run_id=f"r{number:02}"), tmp_path / "traces")


@pytest.fixture(params=[1, 2], ids=["forked", "spawned"])
def _either_way(request, monkeypatch):
    """The pool chooses by the number of threads, which other tests may have raised."""
    monkeypatch.setattr(threading, "active_count", lambda: request.param)


@pytest.mark.usefixtures("_either_way")
def test_workers_give_what_one_process_gives(tmp_path):
    (tmp_path / "traces" / "r05.txt").write_text("hello")
    (tmp_path / "traces" / "r07.json").write_text('{"a": oops}')
    alone, shared = (list(Sources(["traces"]).map(attrgetter("id"), parallel=p)) for p in (False, True))
    assert len(alone) == 22
    assert list(map(repr, shared)) == list(map(repr, alone))


@pytest.mark.usefixtures("_either_way")
def test_stopping_early_ends_the_workers():
    results = Sources(["traces"]).map(process_of)
    assert next(results) != os.getpid()
    results.close()
    assert not multiprocessing.active_children()


@pytest.mark.usefixtures("_either_way")
def test_a_dead_worker_loses_only_its_own_files():
    found = list(Sources(["traces"]).map(dying))
    assert [isinstance(each, Unreadable) for each in found] == [number == 3 for number in range(20)]


@pytest.mark.usefixtures("_either_way")
def test_an_error_of_the_function_reaches_the_caller():
    with pytest.raises(AttributeError, match="absent"):
        list(Sources(["traces"]).map(attrgetter("absent")))


@pytest.mark.usefixtures("_either_way")
def test_workers_use_the_named_store_which_stays_out_of_the_environment(tmp_path):
    shutil.copytree(tmp_path / "traces", tmp_path / "other" / "runs")
    with using_store("other"):
        assert len(set(Sources([]).map(attrgetter("id")))) == 20
        assert "LOUDLY_STORE" not in os.environ


def test_work_is_not_awaited_from_a_worker_that_cannot_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", "no-such-python")
    assert list(pool.ordered_map(abs, [-1, -2, -3], lost=str, may_fork=False)) == ["-1", "-2", "-3"]


def test_check_never_runs_a_threaded_script_again(tmp_path):
    script = """
import threading
import loudly
from loudly import pool
from loudly.store.folder import scanning
from loudly.checking import sources

print("began", file=open("starts", "a"), flush=True)
threading.Thread(target=threading.Event().wait, daemon=True).start()
sources.WORTH_A_POOL, scanning.MIN_FOR_WORKERS = 0, 2
pool.cores = sources.cores = scanning.cores = lambda: 2
print(len(loudly.check("traces")), len(loudly.check("last")))
"""
    (tmp_path / "script.py").write_text(script)
    shutil.copytree(tmp_path / "traces", tmp_path / ".loudly" / "runs")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr, (tmp_path / "starts").read_text()) == ("20 1\n", "", "began\n")
