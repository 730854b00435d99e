"""Which calls run tests, a build, a linter or a type checker, and what their output says of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from loudly.rules.analysis.coding.commands import Command, command_line, commands
from loudly.rules.analysis.contents import leaves
from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.writes import is_open_ended
from loudly.trace.hashing import text_hash
from loudly.trace.patterns import lazy_pattern
from loudly.trace.result_fields import fields_in

KINDS = ("tests", "build", "lint", "types")


def _by_word(**words: str) -> dict[str, str]:
    return {word: kind for kind, listed in words.items() for word in listed.split()}


_PROGRAMS = _by_word(
    tests="pytest py.test unittest nose2 tox nox jest vitest mocha ava gotestsum",
    build="webpack build",
    lint="ruff flake8 pylint eslint biome golangci-lint staticcheck",
    types="mypy pyright tsc vue-tsc",
)
# The words for a check in a script's, a target's or a tool's name.
_TASKS = _by_word(
    tests="test tests nextest pytest unittest jest",
    build="build compile",
    lint="lint linter clippy vet ruff eslint",
    types="typecheck types mypy tsc",
)
_TASK_RUNNERS = word_set("npm pnpm yarn bun deno make just cargo go node vite next playwright manage.py")
_TOOL_WORDS = word_set("run execute exec all unit the project suite code check type tool")
_TAKES_A_VALUE = word_set("-n -p -c -W -j -o --tb --settings --parallel --maxfail --timeout --config --cov")
_FILTERS = word_set("-k -t -run --grep --")
_NO_RUN = word_set("--version --help -h --collect-only --co --list --no-run --listTests format")
_EVERYTHING = word_set(". ./... ... run discover check test tests")
_READ_AT_THE_END = 20_000

_COUNT = r"[1-9]\d{0,6}"
_FAILED = {
    "tests": (
        # pytest, Jest, Vitest, Mocha and cargo; then unittest, node, Go and TAP.
        r"^[= \t]*(?:(?:Tests?|Test Suites|Test Files|test result):? +(?:FAILED\. )?)?"
        r"(?:\d+ \w+ ?[,;|] ){0,5}"
        rf"{_COUNT} (?:tests? )?(?:failed|failing|fail$|errors?(?= in \d+\.\d+ ?s))"
        rf"|^[= ]*\d+ passed, (?:\d+ \w+, ){{0,4}}{_COUNT} errors?\b"
        rf"|^FAILED \((?:failures|errors)=|^(?:#|\u2139) fail {_COUNT}|^FAIL(?:\t| +\S+\.\w|$)|^ *--- FAIL: "
        rf"|^FAILED \S+::|^test result: FAILED|tests finished: .{{0,80}}\b{_COUNT} (?:failed|exceptions)"
        r"|^error: could not compile"
    ),
    "build": (
        r"^error: could not compile|^error\[E\d+\]|\berror TS\d+:|^\S+\.go:\d+:\d+: "
        r"|^make.{0,80}\*\*\* .{0,200}Error"
        r"|^(?i:build failed|failed to compile|error during build)|^npm (?:ERR!|error) (?:code|Lifecycle)"
    ),
    "lint": (
        rf"^Found {_COUNT} errors?(?:\.| \(\d+ fixed, {_COUNT} remaining)|\d problems? \({_COUNT} errors?"
        r"|^\S+:\d+:\d+: [EF]\d{3}|^error: could not compile|^\S+\.go:\d+:\d+: "
    ),
    "types": rf"^Found {_COUNT} errors?\b|\berror TS\d+:|^{_COUNT} errors?, \d+ warning|^\S+:\d+: error: ",
}
_PASSED = {
    "tests": (
        rf"^[= \t]*(?:Tests?:? +)?(?:\d+ \w+, ){{0,3}}{_COUNT} (?:tests? )?pass(?:ed|ing)\b"
        r"|^OK(?: \(|$)|^ok\s+\S+\s+[\d(]"
        r"|^test result: ok|^(?:#|\u2139) fail 0|tests finished: \d+ passed"
    ),
    "build": r"^ *Finished |^(?i:build succe|compiled successfully|successfully built)",
    "lint": r"^All checks passed|^ *Finished |, 0 remaining\)",
    "types": r"^Success: no issues|^0 errors, ",
}
# The check never began, which says nothing of the code.
_NOT_RUN = (
    r"command not found|: not found$|No module named '?(?:pytest|mypy|ruff)|[Mm]issing script|no tests ran"
    r"|unrecognized arguments|No rule to make target|can't open file|_FailedTest|^Ran 0 tests"
    r"|[Tt]imed out after"
)
_FAILED_NAME = (
    r"^ *(?:FAILED|FAIL:?|ERROR:?|--- FAIL:|not ok \d+ -|\u25cf|\u2716)\s(.{1,200})|^test (\S+) \.\.\. FAILED"
)


class Check(NamedTuple):
    kind: str
    # The program. `script` is one of the project's own, whose failure may be meant.
    runner: str
    # The files, packages and filters that it is limited to.
    targets: frozenset[str] = frozenset()
    # The call's exit code is this check's, and not that of a pipe or a later command.
    owns_exit: bool = True
    # An exit code of 0 for the call means that this check passed.
    shares_success: bool = True

    def covers(self, other: "Check") -> bool:
        """Whether it runs all that the other does, as far as the commands tell."""
        return not self.targets or (
            bool(other.targets) and all(any(map(it.startswith, self.targets)) for it in other.targets)
        )


def checks_in(tool: str, arguments: Mapping[str, Any]) -> list[Check]:
    words = set(name_words(tool))
    if (named := words & _TASKS.keys()) and words - named <= _TOOL_WORDS:
        given = " ".join(value for value in arguments.values() if isinstance(value, str))
        return [Check(_TASKS[min(named)], tool, _targets(given.split()))]
    line = command_line(arguments, is_shell=is_open_ended(tool) or "run" in words)
    parts = commands(line)
    found = []
    all_must_pass, stashed = True, _stashed(parts)
    for at in reversed(range(len(parts))):
        all_must_pass = all_must_pass and parts[at].joint in ("&&", "")
        if not stashed[at] and (check := _check(parts[at])):
            found.append(check._replace(owns_exit=not parts[at].joint, shares_success=all_must_pass))
    return found[::-1]


def stash_move(command: Command) -> bool | None:
    """True if it puts the run's work aside, False if it brings it back."""
    if command.words[:2] != ["git", "stash"] or command.words[2:3] in (["list"], ["show"], ["drop"]):
        return None
    return command.words[2:3] not in (["pop"], ["apply"])


