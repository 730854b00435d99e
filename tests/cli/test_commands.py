import io
import json
import os
import signal
import subprocess
import sys

import pytest
from sample_runs import healthy, looping, run_of, save, step

from loudly.cli.main import main
from loudly.rules.registry import RULES

LOUDLY = [sys.executable, "-m", "loudly"]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOUDLY_DIR", str(tmp_path / "store"))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return tmp_path / "store" / "runs"


@pytest.fixture
def loudly(runs, capsys):
    return lambda *argv: (main([str(word) for word in argv]), *capsys.readouterr())


def test_check_json(loudly, runs):
    path = save(looping(), runs)
    code, out, _ = loudly("check", "--format", "json")
    [run] = json.loads(out)["runs"]
    assert code == 1
    assert (run["source"], run["steps"], run["tool_calls"], run["tokens"]) == (str(path), 3, 3, 300)
    assert {"id", "job", "outcome", "reason", "not_checked"} <= set(run)
    assert (
        " ".join(run["findings"][0]) == "rule severity message help step line tool events habit count waste"
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], 0),
        (["--max-tokens", "50"], 1),
        (["--max-tokens", "50", "--ignore", "budget-burn"], 0),
        (["--max-tokens", "50", "--select", "out-of-steps,repeated-error"], 0),
        (["--expect-write", "--writes", "send_*,post"], 1),
        (["--expect-write", "--writes", "send_*", "--writes", "save_*"], 0),
        (["--select", "nonsense"], 2),
        (["--repeats", "1"], 2),
        (["--max-seconds", "nan"], 2),
    ],
)
def test_check_flags(loudly, runs, flags, expected):
    save(healthy(), runs)
    assert loudly("check", *flags)[0] == expected


def test_fail_on_warning(loudly, runs):
    save(run_of(*(step(n, f"try {n}", "Error: disk full", ok=False) for n in (1, 2))), runs)
    assert (loudly("check")[0], loudly("check", "--fail-on", "warning")[0]) == (0, 1)


def test_an_unreadable_file_outranks_findings_and_stops_nothing(loudly, runs, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    code, out, err = loudly("check", "notes.txt", "--repeats", "3", "gone.json", save(looping(), runs))
    assert code == 2
    assert "no-progress-loop:" in out
    assert "error: notes.txt: " in err
    assert "error: gone.json: no such file" in err


def test_check_says_what_it_could_not_check(loudly, runs):
    save(run_of(lacks=("tool-calls", "tool-results", "tokens")), runs)
    assert "not checked: " in loudly("check", "--max-tokens", "10")[1]


@pytest.mark.parametrize(("command", "expected"), [("list", 0), ("show", 2), ("check", 2)])
def test_an_empty_store_says_how_to_fill_it(loudly, command, expected):
    code, out, err = loudly(command)
    assert (code, out) == (expected, "")
    assert "loudly demo" in err


def test_stdin(loudly, runs, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(save(looping(), runs).read_bytes())))
    assert json.loads(loudly("check", "-", "--format", "json")[1])["runs"][0]["source"] == "-"


def test_list_is_newest_first_with_ids_that_tell_runs_apart(loudly, runs):
    save(healthy(run_id="aaaaaaaa01", time=1.0), runs)
    save(healthy(run_id="aaaaaaaa02", time=2.0), runs)
    assert [line.split()[0] for line in loudly("list")[1].splitlines()] == ["RUN", "aaaaaaaa02", "aaaaaaaa01"]


def test_show_one_step(loudly, runs):
    save(run_of(step(1, "first"), step(2, "second", "x" * 5000)), runs)
    out = loudly("show", "aaaa", "--step", "2")[1]
    assert "x" * 5000 in out
    assert "first" not in out
    [run] = json.loads(loudly("show", "--step", "2", "--format", "json")[1])["runs"]
    assert {event["step"] for event in run["events"]} == {2}
    assert "its steps are 1 to 2" in loudly("show", "--step", "3")[2]


@pytest.mark.parametrize(
    "command", ["list", "check", "show", "show --step 1", "show --format evidence", "show --format json"]
)
def test_traced_text_cannot_drive_the_terminal(loudly, runs, command):
    text = "[red]\x1b]0;title\x07\u202e\x9b\r!"
    steps = (step(n, text, text, ok=False, code=f"save_note('{text}')") for n in (1, 2, 3))
    save(run_of(*steps, job=text, task=text, answer=text), runs)
    out = loudly(*command.split())[1]
    assert "[red]" in out
    assert out.replace("\n", "").isprintable()


def test_rule(loudly):
    assert all(name in loudly("rule")[1] for name in RULES)
    assert loudly("rule", "budget-burn")[0] == 0
    code, _, err = loudly("rule", "budget-bum")
    assert code == 2
    assert "budget-burn" in err


