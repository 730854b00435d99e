"""`loudly compare` with real agents on a scripted model."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import loudly
from loudly import settings
from loudly.cli.main import main
from loudly.store.opening import open_store

AGENTS = """
import loudly
from pathlib import Path
from agent_makers import make_tool
from scripted import ScriptedModel, code, tool_call
from smolagents import CodeAgent

def reply(messages):
    if "<code>" in messages[0].content[0]["text"]:
        return code("seen = globals().get('seen', 0) + 1\\nfinal_answer(price('mango') * seen)")
    return tool_call("price", fruit="mango") if len(messages) < 3 else tool_call("final_answer", answer=7.25)

def build(*more):
    return CodeAgent([make_tool(lambda fruit: 7.25, "price"), *more], ScriptedModel([reply]), name="shop")

def writer():
    return build(make_tool(lambda text: "ok", "save_note"))

agent = loudly.watch(build(), job="prices")
"""
FUNCTIONS = """
import os, threading
from pathlib import Path

def log(word):
    with open("calls", "a") as file:
        file.write(word)
    return len(Path("calls").read_text())

def a(task, trace):
    log("a")
    trace.log("model", tokens=100)
    return trace.tool(lambda: 7.25)()

def b(task):
    log("b")
    return "It is 8."

def crashes(task):
    raise SystemExit("no luck")

def hangs(task):
    threading.Event().wait(20)

def interrupted(task):
    if log("i") == 3:
        raise KeyboardInterrupt
    return 7.25

def killed_once(task):
    if log("k") == 3:
        os._exit(9)
    return 7.25

def kills(task):
    os._exit(9)

def yields(task):
    yield 7.25

async def waits(task):
    return 7.25
