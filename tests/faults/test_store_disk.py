"""A full disk, a read-only store and a damaged index: a clear message, and nothing lost."""

import errno
import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest
import requests

if sys.platform == "win32":
    pytest.skip("limits files in POSIX ways", allow_module_level=True)

import resource

import review_project
from faults.listener import listening
from faults.store_trials import (
    SAMPLES,
    SEEDS,
    alerts_due,
    drafts,
    fill,
    listed,
    loudly,
    send_run,
    serving,
    wait_for,
    whole,
)
from receiving import settle
from sample_runs import looping

from loudly.store.opening import open_store

LIST = ("list", "--format", "json")


class Disk:
    """A small file system where one may be mounted. Elsewhere, a limit on the size of files."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.mounted = self._mount("-t", "tmpfs", "-o", "size=4m", "tmpfs")
        self.cause = os.strerror(errno.ENOSPC if self.mounted else errno.EFBIG)
        self.limit = None if self.mounted else partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4096, -1))

    def _mount(self, *options):
        return subprocess.run(["mount", *options, self.folder], capture_output=True).returncode == 0

    @contextmanager
    def full(self, but=0):
        ballast = self.folder / "ballast"
        ballast.write_bytes(bytes(max(shutil.disk_usage(self.folder).free - but, 0) if self.mounted else 0))
        yield
        ballast.unlink()

    def make_read_only(self):
        if not (self.mounted and self._mount("-o", "remount,ro")):
            if os.geteuid() == 0:
                pytest.skip("modes do not stop root")
            subprocess.run(["chmod", "-R", "a-w", self.folder], check=True)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    disk = Disk(tmp_path / "disk")
    monkeypatch.setenv("LOUDLY_DIR", str(disk.folder / "store"))
    yield disk
    undo = ["umount", "-l"] if disk.mounted else ["chmod", "-R", "u+w"]
    subprocess.run([*undo, disk.folder], check=True)


def refused(ended, cause):
    assert ended.code == 2 and ended.err.count(cause) == 1 and "Errno" not in ended.err, ended.err


@pytest.mark.parametrize("room", [0, 30_000])
def test_importing(disk, room):
    ids = fill("traces", task="Save a note. " * 400)
    with disk.full(but=room):
        refused(loudly("import", "traces", before=disk.limit), disk.cause)
        assert not drafts(disk.folder)
    assert (kept := whole()) == ids[: len(kept)]
    assert loudly("import", "traces").code == 0
    assert whole() == ids


def test_importing_every_format(disk):
    with disk.full(but=30_000):
        refused(loudly("import", SAMPLES, before=disk.limit), disk.cause)
    kept = whole()
    assert loudly("import", SAMPLES).code == loudly("import", SAMPLES, "--store", "roomy").code == 0
    assert set(kept) < set(whole()) == set(whole("roomy"))


def test_indexing(disk):
    ids = fill(disk.folder / "store/runs", 4)
    for seed in range(SEEDS):
        shutil.rmtree(disk.folder / "store/index", ignore_errors=True)
        with disk.full(but=random.Random(seed).randrange(100_000) if seed else 0):
            ended = loudly(*LIST, before=disk.limit)
        assert listed(ended) == whole() == ids
        assert ended.err.count("kept in memory") == 1
        assert (disk.folder / "store/index/.gitignore").read_text() == "*\n"


def test_pruning_makes_room(disk):
    fill(disk.folder / "store/runs")
    whole()
    with disk.full():
        assert loudly("prune", "--older-than", "1d", "--yes", before=disk.limit).code == 0
    assert whole() == []


def test_exporting_keeps_the_earlier_file(disk):
    fill("traces")
    (target := disk.folder / "runs.json").write_text("earlier")
    with disk.full(but=4096):
        refused(loudly("export", "traces", "--output", target, before=disk.limit), disk.cause)
    assert target.read_text() == "earlier" and not drafts(disk.folder)


def test_publishing(disk, monkeypatch):
    review_project.make_project(monkeypatch)
    loudly("review", "total", "--verdict", "wrong", "--author", "Tester", *review_project.OPT_IN)
    with disk.full(but=8192):
        refused(ended := loudly("publish", disk.folder / "site", before=disk.limit), disk.cause)
    assert str(disk.folder / "site") in ended.err and not drafts(disk.folder)
    assert loudly("publish", disk.folder / "site").code == loudly("publish", "site").code == 0
    assert subprocess.run(["diff", "-r", "site", disk.folder / "site"]).returncode == 0


def test_a_draft_that_cannot_be_written_says_so_and_keeps_its_earlier_words(disk):
    [run_id] = fill(disk.folder / "store/runs", 1)

    def post(note):
        form = {"token": "a" * 32, "step": 1, "note": note}
        return requests.post(f"{server.address}runs/{run_id}/review", form, timeout=60, allow_redirects=False)

    with serving(before=disk.limit) as server:
        assert post("Earlier words.").ok
        with disk.full():
            answer = post(later := "Later words." * 500)
        assert answer.status_code >= 500 and disk.cause in answer.text and later in answer.text
    [body] = open_store().drafts.unsaved().values()
    assert b"Earlier words." in body and not drafts(disk.folder)


def send(address, number):
    attributes = {"openinference.span.kind": "AGENT", "input.value": "Save a note. " * 400}
    span = {
        "traceId": f"{number:032x}",
        "spanId": f"{number:016x}",
        "name": "agent",
        "startTimeUnixNano": number * 10**9,
        "endTimeUnixNano": (number + 1) * 10**9,
        "attributes": [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()],
    }
    body = {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}
    return requests.post(f"{address}v1/traces", json=body, timeout=60).status_code


def test_receiving_acknowledges_only_what_it_keeps(disk):
    with serving(before=disk.limit) as server, disk.full(but=600_000):
        taken = 0
        while (status := send(server.address, taken + 1)) == 200:
            taken += 1
        assert status == 503 and (taken or not disk.mounted)
        assert requests.get(server.address, timeout=60).ok
    with serving() as server:
        assert send(server.address, taken + 1) == 200
        wait_for(lambda: open_store().count() == taken + 1)


def test_a_full_disk_neither_loses_a_servers_alerts_nor_floods_their_hook(disk, monkeypatch):
    """It fills up while the first alert is being sent, so that its arrival cannot be noted."""
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("loudly.receiver.alert_outbox.LEASE_SECONDS", 0)
    first, second = (looping(run_id=letter * 32, job=letter) for letter in "ab")

    def fill_disk():
        settle(open_store())
        fullness.enter_context(disk.full())
        return 200

    with listening() as hook:
        Path("loudly.toml").write_text(f'alerts = ["{hook.url}/hook"]\nalert_on = ["no-progress-loop"]')
        with ExitStack() as fullness, serving(before=disk.limit) as server:
            hook.answer = fill_disk
            if disk.mounted:
                assert send_run(server, first) == 200
                wait_for(lambda: "Alerts wait" in server.said("err"))
            assert send_run(server, second) == 503
            assert requests.get(server.address, timeout=60).ok
        assert len(hook.posts) == disk.mounted
        hook.posts.clear()
        hook.answer = lambda: 200
        with serving() as server:
            assert send_run(server, second) == 200
            wait_for(lambda: len(hook.posts) > disk.mounted and not alerts_due())
    alerted = sorted(json.loads(body)["run_id"] for body in hook.bodies("/hook"))
    assert alerted == whole() == [first.id] * disk.mounted + [second.id]


@pytest.mark.parametrize("indexed", [True, False])
def test_a_read_only_store(disk, indexed):
    ids = fill(disk.folder / "store/runs", 4)
    if indexed:
        whole()
    fill("traces", 6)
    disk.make_read_only()
    assert listed(loudly(*LIST)) == ids
    assert [loudly(name).code for name in ("show", "trend", "tools", "export")] == [0] * 4
    cause = os.strerror(errno.EROFS if disk.mounted else errno.EACCES)
    refused(loudly("import", "traces"), cause)
    refused(loudly("prune", "--older-than", "1d", "--yes"), cause)
    assert whole() == ids


def damage(index, pick):
    database = index / "runs.sqlite"
    data = bytearray(database.read_bytes())
    page = pick.randrange(len(data) // 4096) * 4096
    how = pick.choice(["folder", "file", "cut", "zeros", "noise"])
    if how == "folder":
        shutil.rmtree(index)
    elif how == "file":
        database.unlink()
    else:
        rest = pick.randbytes(4096) if how == "noise" else bytes(4096)
        database.write_bytes(data[:page] + (b"" if how == "cut" else rest + data[page + 4096 :]))


def test_an_index_that_is_damaged_under_a_server():
    ids = fill(".loudly/runs")
    with serving() as server:
        assert requests.get(server.address, timeout=60).ok
        for seed in range(SEEDS * 4):
            damage(Path(".loudly/index"), random.Random(seed))
            page = requests.get(server.address, timeout=60)
            assert page.ok and all(f"/runs/{each}" in page.text for each in ids), seed
            assert all(requests.get(server.address + name, timeout=60).ok for name in ("trends", "tools")), (
                seed
            )
            assert whole() == ids


def test_single_wrong_bytes_in_an_index_crash_no_reader():
    fill(".loudly/runs", 2)
    whole()
    sound = (database := Path(".loudly/index/runs.sqlite")).read_bytes()
    used = [at for at, byte in enumerate(sound) if byte]
    for seed in range(SEEDS * 10):
        pick, data = random.Random(seed), bytearray(sound)
        for at in pick.sample(used, 3):
            data[at] = pick.randrange(256)
        database.write_bytes(data)
        store = open_store()
        assert len(store.reports()) <= 2 and len(store.tallies().runs) <= 2
