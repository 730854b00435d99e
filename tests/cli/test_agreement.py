"""The commands agree: one flag for one idea, and one way to refuse."""

import json
from collections import defaultdict
from pathlib import Path

import pytest
from sample_runs import healthy, looping, save

from loudly.cli.main import COMMANDS, main, parser_of

NAMES = [name for group in COMMANDS.values() for name in group]
NEEDED = {"run": ["task"], "diff": ["a", "b"], "prune": ["--older-than", "1d"]}
NEEDED |= {name: ["x"] for name in ("resume", "replay", "publish")}


@pytest.fixture
def loudly(capsys):
    return lambda *argv: (main([str(word) for word in argv]), *capsys.readouterr())


def test_a_flag_takes_the_same_value_everywhere():
    values = defaultdict(set)
    for name in NAMES:
        for action in parser_of(name)._actions:
            assert action.help, f"{name} {action.dest}"
            for flag in action.option_strings:
                values[flag].add((action.metavar, getattr(action.type, "func", action.type), action.nargs))
    assert {flag: kinds for flag, kinds in values.items() if len(kinds) > 1} == {}


def test_every_command_that_reports_has_json():
    formats = {name: parser_of(name)._option_string_actions.get("--format") for name in NAMES}
    assert [name for name, flag in formats.items() if not flag or "json" not in flag.choices] == ["serve"]


@pytest.mark.parametrize("name", NAMES)
def test_a_wrong_flag(loudly, name):
    said = f"error: unknown flag '--hepl': did you mean `--help`?\nhelp: see `loudly {name} --help`\n"
    assert loudly(name, *NEEDED.get(name, []), "--hepl=3") == (2, "", said)


@pytest.mark.parametrize(
    "name", [name for name in NAMES if "--job" in parser_of(name)._option_string_actions]
)
def test_a_blank_job_is_refused(loudly, name):
    code, _, err = loudly(name, *NEEDED.get(name, []), "--job", "")
    assert (code, err.splitlines()[0]) == (2, "error: --job: expected a name, not ''")


@pytest.mark.parametrize(
    "command",
    [
        *("list", "show", "check", "tools", "trend", "fit", "import", "export", "replay", "diff last"),
        *("review --add", "fit --prompts", "compare --runs last", "compare f.py:a --tasks"),
    ],
)
def test_a_missing_file_is_told_once(loudly, command):
    save(healthy(), Path(".loudly/runs"))
    code, _, err = loudly(*command.split(), "gone.json")
    [line] = err.splitlines()
    assert (code, line.removesuffix(" or folder")) == (2, "error: gone.json: no such file")


@pytest.mark.parametrize("command", ["replay", "diff last", "review --add", "resume --agent a.py:b"])
def test_a_command_of_one_run_refuses_several(loudly, command):
    for run in (healthy(), looping(run_id="bbbb2222")):
        save(run, Path("both"))
        save(run, Path(".loudly/runs"))
    said = "error: both: this holds several runs: `loudly import` it, then name one by its id\n"
    assert loudly(*command.split(), "both") == (2, "", said)


@pytest.mark.parametrize(
    ("name", "code"),
    [("list", 0), ("tools", 0), ("trend", 0), ("show", 2), ("check", 2), ("fit", 2), ("export", 2)],
)
def test_an_empty_store(loudly, name, code):
    status, out, err = loudly(name)
    assert (status, out, err.partition(":")[0]) == (code, "", "error" if code else "note")
    assert "no runs yet" in err


@pytest.mark.parametrize("command", ["diff one", "replay", "review --add", "compare --runs one"])
def test_from_reaches_the_reader(loudly, command):
    save(healthy(), Path("one"))
    code, _, err = loudly(*command.split(), save(looping(), Path("two")), "--from", "otlpp")
    assert code == 2
    assert "otlpp" in err


def test_compare_names_what_it_left_out_and_what_it_saved(loudly):
    save(healthy(), Path("old"))
    save(looping(run_id="bbbb2222"), Path("new"))
    Path("new/notes.txt").write_text("No trace.")
    _, out, _ = loudly("compare", "--runs", "old", "new", "--save", "--author", "Tester", "--format", "json")
    document = json.loads(out)
    assert [Path(each["source"]).name for each in document["skipped"]] == ["notes.txt"]
    assert Path(document["saved"]).is_file()