def test_help_version_and_typos(loudly):
    first_group = loudly("--help")[1].split("\n\n")[2]
    assert [line.split()[0] for line in first_group.splitlines()] == ["Start", "demo", "check", "show"]
    assert loudly("--version")[1].startswith("loudly 0.")
    assert "did you mean `check`?" in loudly("chekc")[2]


@pytest.mark.parametrize("command", ["--help", "check"])
def test_start_up_imports_nothing_heavy(runs, command):
    save(healthy(), runs)
    script = f"import sys; from loudly.cli.main import main; main([{command!r}]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"rich", "smolagents"} & set(modules)
    if command == "--help":
        assert [name for name in modules if name.startswith("loudly.cli.")] == ["loudly.cli.main"]


def test_checking_files_does_not_import_the_store():
    code = "import sys, loudly.cli.check; sys.exit('loudly.store.opening' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_ascii_terminal(runs):
    save(healthy(task="caf\xe9"), runs)
    out = subprocess.check_output([*LOUDLY, "show"], env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"caf\xe9" in out


def test_a_closed_pipe(runs):
    save(healthy(), runs)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*LOUDLY, "show"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c(runs):
    with subprocess.Popen(
        [*LOUDLY, "check", "gone.json", "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A background job inherits "ignore Ctrl-C".
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=10)[1].strip() == b"loudly: interrupted"
        assert process.returncode == 130


def test_the_projects_patterns_redact_imported_files(loudly, tmp_path):
    (tmp_path / "loudly.toml").write_text('redact = ["ACME-[0-9]+"]')
    (tmp_path / "dump.json").write_text(json.dumps([{"task": "Refund ACME-4711", "task_images": None}]))
    out = loudly("show", "dump.json")[1]
    assert "Refund" in out
    assert "4711" not in out


def test_list_reads_no_more_than_its_limit(loudly, runs):
    save(healthy(run_id="aa", time=2.0), runs)
    (runs / "bb.jsonl").write_text("{nonsense\n")
    os.utime(runs / "bb.jsonl", (1, 1))
    code, out, err = loudly("list", "--limit", "1")
    assert (code, out.splitlines()[1].split()[0]) == (0, "aa")
    assert err == "note: these are the newest 1 of 2 runs\n"


def test_a_folder_of_other_files_does_not_flood_the_screen(loudly, runs):
    save(healthy(), runs)
    for number in range(40):
        (runs / f"{number}.txt").write_text("hello")
    code, out, err = loudly("check", runs, "--format", "json")
    assert (code, len(json.loads(out)["skipped"]), len(err.splitlines())) == (0, 40, 11)


def test_a_run_without_the_step_hides_no_other(loudly, runs):
    short, long = save(run_of(), runs / "short"), save(looping(), runs / "long")
    code, out, err = loudly("show", short, long, "--step", 3, "--format", "json")
    shown = json.loads(out)
    assert (code, [run["source"] for run in shown["runs"]]) == (2, [str(long)])
    assert [each["source"] for each in shown["unreadable"]] == [str(short)]
    assert "has no step 3" in err
    assert "step 3 of 3" in loudly("show", short, long, "--step", 3)[1]


@pytest.mark.parametrize(
    "flags", [["--select="], ["--select=budget-burn", "--ignore=budget-burn"], ["--ignore", ",".join(RULES)]]
)
def test_a_check_without_rules_is_refused(loudly, runs, flags):
    save(looping(), runs)
    code, out, err = loudly("check", *flags)
    assert (code, out) == (2, "")
    assert "no rule" in err


def test_a_pattern_that_the_shell_did_not_expand(loudly, runs):
    save(looping(), runs)
    assert loudly("check", "store/**/*.jsonl")[0] == 1
    assert loudly("check", "store/*.nothing")[0] == 2


@pytest.mark.parametrize("argv", [["export", "--output"], ["check", "--store"], ["tools"]])
def test_a_path_in_the_home_of_an_unknown_user_is_named(loudly, runs, argv):
    save(healthy(), runs)
    code, _, err = loudly(*argv, "~no-such-user/a.py")
    assert code == 2
    assert "no-such-user" in err


def test_a_file_name_in_an_unforeseen_error_stays_text(loudly, monkeypatch):
    def fail():
        raise PermissionError(13, "Permission denied", "a\x1b[2J\nb")

    monkeypatch.setattr("loudly.cli.rule.learn_project_rules", fail)
    assert loudly("rule") == (2, "", "error: a\\x1b[2J b: Permission denied\n")


def test_a_task_from_a_closed_stdin_is_empty(loudly, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert loudly("run", "-", "--model", "m") == (2, "", "error: the task is empty\n")
