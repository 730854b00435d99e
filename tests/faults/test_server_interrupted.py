"""Ctrl-C of a server that is sending an alert, or keeping a review's draft."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
import requests

if sys.platform == "win32":
    pytest.skip("sends POSIX signals", allow_module_level=True)

from faults.listener import listening
from faults.store_trials import alerts_due, drafts, fill, loudly, send_run, serving, wait_for, whole
from sample_runs import looping


@pytest.fixture(params=["folder", "postgres"])
def store(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return request.getfixturevalue("database_url") if request.param == "postgres" else "team"


def refuses_connections(server):
    try:
        return not requests.get(f"{server.address}health", timeout=60)
    except requests.ConnectionError:
        return True


@pytest.mark.parametrize(("status", "posts"), [(200, 1), (503, 2)])
def test_an_alert_under_way_is_sent_again_only_if_it_failed(store, status, posts):
    run, released = looping(run_id="a" * 32), threading.Event()
    with listening() as hook:
        Path("loudly.toml").write_text(f'alerts = ["{hook.url}/hook"]\nalert_on = ["no-progress-loop"]')
        hook.answer = lambda: status if released.wait(60) and len(hook.posts) == 1 else 200
        with serving("--store", store) as server:
            assert send_run(server, run) == 200
            wait_for(lambda: hook.posts)
            server.interrupt()
            wait_for(lambda: refuses_connections(server))
            released.set()
        with serving("--store", store) as server:
            assert not refuses_connections(server)
            wait_for(lambda: not alerts_due(store))
    assert [json.loads(body)["run_id"] for body in hook.bodies("/hook")] == [run.id] * posts
    assert whole(store) == [run.id]


@pytest.mark.parametrize(
    ("store", "of_files"), [("folder", False), ("folder", True), ("postgres", False)], indirect=["store"]
)
def test_a_draft_has_the_last_words_that_were_said_to_be_kept(store, of_files):
    [run_id], key, kept = fill("traces", 1), "a" * 32, []
    assert loudly("import", "traces", "--store", store).code == 0
    arguments = ["traces"] if of_files else ["--store", store]

    def keep_typing(address):
        with suppress(requests.ConnectionError), requests.Session() as tab:
            for edits in count(1):
                form = {"token": key, "step": 1, "go": "keep", "page": "p", "edits": edits}
                reply = tab.post(f"{address}runs/{run_id}/review", form | {"note": f"<{edits}>"}, timeout=60)
                if reply.ok:
                    kept.append(edits)

    with ThreadPoolExecutor() as pool, serving(*arguments) as server:
        typing = pool.submit(keep_typing, server.address)
        wait_for(lambda: len(kept) >= 3)
    typing.result()
    assert not drafts(".") and not list(server.scratch.iterdir())
    with serving(*arguments) as server:
        page = requests.get(f"{server.address}runs/{run_id}/review?draft={key}", timeout=60).text
    # The last request may have been kept without an answer.
    assert any(f"&lt;{edits}&gt;</textarea>" in page for edits in (kept[-1], kept[-1] + 1))