def _stashed(parts: list[Command]) -> list[bool]:
    states = [False]
    for part in parts:
        move = stash_move(part)
        states.append(states[-1] if move is None else move)
    return states[1:]


def _check(command: Command) -> Check | None:
    program, rest = command.program, command.words[1:]
    if not _NO_RUN.isdisjoint(rest):
        return None
    if lazy_pattern(r"python[\d.]*|bash|sh|node").fullmatch(program) and rest and rest[0][:1] != "-":
        program, rest = rest[0].rpartition("/")[2], rest[1:]
    if program in _PROGRAMS:
        return Check(_PROGRAMS[program], program, _targets(rest))
    if program in _TASK_RUNNERS:
        for at, word in enumerate(rest[:3]):
            task = word.lstrip("-").replace("-", "").partition(":")[0]
            kind = "build" if (program, task) == ("cargo", "check") else _TASKS.get(task)
            if kind and rest[0] not in ("install", "add", "i"):
                return Check(kind, program, _targets([*word.split(":")[1:], *rest[at + 1 :]]))
    is_test_runner = lazy_pattern(r"(?:run_?)?tests?(?:\.py|\.sh)").fullmatch(program)
    if is_test_runner or command.words[0].endswith("/test"):
        return Check("tests", program, _targets(rest))
    if lazy_pattern(r"(?:test|verif|repro).{0,80}\.(?:py|sh|[cm]?js)$").search(program):
        return Check("tests", "script", _targets([program]))
    return None


def _targets(words: list[str]) -> frozenset[str]:
    named = (
        word.removeprefix("./").removesuffix("...").rstrip("/")
        for before, word in zip(["", *words], words, strict=False)
        if before not in _TAKES_A_VALUE
        # A plain word after an unknown option is that option's value.
        and (before[:1] != "-" or before in _FILTERS or "/" in word or "." in word)
        and not word.isdigit()
        and (word[:1] != "-" or word.startswith(("-run=", "--deselect", "--ignore")))
    )
    return frozenset(named) - _EVERYTHING - {""}


def output_of(result: Any) -> str:
    """The end of a result's text, where the summary is, without colours."""
    if isinstance(result, str) and result.startswith("{"):
        result = fields_in(result) or result
    if isinstance(result, str) and not result.startswith(("{", "CompletedProcess(")):
        text = result[-_READ_AT_THE_END:]
    else:
        texts = [leaf[-_READ_AT_THE_END:] for leaf in leaves(result) if isinstance(leaf, str)]
        # JSON and reprs spell out their line breaks, and put quotes before the first line.
        text = lazy_pattern(r"""\\n|(?:std\w+=b?|": )["']""").sub("\n", "\n".join(texts))
        if isinstance(result, dict):
            counts = (key for key in ("failed", "passed") if type(result.get(key)) is int)
            text += "".join(f"\n{result[key]} {key}" for key in counts)
    return lazy_pattern(r"\x1b\[[\d;]*m|\r").sub("", text)


def verdicts(output: str) -> tuple[str, ...]:
    """Labels such as "tests:failed", for each kind of check of which this could be the output."""
    labels = ["not-run"] if lazy_pattern("(?m)" + _NOT_RUN).search(output) else []
    for kind in KINDS:
        if lazy_pattern("(?m)" + _FAILED[kind]).search(output):
            labels.append(f"{kind}:failed")
        elif lazy_pattern("(?m)" + _PASSED[kind]).search(output):
            labels.append(f"{kind}:passed")
    return tuple(labels)


def failed_tests(output: str) -> str:
    """The names of the tests that failed, one a line."""
    found = lazy_pattern("(?m)" + _FAILED_NAME).findall(output)
    return "\n".join((first or second).partition(" - ")[0] for first, second in found)


def as_hint(check: Check) -> str:
    """Holds none of the command's words."""
    runner = "script" if check.runner == "script" else text_hash(check.runner)
    flags = f"{check.owns_exit:d}{check.shares_success:d}"
    return " ".join(["check", check.kind, runner, flags, *sorted(map(text_hash, check.targets))])


def from_hints(hints: tuple[str, ...]) -> list[Check]:
    parts = (hint.split() for hint in hints if hint.startswith("check "))
    return [
        Check(kind, runner, frozenset(targets), flags[0] == "1", flags[1] == "1")
        for _, kind, runner, flags, *targets in parts
    ]
