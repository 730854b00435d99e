"""More that the first release wrote: stopped runs, and what it imported from tests/importers/samples.

The files of first-release/ are never written again.
"""

import json
import shutil
from pathlib import Path

import pytest
from formats import shop
from formats.contents import HERE, command
from scripted import code

import loudly
from loudly.importers.reading import read_runs
from loudly.store.opening import open_store

KEPT = HERE / "first-release"
SAMPLES = HERE.parent / "importers" / "samples"
# Each run's file is named for its sample.
IMPORTS = {path: SAMPLES / path.stem.replace("--", "/") for path in sorted(KEPT.glob("imports/*.jsonl"))}


def put_in_store(path):
    [run] = read_runs(path)
    Path(".loudly/runs").mkdir(parents=True, exist_ok=True)
    shutil.copy(path, f".loudly/runs/{run.id}.jsonl")
    return run


@pytest.mark.parametrize("sandboxed", [False, True], ids=["stock", "sandboxed"])
def test_a_stopped_run_replays_and_resumes(sandboxed, confinable):
    """Its steps fail in six ways, and then it loops."""
    run = put_in_store(KEPT / f"stopped-{'sandboxed' if sandboxed else 'stock'}.jsonl")
    assert run.trip
    loudly.assert_replays(run.id)
    shop.asked.clear()
    agent = shop.agent(code("final_answer(3 * price + x)"), executor=loudly.Sandbox() if sandboxed else None)
    assert (loudly.resume(loudly.watch(agent), run.id), shop.asked) == (23.75, [])


def test_a_team_that_was_stopped_in_a_hand_over_resumes():
    run = put_in_store(KEPT / "stopped-team.jsonl")
    shop.asked.clear()
    clerk = shop.agent(shop.ANSWER, name="clerk", description="Knows the prices.")
    manager = shop.agent(code("final_answer(clerk(task='Mangoes?'))"), managed_agents=[clerk])
    assert "21.75" in loudly.resume(loudly.watch(manager), run.id) and shop.asked == []


def test_the_same_agent_shows_no_change_in_a_trend():
    old = put_in_store(KEPT / "stopped-stock.jsonl")
    agent = loudly.watch(shop.agent(shop.LOOK_UP, shop.ANSWER), job=old.start.job)
    agent.run(shop.TASK)
    new = open_store().read(loudly.last_run(agent).id)
    assert (new.start.prompt_hash, new.start.tools) == (old.start.prompt_hash, old.start.tools)
    uses = open_store().tallies().tools
    assert uses and len({(use.tool, use.spec_hash) for use in uses}) == len({use.tool for use in uses})


@pytest.fixture(params=["folder", "postgres"])
def upgraded(request):
    """A store with the release's imports."""
    ids = {put_in_store(path).id for path in IMPORTS}
    if request.param == "folder":
        return ".loudly", ids
    command("import", "--store", url := request.getfixturevalue("database_url"))
    return url, ids


def imported(store, *paths):
    return json.loads(command("import", *paths, "--store", store, "--format=json"))["runs"]


def test_importing_a_file_again_counts_no_run_twice(upgraded, capsys):
    store, ids = upgraded
    now = {run.id for sample in IMPORTS.values() for run in read_runs(sample)}
    assert now & ids and now - ids
    for _ in range(2):
        runs = imported(store, *IMPORTS.values())
        assert {run["id"] for run in runs} == ids
        assert f"earlier loudly's reading of {len(now - ids)} runs" in capsys.readouterr().err
    assert set(open_store(store).ids()) == ids


@pytest.mark.parametrize(
    ("was", "now"), [("2026-01-01", "2026-01-02"), ("mango costs.", "pear costs."), ("7.25", "8.25")]
)
def test_a_run_that_is_only_alike_is_added(upgraded, was, now):
    text = (SAMPLES / "langfuse/good.json").read_text(encoding="utf-8")
    assert was in text
    Path("other.json").write_text(text.replace(was, now), encoding="utf-8")
    assert [run["added"] for run in imported(upgraded[0], "other.json")] == [True]
