"""How each command exits, from real runs in a small project."""

import io
import shutil
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from shlex import split
from unittest.mock import patch

from review_project import RIGHT, TASK, WRONG, make_project, script
from sample_runs import healthy, looping, save

from loudly.cli.main import COMMANDS, main

_NAMES = [name for group in COMMANDS.values() for name in group]
_AGENT = "--agent shop.py:build"
_LOOP = ['print(get_price("apple"))'] * 3
_OPINION = "--lesson 'Add up.' --author Tester"


def exit_codes(monkeypatch):
    """A fact for each case. What 130 and 141 mean is tested for every command in tests/faults."""
    make_project(monkeypatch)
    facts = set()

    def case(line, situation=""):
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            try:
                code = main(split(line))
            except SystemExit as stop:
                code = stop.code
        name, _, arguments = line.replace(TASK, "TASK").partition(" ")
        said = ", ".join(filter(None, [arguments, situation])) or "alone"
        facts.add((f"loudly {name}", f"{said} -> {code}"))

    for part in (_usage, _empty_store, _running, _reading, _reviewing, _keeping, _sandbox):
        part(case)
    return facts


def _usage(case):
    for name in _NAMES:
        case(f"{name} --help")
        case(f"{name} --no-such-flag")


def _empty_store(case):
    for line in ("list", "show", "check", "tools", "trend", "fit", "export", "replay last"):
        case(line, "on an empty store")
    case("prune --older-than 1d --yes", "on an empty store")
    case(f"resume last {_AGENT}", "on an empty store")


def _running(case):
    run = f"run '{TASK}' --job total"
    case(f"{run} --agent shop.py:broken")
    case(f"{run} --agent shop.py:offline")
    script(_LOOP)
    case(f"{run} {_AGENT}", "stopped")
    case(f"resume last {_AGENT}", "stopped again")
    script(RIGHT)
    case(f"resume last {_AGENT}", "answered")
    case(f"{run} {_AGENT}", "answered")
    case(f"resume last {_AGENT}", "of a finished run")
    case("replay last", "the same")
    Path("dearer.py").write_text(Path("shop.py").read_text().replace("3.0", "3.5"))
    case("replay last --agent dearer.py:build", "different")
    case("replay gone.json")
    Path("plain.py").write_text("def answer(task):\n    return 1\n")
    case("compare shop.py:build plain.py:answer --job total --times 1")
    case("compare gone.py:build plain.py:answer --job total --times 1")


def _reading(case):
    for name, run in {"good": healthy(), "looping": looping(run_id="bbbb2222")}.items():
        shutil.move(save(run, Path("made")), f"{name}.jsonl")
    for name in ("list", "show", "check", "tools", "trend", "fit", "export", "import"):
        for sources in ("good.jsonl", "looping.jsonl", "looping.jsonl gone.json"):
            case(f"{name} {sources}")
    for other in ("good.jsonl", "looping.jsonl", "gone.json"):
        case(f"diff good.jsonl {other}")
    script(['print(get_label("apple").split("$")[1])', *RIGHT])
    case(f"run '{TASK}' {_AGENT} --fail-on warning", "with a warning")
    case("check last", "with a warning")
    case("check last --fail-on warning", "with a warning")
    Path("vague.py").write_text(Path("shop.py").read_text().replace("-> float", "-> object"))
    for line in ("tools vague.py", "tools vague.py --fail-on warning", "tools gone.py"):
        case(line)
    for line in ("rule", "rule refetch", "rule no-such-rule"):
        case(line)


def _reviewing(case):
    case("review --due", "never reviewed")
    script(WRONG)
    case("review --run", "a wrong answer")
    script(RIGHT)
    case("review --run", "a right answer")
    case(f"review total --verdict right {_OPINION}")
    case("review --due", "just reviewed")
    case("review --lessons")
    case(f"review no-such-job --verdict right {_OPINION}")
    case("publish site")
    case("publish shop.py")


def _keeping(case):
    case("prune --older-than 1d --yes")
    case("prune --older-than soon --yes")
    with patch("uvicorn.Server.run"):
        case("serve --port 0")
    case("serve --port 99999")


def _sandbox(case):
    case("demo")
    case("fuzz --programs 1")
    case("fuzz --executor stock --programs 20 --seed 1")
    case("doctor", "where the sandbox is confined")
