import json

import pytest
from damaged_json import read, read_damaged
from hypothesis import given
from hypothesis import strategies as st

import loudly
from loudly.importers.reading import read_runs
from loudly.trace.errors import NotATrace

WORK = {
    "source": "agent",
    "message": "Looking.",
    "tool_calls": [{"tool_call_id": "c", "function_name": "ls", "arguments": {}}],
    "observation": {"results": [{"source_call_id": "c", "content": "a.txt"}]},
    "metrics": {"prompt_tokens": 9, "completion_tokens": 1},
}


def trajectory(*steps, name="main", **fields):
    opening = {"source": "user", "message": [{"type": "text", "text": "List."}]}
    return {"schema_version": "ATIF-v1.6", "agent": {"name": name}, "steps": [opening, *steps], **fields}


def handing_over(**reference):
    return WORK | {
        "observation": {"results": [{"source_call_id": "c", "subagent_trajectory_ref": [reference]}]}
    }


def saved(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))
    return path


EMBEDDING = trajectory(
    handing_over(trajectory_id="s"), subagent_trajectories=[trajectory(WORK, name="sub", trajectory_id="s")]
)


def test_sub_agents_and_continuations_are_joined_once_and_said_so(tmp_path):
    saved(tmp_path / "sub.json", trajectory(WORK | {"is_copied_context": True}, WORK, name="sub"))
    saved(tmp_path / "next.json", trajectory(WORK, continued_trajectory_ref="main.json"))
    main = trajectory(handing_over(trajectory_path="sub.json"), continued_trajectory_ref="next.json")
    (run,) = read_runs(saved(tmp_path / "main.json", main))
    assert [step.agents for step in run.steps.values()] == [(), ("sub",), ()]
    assert (run.start.task, run.tool_calls, run.tokens) == ("List.", 2, 30)
    assert "includes sub.json, next.json" in run.notes[0]


def tokens_by_file(folder):
    """None for a file that is left to another."""
    found = {}
    for path in sorted(folder.iterdir()):
        try:
            found[path.name] = sum(run.tokens for run in read_runs(path, in_folder=True))
        except NotATrace as error:
            assert "part of the run in" in error.reason
            found[path.name] = None
    return found


def test_in_a_folder_a_joined_file_counts_once(tmp_path):
    saved(tmp_path / "a.json", trajectory(WORK, name="sub"))
    saved(tmp_path / "b.json", trajectory(handing_over(trajectory_path="a.json")))
    saved(tmp_path / "c.json", trajectory(WORK, continued_trajectory_ref="b.json"))
    saved(tmp_path / "d.json", trajectory(WORK))
    assert tokens_by_file(tmp_path) == {"a.json": None, "b.json": None, "c.json": 30, "d.json": 10}
    assert [run.tokens for run in read_runs(tmp_path / "b.json")] == [20]
    assert [run.tokens for run in loudly.check(tmp_path)] == [30, 10]


def test_of_files_that_continue_each_other_one_is_kept(tmp_path):
    saved(tmp_path / "a.json", trajectory(WORK, continued_trajectory_ref="b.json"))
    saved(tmp_path / "b.json", trajectory(WORK, continued_trajectory_ref="a.json"))
    assert tokens_by_file(tmp_path) == {"a.json": 20, "b.json": None}


def test_the_part_of_a_broken_file_is_read_on_its_own(tmp_path):
    whole = saved(tmp_path / "a.json", trajectory(WORK, continued_trajectory_ref="b.json"))
    whole.write_text(whole.read_text()[:-1])
    part = saved(tmp_path / "b.json", trajectory(WORK))
    assert [run.tokens for run in read_runs(part, in_folder=True)] == [10]


def test_an_embedded_sub_agent_is_read():
    (run,) = read(EMBEDDING)
    assert (len(run.steps), run.tool_calls, run.tokens, run.notes) == (2, 1, 20, [])


@pytest.mark.parametrize("reference", ["../out.json", "..\\out.json", "{outside}", "link.json", "gone.json"])
def test_a_missing_or_outside_file_is_a_note(tmp_path, reference):
    outside = saved(tmp_path / "out.json", trajectory(WORK))
    main = trajectory(WORK, continued_trajectory_ref=reference.format(outside=outside))
    path = saved(tmp_path / "runs" / "main.json", main)
    if reference == "link.json":
        try:
            path.with_name(reference).symlink_to(outside)
        except OSError:
            pytest.skip("this account cannot make links")
    (run,) = read_runs(path)
    assert len(run.steps) == 1
    assert ("is missing" if reference == "gone.json" else "lies outside") in run.notes[0]


@given(st.data())
def test_damage_never_crashes_or_adds_calls(data):
    assert all(len(run.calls) <= 2 for run in read_damaged(EMBEDDING, data))


def test_real_trajectories_agree_with_a_plain_count(shared_data):
    paths = sorted((shared_data / "atif").glob("*.json"))
    assert paths
    for path in paths:
        steps = json.loads(path.read_bytes())["steps"]
        own = [step for step in steps if step["source"] == "agent" and not step.get("is_copied_context")]
        (run,) = read_runs(path)
        assert len(run.steps) == len(own), path
        assert len(run.calls) == sum(len(step.get("tool_calls", [])) for step in own), path


def test_a_call_to_an_answer_tool_is_the_answer(tmp_path):
    call = {"tool_call_id": "1", "function_name": "final_result", "arguments": {"r": "saved"}}
    steps = [{"source": "user", "message": "t"}, {"source": "agent", "message": "", "tool_calls": [call]}]
    path = tmp_path / "trajectory.json"
    path.write_text(json.dumps({"schema_version": "ATIF-v1.4", "agent": {"name": "a"}, "steps": steps}))
    (run,) = read_runs(path)
    assert (run.answer.text, len(run.calls)) == ("saved", 0)
    # As the first release gives it.
    assert run.id == "6f6428dd446a10e7"