"""
TASK = ("--task", "Mango?", "--answer", "7.25")


@pytest.fixture(autouse=True)
def _project(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("loudly.toml").touch()
    Path("shop.py").write_text(AGENTS)
    Path("f.py").write_text(FUNCTIONS)


@pytest.fixture
def compare(capsys):
    def run(*argv):
        status = main(["compare", "--format", "json", *argv])
        out, run.err = capsys.readouterr()
        assert status == 0, run.err
        return {arm["name"]: arm for arm in json.loads(out)["arms"]}

    return run


def right(arms):
    return {name: (arm["trials"], arm["measures"]["right"]["value"]) for name, arm in arms.items()}


def in_a_process(*argv):
    command = [sys.executable, "-m", "loudly", "compare", "--format", "json", *argv]
    return subprocess.run(command, env=os.environ, capture_output=True, check=False).returncode


@pytest.mark.parametrize(("name", "job"), [("build", "shop"), ("agent", "prices")])
def test_a_code_agent_meets_its_twin_and_each_trial_starts_afresh(compare, confinable, name, job):
    arms = compare(f"shop.py:{name}", *TASK, "--times", "2")
    assert right(arms) == {"code-agent": (2, 1), "tool-calling": (2, 1)}
    store = open_store()
    starts = [store.read(each).start for each in store.ids()]
    assert {(start.agent_type, start.executor, start.continues) for start in starts} == {
        ("CodeAgent", "sandbox", None),
        ("ToolCallingAgent", None, None),
    }
    assert len({start.job for start in starts}) == 2
    assert all(start.job.startswith(f"compare/{job}/") for start in starts)


def test_a_job_brings_its_agent_tasks_and_settings(compare, confinable):
    Path("loudly.toml").write_text(
        "[jobs.j]\nmax_tokens = 10\n"
        '[[review]]\njob = "j"\nagent = "shop.py:build"\ntask = "M?"\nanswer = 7.25'
    )
    arms = compare("--job", "j", "--times", "1")
    assert right(arms) == {"code-agent": (1, 0), "tool-calling": (1, 0)}
    assert all("budget-burn" in arm["failure_modes"] for arm in arms.values())


def test_arms_take_turns_and_a_finished_experiment_runs_anew(compare):
    for _ in range(2):
        arms = compare("f.py:a", "f.py:b", *TASK, "--times", "3")
    assert Path("calls").read_text() == "abbaab" * 2
    assert right(arms) == {"a": (3, 1), "b": (3, 0)}
    assert [arm["measures"]["tokens"]["value"] for arm in arms.values()] == [100, None]


def test_a_crash_or_a_hang_is_a_result(compare):
    arms = compare("f.py:crashes", "f.py:hangs", "f.py:waits", *TASK, "--times", "1", "--max-seconds", "0.5")
    assert right(arms) == {"crashes": (1, 0), "hangs": (1, 0), "waits": (1, 1)}
    assert "crashed: SystemExit: no luck" in compare.err
    assert "stopped: budget-burn" in compare.err


def test_the_budget_leaves_the_arms_level_and_a_larger_one_goes_on(compare):
    assert right(compare("f.py:a", "f.py:b", *TASK, "--budget-tokens", "250")) == {"a": (2, 1), "b": (2, 0)}
    assert right(compare("f.py:a", "f.py:b", *TASK, "--budget-tokens", "300")) == {"a": (3, 1), "b": (3, 0)}
    assert Path("calls").read_text() == "abbaab"
    compare("f.py:a", "f.py:b", *TASK, "--budget-tokens", "1", "--fresh")
    assert Path("calls").read_text() == "abbaabab"


def test_it_goes_on_after_ctrl_c(compare):
    argv = ("f.py:a", "f.py:interrupted", *TASK, "--times", "2")
    assert main(["compare", *argv]) == 130
    assert right(compare(*argv)) == {"a": (2, 1), "interrupted": (2, 1)}
    assert Path("calls").read_text() == "aiiia"


def test_it_goes_on_after_a_sudden_end_with_a_torn_journal(compare):
    argv = ("f.py:a", "f.py:killed_once", *TASK, "--times", "2")
    assert in_a_process(*argv) == 9
    [journal] = (settings.store_folder() / "compare").iterdir()
    journal.write_bytes(journal.read_bytes() + b'\n{"experim')
    assert right(compare(*argv)) == {"a": (2, 1), "killed_once": (2, 1)}
    assert Path("calls").read_text() == "akkka"


def test_an_arm_that_always_ends_the_process_counts_as_crashed():
    assert [in_a_process("f.py:a", "f.py:kills", *TASK, "--times", "1") for _ in range(3)] == [9, 9, 0]
    assert Path("calls").read_text() == "a"


@pytest.mark.parametrize(("terminal", "said", "status"), [(False, "y", 2), (True, "", 2), (True, "y", 0)])
def test_it_asks_before_it_repeats_writes(monkeypatch, capsys, confinable, terminal, said, status):
    stdin = type("Stdin", (io.StringIO,), {"isatty": lambda _: terminal})(said)
    monkeypatch.setattr(sys, "stdin", stdin)
    assert main(["compare", "shop.py:writer", *TASK, "--times", "1"]) == status
    assert "`save_note`" in capsys.readouterr().err
    assert open_store().count() == (0 if status else 2)


def test_yes_needs_no_terminal(compare):
    assert len(compare("f.py:a", "f.py:b", *TASK, "--writes", "save", "--yes")) == 2


def test_runs_that_exist_are_judged_by_their_task(compare):
    for job, answer in (("old", "8"), ("new", "7.25")):
        with loudly.AgentTrace(job, task="Mango?") as trace:
            trace.log("answer", text=answer)
        trace.dump(f"{job}/run.json")
    for flag in ("--jobs", "--runs"):
        assert right(compare(flag, "old", "new", *TASK)) == {"old": (1, 0), "new": (1, 1)}
    assert right(compare("--jobs", "old", "new")) == {"old": (1, None), "new": (1, None)}
    assert "ignore" not in compare.err
    compare("--runs", "old", "new", "--nudges", "0", "--no-stop", "--tag", "a=b", "--yes", "--repeats", "4")
    assert "so they ignore --tag, --no-stop, --nudges, --yes\n" in compare.err


def record(folder, job, answer):
    with loudly.AgentTrace(job, task="Mango?") as trace:
        trace.log("answer", text=answer)
    trace.dump(f"{folder}/run.json")


@pytest.mark.parametrize(
    ("old_job", "reviews", "old_right"),
    [
        ("shop", {"shop": 7.25, "other": 8}, 0),
        ("unreviewed", {"shop": 7.25}, 0),
        ("before", {"shop": 7.25, "before": 8}, 1),
        ("compare/before/0a1b2c/a", {"shop": 7.25, "before": 8}, 1),
    ],
)
def test_files_of_runs_are_judged_by_the_reviews_of_their_jobs(compare, old_job, reviews, old_right):
    tables = (f'[[review]]\njob = "{job}"\ntask = "Mango?"\nanswer = {n}\n' for job, n in reviews.items())
    Path("loudly.toml").write_text("".join(tables))
    record("old", old_job, "8")
    record("new", "shop", "7.25")
    assert right(compare("--runs", "old", "new")) == {"old": (1, old_right), "new": (1, 1)}


def test_a_set_is_not_compared_with_itself_in_silence(capsys):
    record("all/old", "shop", "8")
    record("all/new", "shop", "7.25")
    assert main(["compare", "--runs", "all", "./all/"]) == 2
    assert "the very same runs" in capsys.readouterr().err
    assert main(["compare", "--runs", "all", "all/new"]) == 0
    assert "share 1 run" in capsys.readouterr().err


@pytest.mark.parametrize(("author", "cause"), [("", "needs an author"), ("Me", "not a folder")])
def test_a_write_up_that_cannot_be_saved_is_refused_before_any_trial(capsys, monkeypatch, author, cause):
    monkeypatch.setattr("loudly.studies.writeups._git_name", lambda: author)
    settings.reviews_folder().write_text("a file")
    assert main(["compare", "f.py:a", "f.py:b", *TASK, "--save"]) == 2
    assert cause in capsys.readouterr().err
    assert not Path("calls").exists()


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ((), "nothing to run"),
        (("f.py:a", *TASK), "has no twin"),
        (("f.py:a", "f.py:b"), "no [[review]] table"),
        (("f.py:a", "f.py:nil", *TASK), "has no `nil`"),
        (("f.py:a", "f.py:b", *TASK, "--task", "Lime?"), "one --answer for each"),
        (("f.py:a", "f.py:yields", *TASK), "should return its result"),
        (("f.py:a", "f.py:b", *TASK, "--author", "Me"), "add --save"),
        (("--jobs", "x", "y", "--short-prompt", "--unconfined"), "leave out --short-prompt, --unconfined"),
        (("--jobs", "x", "y"), "no run of the job `x`"),
        (("--jobs", "x", "y", "--times", "2"), "make no trial"),
    ],
)
def test_wrong_usage_names_its_cause(capsys, argv, cause):
    assert main(["compare", *argv]) == 2
    assert cause in capsys.readouterr().err
