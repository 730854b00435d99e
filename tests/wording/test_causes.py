"""An error's cause is worked out once: as its event is made, or as a run file of version 1 is read."""

import json
from pathlib import Path

import pytest
from agent_makers import code_agent, events, recorded

import loudly
from loudly.importers.reading import read_runs
from loudly.trace.events import StepEnd
from loudly.wording.errors import cause_in


def failed(*steps, **options):
    agent = loudly.watch(code_agent([*steps, "final_answer(1)"]), **options)
    agent.run("Go")
    return agent


def errors(run):
    return [end.error for end in events(run, StepEnd) if end.error]


@pytest.mark.parametrize(
    ("message", "kind", "cause"),
    [
        ("Code execution failed at line 'f()' due to: OSError: gone", "runtime", "OSError: gone"),
        ("Code execution failed at line 'f()' because of the following error:\ngone", "runtime", "gone"),
        ("Code execution failed at line 'f(", "runtime", ""),
        (
            "Code parsing failed on line 1 due to: SyntaxError\nx =\n ^\nError: bad",
            "syntax",
            "SyntaxError: bad",
        ),
        (
            "Error executing tool 'f' with arguments {}: OSError: gone",
            "tool",
            "Error executing tool 'f': OSError: gone",
        ),
        ("The quota is used up.\n", "model", None),
    ],
)
def test_the_cause_is_what_stays_the_same_from_try_to_try(message, kind, cause):
    assert cause_in(message, kind) == cause


@pytest.mark.parametrize("options", [{"redact": [r"ACCT_\d+"]}, {"hashes_only": True}])
def test_a_cause_is_kept_as_private_as_its_message(options):
    agent = failed("int('ACCT_17')", "ACCT_18 + 1", **options)
    assert len(errors(recorded(agent))) == 2
    assert "ACCT_1" not in Path(loudly.last_run(agent).path).read_text(encoding="utf-8")


def test_a_run_file_of_version_1_gets_its_causes_and_so_its_findings():
    agent = failed("total + 1", "print(x := 1)", "int('x')", "y = 1\nint('x')", "y = 2\nint('x')")
    path, old = Path(loudly.last_run(agent).path), Path("old.jsonl")
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    records[0]["version"] = 1
    for error in (record["error"] for record in records if "error" in record):
        del error["cause"]
        error.pop("undefined", None)
    old.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")

    (run,) = read_runs(old)
    assert errors(run) == errors(recorded(agent))
    assert [error.undefined for error in errors(run)] == ["total", "", "", "", ""]
    (then,), (now,) = loudly.check(old), loudly.check(path)
    assert then.findings == now.findings
    assert {finding.rule for finding in then.findings} == {"sandbox-rejection", "repeated-error"}
