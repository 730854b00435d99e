"""The keys of the JSON that the commands print, from real runs in a small project."""

import io
import json
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from shlex import split
from unittest.mock import patch

from msgspec.structs import replace
from review_project import MUNGED, RIGHT, TASK, WRONG, make_project, script, table
from sample_runs import healthy, looping, run_of, save, step
from steered_runs import heeded

from loudly.cli.main import main
from loudly.render.documents import finding_document, report_document
from loudly.rules.stored_run import check_run
from loudly.trace.events import ToolSpec

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}
# What lies inside these is the user's, or is pinned elsewhere: events by their classes.
_OPAQUE = {"events", "answer"}
# The keys of these are names of rules, tools, files and the like.
_BY_NAME = {
    "failure_modes",
    "signs",
    "files",
    "problems",
    "problems.*",
    "left_out",
    "tags",
    "later_from_by_job",
}
_WEEK = 7 * 86_400


class Printed:
    """Runs commands, and gathers the types of each key."""

    def __init__(self):
        self._types = defaultdict(set)
        report = check_run(looping())
        # What many commands print is listed once.
        self._shared = {
            "report": report_document(report).keys(),
            "finding": finding_document(report.findings[0]).keys(),
            "estimate": {"value", "low", "high", "tasks"},
        }

    def __call__(self, label, arguments="", *more):
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            main([label.split()[0], *split(arguments), *more, "--format", "json"])
        assert out.getvalue(), f"`loudly {label}` printed no JSON: {err.getvalue()}"
        self._gather(f"loudly {label}", "", json.loads(out.getvalue()))

    def facts(self):
        return {
            (heading, f"{path}: {' or '.join(sorted(kinds))}".removesuffix(": "))
            for (heading, path), kinds in self._types.items()
            if path
        }

    def _gather(self, heading, path, value):
        kinds = self._types[heading, path]
        is_object = isinstance(value, dict)
        shape = next(
            (name for name, keys in self._shared.items() if is_object and value.keys() >= keys), None
        )
        if value is not None:
            kinds.add(shape or _TYPES[type(value)])
        if path.rpartition(".")[2] in _OPAQUE:
            return
        if is_object:
            by_name = any(path.endswith(f".{name}") for name in _BY_NAME)
            for key, inner in value.items():
                if key in self._shared.get(shape, ()):
                    self._gather(f"Every {shape}", f".{key}", inner)
                else:
                    self._gather(heading, f"{path}.{'*' if by_name else key}", inner)
        elif isinstance(value, list):
            for item in value:
                self._gather(heading, f"{path}[]", item)


def json_keys(monkeypatch):
    make_project(monkeypatch)
    Path("loudly.toml").write_text(table() + table("unrun", "broken"))
    printed = Printed()
    for part in (_running, _reviewing, _reading, _studying, _keeping, _sandbox):
        part(printed)
    return printed.facts()


def _running(printed):
    agent = ["--agent", "shop.py:build"]
    script(['print(get_price("apple"))'] * 3 + RIGHT)
    printed("run", "--job total", TASK, *agent)
    script(
        [
            'for _ in range(2):\n    try:\n        get_price("fig")\n    except Exception:\n        pass',
            *RIGHT,
        ]
    )
    printed("resume", "last", *agent)
    script(MUNGED)
    printed("run", "--job total", TASK, *agent)
    printed("replay", "last")
    Path("dearer.py").write_text(Path("shop.py").read_text().replace("3.0", "3.5"))
    printed("replay", "last --agent dearer.py:build")
    save(healthy(), Path("files"))
    printed("replay", "files")


def _reviewing(printed):
    printed("review --run", "--run")
    printed("review", "total --trace last --verdict right --lesson 'Return a number.' --author Tester")
    printed("review", "total --trace last --verdict right --false-alarm 1 --author Tester")
    # A reviewed agent that cannot be built is not checked.
    Path("loudly.toml").write_text(table(agent="broken") + table("unrun"))
    printed("review --due", "--due")
    printed("review --lessons", "--lessons")
    printed("review --add", "--add files --agent shop.py:build --answer 1 --tolerance 1%")
    printed("publish", "site --dry-run")


