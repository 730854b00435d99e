"""The fuzzer against real executors, and against ones with a known fault."""

import json
import os
import sys

import pytest

from loudly.cli.main import main
from loudly.sandbox.fuzz.campaign import fuzz
from loudly.sandbox.fuzz.grouping import group

FAULTY = """
import os, time
from loudly.sandbox.fuzz.programs import Outcome, Step
from loudly.sandbox.fuzz.reference import Reference

class Faulty(Reference):
    def __init__(self, fault):
        self.fault, self.resets = fault, 0

    def reset(self):
        super().reset()
        self.steps = 0
        self.resets += 1
        if self.fault == "stumbles" and self.resets == 2:
            raise OSError("no room")

    def run(self, step):
        self.steps += 1
        if self.fault == "hangs" and step.hang:
            with open(os.environ["PID_FILE"], "w") as file:
                file.write(str(os.getpid()))
            time.sleep(60)
        if self.fault == "dies" and "while" in step.code:
            os._exit(1)
        if self.fault == "miscounts":
            step = Step(step.code.replace("len(", "1 + len("))
        outcome = super().run(step)
        if self.fault == "refuses" and "lambda" in step.code and not outcome.error_type:
            return Outcome(error_type="Unsupported", message="no lambdas")
        if self.fault == "misplaces" and outcome.line:
            outcome.line += 1
        if self.fault == "renames" and outcome.error_type and not step.hang:
            outcome.error_type, outcome.message = "InternalError", "oops"
        if self.fault == "tires" and self.steps > 12:
            outcome.prints += "?"
        return outcome
"""


@pytest.fixture
def faults_of(tmp_path, monkeypatch):
    (tmp_path / "faulty.py").write_text(FAULTY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PID_FILE", str(tmp_path / "pid"))
    return lambda fault, programs=22, **more: group(
        fuzz("faulty:Faulty", [fault], programs=programs, **more).differences
    )


def test_a_faithful_executor_has_no_fault(faults_of):
    assert faults_of("none", 200) == []


@pytest.mark.parametrize(
    ("fault", "kind", "sign"),
    [
        ("refuses", "valid-code-refused", "lambda"),
        ("miscounts", "wrong-result", "len("),
        ("misplaces", "wrong-line", ""),
        ("renames", "confusing-crash", ""),
    ],
)
def test_each_kind_of_fault_is_caught_shrunk_and_grouped(faults_of, fault, kind, sign):
    first = faults_of(fault, 20)[0]
    [step] = first.example.program
    assert first.example.kind == kind
    assert first.count > 1
    assert sign in step.code
    assert len(step.code.splitlines()) <= 3


def test_an_executor_that_ignores_its_limit_is_killed(faults_of, tmp_path):
    [fault] = faults_of("hangs", step_timeout=1)
    assert fault.example.kind == "timeout-ignored"
    assert [(step.code, bool(step.hang)) for step in fault.example.program] == [("", True)]
    if sys.platform != "win32":
        with pytest.raises(ProcessLookupError):
            os.kill(int((tmp_path / "pid").read_text()), 0)


def test_an_executor_that_dies_is_a_crash(faults_of):
    [fault] = faults_of("dies", None, seconds=1)
    assert (fault.example.kind, fault.example.got.died) == ("confusing-crash", True)


def test_a_failed_restart_is_a_fault_and_the_run_goes_on(faults_of):
    [fault] = faults_of("stumbles", 200)
    assert (fault.example.kind, fault.example.got.message) == ("confusing-crash", "no room")


def test_a_fault_that_needs_earlier_programs_keeps_their_steps(faults_of):
    [fault] = faults_of("tires", 10)
    assert len(fault.example.program) == 13


def test_the_stock_interpreter_has_many_faults(capsys):
    assert main(["fuzz", "--executor", "stock", "--programs", "20", "--format", "json"]) == 1
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert report["programs"] == 20
    assert len(report["faults"]) >= 8
    assert all(len("\n".join(fault["steps"]).splitlines()) <= 10 for fault in report["faults"])
    assert "fuzzing: " in printed.err


def test_the_sandbox_has_none(capsys):
    code = main(["fuzz", "--executor", "sandbox", "--programs", "150", "--step-seconds", "2"])
    printed = capsys.readouterr()
    if "cannot be confined" in printed.err:
        pytest.skip("this machine cannot confine code")
    assert code == 0, printed.out + printed.err
    assert "150 programs" in printed.out


def test_a_users_executor_is_loaded_from_a_file(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from smolagents import LocalPythonExecutor\n"
        "class Mine(LocalPythonExecutor):\n"
        "    def __call__(self, code):\n"
        "        print('noise')\n"
        "        if code != 'pass':\n"
        "            raise OSError('out of \\x1b[1morder')\n"
    )
    assert main(["fuzz", "--executor", f"{tmp_path / 'mine.py'}:Mine", "--programs", "1"]) == 1
    out = capsys.readouterr().out
    assert "OSError: out of \\x1b[1morder" in out
    assert "noise" not in out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--executor", "stok"], "takes stock, sandbox"),
        (["--executor", "absent.py:make"], "absent.py: no such file"),
        (["--budget-seconds", "nan"], "expected a number of seconds"),
    ],
)
def test_wrong_usage_is_named(flags, words, capsys):
    assert main(["fuzz", *flags]) == 2
    assert words in capsys.readouterr().err
