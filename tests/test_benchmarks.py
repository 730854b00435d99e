import subprocess
import sys
from pathlib import Path

import pytest

RECORDER = Path(__file__).parent.parent / "benchmarks" / "recorder.py"
CHECK = RECORDER.with_name("check.py")


def test_both_recorders_see_the_whole_benchmark_run():
    """Each arm checks its own counts. Times are not judged here."""
    command = [sys.executable, RECORDER, "--repeats=1", "--turns=1", "--calls=5", "--steps=4", "--long=20"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "RuntimeWarning" not in done.stderr
    assert "| KB for 4 steps |" in done.stdout
    assert "| Two writes |" in done.stdout
    assert "| `watch` |" in done.stdout
    assert "| `AgentTrace` |" in done.stdout


def test_check_finds_the_planted_faults_and_no_others():
    """The benchmark asserts that, on one realistic run of each kind."""
    command = [sys.executable, CHECK, "--repeats=1", "--runs=2"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "| CPU s for 20 plain runs, beside 2 |" in done.stdout
    assert "| Peak MB for a coding session of 700 calls, beside 70 |" in done.stdout
    assert "8 realistic runs, beside tracelint |" in done.stdout or "Skipped tracelint" in done.stdout


@pytest.mark.parametrize("framework", ["langgraph", "openai-agents", "pydantic-ai"])
def test_an_adapter_and_its_peer_see_the_whole_benchmark_run(framework):
    """Each arm checks its own counts. Times are not judged here."""
    script = RECORDER.with_name("frameworks.py")
    command = [sys.executable, script, f"--framework={framework}", "--repeats=1", "--runs=1", "--steps=3"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    if "Skipped" in done.stdout:
        pytest.skip(done.stdout.splitlines()[0])
    assert "CPU added a step, µs |" in done.stdout