def _reading(printed):
    # So that costs are numbers from here on.
    settings = Path("loudly.toml")
    settings.write_text('prices = { "*" = { input = 1, output = 4 } }\n' + settings.read_text())
    save(looping(run_id="bbbb2222"), Path("files"))
    save(healthy(run_id="eeee5555", lacks=("tool-calls", "answer", "times")), Path("files"))
    Path("files/notes.txt").write_text("No trace.")
    for command in ("list", "show", "check"):
        printed(command, "last files gone.json")
    printed("check", "files --max-seconds 9 --expect-write")
    printed("diff", "files/aaaa1111.jsonl files/bbbb2222.jsonl")
    printed("diff", "files/bbbb2222.jsonl last")
    printed("diff", "last last")
    printed("diff", "files/bbbb2222.jsonl files/eeee5555.jsonl")
    printed("export", "last")
    printed("rule")


def _studying(printed):
    for n in range(5):
        _save_fixed(n, Path("fixed"))
        _save_fixed(n, Path("changed"))
        _save_fanned_out(n, Path("changed"))
    for command in ("tools", "trend", "fit"):
        printed(command, ".loudly files gone.json")
        printed(command, "changed --job notes")
    printed("tools", "changed --since 1970-01-01")
    _save_slow_hidden_failure(Path("slow"))
    printed("tools", "slow")
    with patch.dict("os.environ", LOUDLY_DIR="nudged"):
        heeded()
        printed("show")
    Path("vague.py").write_text(Path("shop.py").read_text().replace("-> float", "-> object"))
    printed("tools FILE.py", "vague.py gone.py")
    _save_fanned_out(0, Path("fixed"))
    printed("fit", "fixed --emit-script draft.py --save --author Tester")
    Path("prompts.txt").write_text("If the result is empty, try another word.\n")
    printed("fit --prompts", "--prompts prompts.txt --save --author Tester")
    script(WRONG)
    Path("plain.py").write_text("def answer(task):\n    return 10.5\n")
    printed("compare", "shop.py:build plain.py:answer --job total --times 1")
    printed("compare", "--runs files fixed --save --author Tester")


def _save_fixed(n, folder):
    tools = (ToolSpec(name="save_note", description="Saves."),)
    start = {"run_id": f"cccc{n}", "task": f"Save milk {n}.", "time": _WEEK + n, "tools": tools}
    save(run_of(step(1, f"milk {n}"), **start), folder)


def _save_fanned_out(n, folder):
    """Weeks later, with another description of the tool."""
    tools = (ToolSpec(name="save_note", description="Saves a note."),)
    first = step(1, "list", "['a1', 'b2', 'c3']", code="items = save_note('list')")
    each = [
        step(2 + k, item, code="for item in items:\n    save_note(item)")
        for k, item in enumerate(["a1", "b2", "c3"])
    ]
    save(run_of(first, *each, run_id=f"ffff{n}", time=3 * _WEEK + n, tools=tools), folder)


def _save_slow_hidden_failure(folder):
    """A live run's failure may be too quick to count, and the seconds that it wastes are then null."""
    code = "try:\n    save_note('milk')\nexcept Exception:\n    pass"
    *before, result, end = step(1, result="disk full", ok=False, code=code)
    slow = replace(result, ms=250.0, raised="OSError")
    save(run_of([*before, slow, replace(end, output="")], run_id="dddd4444"), folder)


def _keeping(printed):
    printed("import", "files gone.json")
    printed("prune", "--older-than 1d --yes")


def _sandbox(printed):
    printed("demo")
    printed("doctor")
    printed("fuzz", "--executor stock --programs 3")
