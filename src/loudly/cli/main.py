"""The table of commands. Only the command that is asked for is imported, so that start-up stays quick."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from loudly.cli.parser import Parser

# By group, then by name: the module, and what it does. A module offers `add_arguments` and `run`.
COMMANDS = {
    "Start here": {
        "demo": ("demo", "Watch scripted agents go wrong and be stopped. Needs no key."),
        "check": ("check", "Find what went wrong in runs, and say what to change."),
        "show": ("show", "Show what happened in a run, on one screen."),
    },
    "Look into runs": {
        "list": ("list_runs", "List runs, the newest first."),
        "serve": ("serve", "Show runs in a browser, and take traces over OTLP."),
        "diff": ("diff.command", "Show where two runs diverge, and what changed."),
        "rule": ("rule", "List the rules, or explain one."),
    },
    "Run an agent": {
        "run": ("run", "Run a task with a watched, sandboxed agent."),
        "resume": ("resume", "Continue a stopped or crashed run."),
        "replay": ("replay", "Run a run's recorded replies again, and say where it differs."),
    },
    "Improve an agent": {
        "tools": ("tools.command", "Rank tools by the trouble they cause, or check them before any run."),
        "trend": ("trend.command", "Show workarounds, success, cost and time, week by week."),
        "review": ("review.command", "Run a task with a known answer, and read it step by step."),
        "fit": ("fit.command", "Say from a job's runs whether it needs a CodeAgent at all."),
        "compare": ("compare.command", "Run the same tasks on a CodeAgent and on a simpler design."),
    },
    "Store and share runs": {
        "import": ("import_runs", "Put runs from trace files into the store."),
        "export": ("export.command", "Write runs out as JSON, OTLP or HTML, or send them to a server."),
        "publish": ("publish", "Build a static site of lessons, fit verdicts and comparisons."),
        "prune": ("prune", "Delete old runs from the store."),
    },
    "Test the sandbox": {
        "doctor": ("doctor", "Say which confinement this machine offers, and try each guard."),
        "fuzz": ("fuzz", "Compare an executor with CPython on generated programs."),
    },
}

_BY_NAME = {name: entry for group in COMMANDS.values() for name, entry in group.items()}
_TAKE_A_STORE = {"replay", "list", "show", "check", "diff", "serve", "import", "export", "prune"}
_TAKE_A_STORE |= {"tools", "trend", "fit", "compare", "review"}
# These work on the folder where runs are recorded, whatever LOUDLY_STORE names.
_RECORD = {"demo", "run", "resume"}
# As shells report SIGINT and SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, open(os.devnull, "w", errors="replace"))  # noqa: PTH123, SIM115 - until the exit
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        if argv is None and sys.argv[1:2] == ["check"]:
            _spare_the_collector()
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        _last_words("\nloudly: interrupted\n")
        return _INTERRUPTED
    except BrokenPipeError:
        _last_words("")
        return _PIPE_CLOSED
    except OSError as error:
        from loudly.render.text import one_line

        place = f"{error.filename}: " if error.filename else ""
        _last_words(one_line(f"error: {place}{error.strerror or error}") + "\n")
        return 2
    return code


def _spare_the_collector() -> None:
    """For a process that does nothing but check. Modules and decoded JSON are many objects and no garbage."""
    gc.set_threshold(50_000)
    import_module("loudly.cli.check")
    # So neither the exit nor a forked worker goes through them. A user's rules come later, and are collected.
    gc.freeze()


def _dispatch(argv: list[str]) -> int:
    name, *rest = argv or ["--help"]
    if name == "help" and rest:
        name, rest = rest[0], ["--help"]
    if name in ("-h", "--help", "help"):
        print(_help())
        return 0
    if name in ("-V", "--version"):
        from importlib.metadata import version

        print(f"loudly {version('loudly')}")
        return 0
    if name not in _BY_NAME:
        from loudly.cli.parser import refuse
        from loudly.settings import suggestion

        hint = suggestion(name, _BY_NAME) or f"the commands are {', '.join(_BY_NAME)}"
        refuse(f"unknown command {name!r}: {hint}", "loudly")
        return 2
    return _run_command(name, rest)


def parser_of(name: str) -> "Parser":
    from loudly.cli import flags
    from loudly.cli.parser import Parser

    module, summary = _BY_NAME[name]
    command = import_module(f"loudly.cli.{module}")
    parser = Parser(name, summary)
    command.add_arguments(parser)
    if name in _TAKE_A_STORE:
        flags.add_store(parser)
    parser.set_defaults(command=command.run)
    return parser


def _run_command(name: str, argv: list[str]) -> int:
    from loudly.cli.output import UsageError, complain, plain_warnings
    from loudly.sandbox.errors import SandboxUnavailable
    from loudly.settings import SettingsError
    from loudly.settings.folders import using_store
    from loudly.trace.errors import Unreadable

    try:
        args = parser_of(name).read(argv)
    except SystemExit as stop:
        return int(stop.code or 0)
    args.argv = [name, *argv]
    try:
        store = _recording_folder() if name in _RECORD else getattr(args, "store", None)
        with using_store(store), plain_warnings():
            return int(args.command(args))
    except (UsageError, SettingsError, Unreadable, SandboxUnavailable) as error:
        complain(str(error))
        return 2


def _recording_folder() -> str | None:
    """None where no other store is named."""
    from loudly.cli.output import note
    from loudly.settings import store_folder

    named = os.environ.get("LOUDLY_STORE", "").strip()
    if not named or os.path.realpath(named) == os.path.realpath(store_folder()):
        return None
    note(f"runs are recorded in {store_folder()}: `loudly import` copies them to LOUDLY_STORE")
    return str(store_folder())


def _help() -> str:
    lines = [
        "usage: loudly COMMAND [OPTIONS]",
        "",
        "Record code agents, stop them when they go wrong, and say why.",
    ]
    for group, commands in COMMANDS.items():
        lines += ["", f"{group}:", *(f"  {name:<10}{summary}" for name, (_, summary) in commands.items())]
    lines += [
        "",
        "Options:",
        "  -h, --help     Show this help. `loudly COMMAND --help` shows a command's own.",
        "  -V, --version  Show the version.",
    ]
    return "\n".join(lines)


def _last_words(message: str) -> None:
    """Python flushes both streams once more as it exits. A broken one would then change the exit code."""
    for stream, text in ((sys.stdout, ""), (sys.stderr, message)):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
