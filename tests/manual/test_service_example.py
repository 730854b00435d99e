"""The manual's FastAPI service, which the other examples cannot take for granted."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from doc_pages import python_under

import loudly


def test_requests_at_once_each_get_their_own_answer_and_run(project):
    testclient = pytest.importorskip("fastapi.testclient")
    [example] = python_under("docs/frameworks.md", "FastAPI")
    exec(example, names := {})

    def ask(task):
        return testclient.TestClient(names["app"]).post("/ask", params={"task": task, "user": task}).json()

    with ThreadPoolExecutor() as pool:
        mango, note, lime = pool.map(ask, ["mango", "note", "lime"])
    assert (mango["answer"], lime["answer"]) == (7.25, 0.75)
    assert "no-progress-loop" in note["answer"]
    [run] = loudly.check(note["run"])
    assert (run.outcome, run.tags) == ("stopped", {"user": "note"})
