import json
import os
import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "accuracy.py"


def output(*arguments):
    environment = {**os.environ, "LOUDLY_TEST_DATA": ""}
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=True).stdout


def test_it_says_why_it_skips():
    assert "Give --data FOLDER" in output()


def test_hits_are_counted_by_label_and_a_task_is_in_one_half(tmp_path):
    def record(task, reward, reply):
        traj = [{"role": "user", "content": "Which flight?"}, {"role": "assistant", "content": reply}]
        return {"task_id": task, "reward": reward, "info": {"task": {"actions": []}}, "traj": traj}

    (tmp_path / "tau-airline").mkdir()
    tries = ((1, "The first."), (0, "The search returned flight 7."))
    records = [record(task, *each) for task in range(8) for each in tries]
    (tmp_path / "tau-airline" / "runs.json").write_text(json.dumps(records))
    tasks = []
    for half in ("development", "held-out"):
        printed = output("--data", tmp_path, "--half", half)
        good, failed = re.search(r"good \((\d)\) \| failed \((\d)\)", printed).groups()
        assert good == failed and f"| `unsupported-answer` | 0 | {failed} | 0 |" in printed
        assert f"Good runs with an error: 0 of {good}, 0.0% (at most 1%): met." in printed
        tasks.append(int(good))
    assert sum(tasks) == 8
