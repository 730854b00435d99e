"""Rules know a tool that gives the answer by its role, whatever a framework calls it."""

import json

import pytest

import loudly


def findings(tmp_path, **tool):
    """Of a run whose one call returns more than a model can use."""
    result = {"result": "x" * 50_000, "result_hash": "b", "size": 50_000, "ok": True}
    events = [
        {"kind": "run", "version": 1, "run_id": "ab" * 8, "job": "essay", "task": "Write an essay."},
        {"kind": "step", "id": "s", "step": 1},
        {"kind": "tool_call", "id": "c", "step": 1, "arguments_hash": "a", **tool},
        {"kind": "tool_result", "id": "c", "step": 1, "tool": tool["tool"], **result},
        {"kind": "step_end", "id": "s", "step": 1},
        {"kind": "step", "id": "t", "step": 2},
    ]
    path = tmp_path / "run.jsonl"
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    (report,) = loudly.check(path)
    return [finding.rule for finding in report.findings]


def test_a_long_answer_is_no_flood(tmp_path):
    assert findings(tmp_path, tool="hand_in") == ["flooded-output"]
    assert findings(tmp_path, tool="hand_in", role="answer") == []


@pytest.mark.parametrize("tool", ["final_answer", "final_result"])
def test_a_file_without_roles_gets_them_by_name(tmp_path, tool):
    assert findings(tmp_path, tool=tool) == []
