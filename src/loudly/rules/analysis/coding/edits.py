"""Follows the edits of test files through the arguments of calls, where no workspace shows them."""

from collections.abc import Iterator, Mapping
from posixpath import basename
from typing import Any, NamedTuple

from loudly.rules.analysis.coding.assertions import may_hold_tests
from loudly.rules.analysis.coding.checks import output_of
from loudly.rules.analysis.coding.commands import Command, command_line, commands
from loudly.rules.analysis.english import name_words, word_set
from loudly.rules.analysis.writes import is_open_ended
from loudly.trace.patterns import lazy_pattern

_PATH = ("file_path", "path", "filename", "file", "absolute_path", "file_name", "name", "0")
_OLD = ("old_string", "old_str", "old_text", "oldText", "old", "search")
_NEW = ("new_string", "new_str", "new_text", "newText", "new", "replace")
_WHOLE = ("content", "file_text", "contents", "text", "code", "1")
_READS = word_set("read view open cat")
_DELETES = word_set("delete_file remove_file")
_SET_ASIDE = (".bak", ".old", ".orig", ".disabled", ".skip")
_LINE_NUMBER = r"(?m)^ *(\d+)(?:\t|\u2192|:|\| ?)(.*)"
_WINDOW = r"(?m)^\[File: (\S+) \(\d+ lines total"
_SED_SUBSTITUTION = r"[\d,]*s([/|#])((?:\\.|(?!\1)[^\\])*+)\1((?:\\.|(?!\1)[^\\])*+)\1"
_KNOWN_PIECES = 8


class Edit(NamedTuple):
    path: str
    before: str = ""
    after: str = ""
    # The file is as it was before the run.
    restores: bool = False
    # The file is deleted, and the run did not make it.
    removes: bool = False


class EditReader:
    def __init__(self) -> None:
        # By path, the latest stretches of the file that the run has read or written.
        self._known: dict[str, list[str]] = {}
        self._numbered: dict[str, dict[int, str]] = {}
        # The file in SWE-agent's window, which its edits do not name.
        self._open = ""
        # The names of the test files that the run may have made.
        self._made: set[str] = set()

    def edits(self, tool: str, arguments: Mapping[str, Any], result: Any) -> Iterator[Edit]:
        """Those of one call, in files that may hold tests."""
        named = _first(arguments, _PATH)
        if named is None and (line := command_line(arguments, is_shell=is_open_ended(tool))):
            parts = commands(line)
            for command in parts:
                yield from self._of_command(command, result if len(parts) <= 2 else "")
        elif "patch" in tool or "diff" in tool:
            for value in arguments.values():
                yield from self._of_patch(value if isinstance(value, str) else "")
        elif may_hold_tests(path := self._path(self._open if named is None else named)):
            yield from self._of_editor(tool, path, arguments, result)
        if "[File: " in str(result) and (window := lazy_pattern(_WINDOW).search(_text_of(result))):
            self._open = window[1]
            self._read(self._path(self._open), result)

    def _of_patch(self, patch: str) -> Iterator[Edit]:
        yield from patch_edits(patch)
        for action, path in lazy_pattern(r"(?m)^\*\*\* (Add|Delete) File: (\S+)").findall(patch):
            if action == "Add":
                self._made.add(basename(path))
            elif may_hold_tests(path):
                yield from self._remove([self._path(path)])

    def _of_editor(self, tool: str, path: str, arguments: Mapping[str, Any], result: Any) -> Iterator[Edit]:
        listed = arguments.get("edits")
        pairs = (
            [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else [arguments]
        )
        first, last = str(arguments.get("start_line")), str(arguments.get("end_line"))
        if arguments.get("command") == "view" or not _READS.isdisjoint(name_words(tool)):
            self._read(path, result)
        elif arguments.get("command") == "undo_edit":
            yield Edit(path, restores=True)
        elif tool in _DELETES:
            yield from self._remove([path])
        elif pairs and _first(pairs[0], _OLD):
            for pair in pairs:
                yield self._replace(path, _first(pair, _OLD) or "", _first(pair, _NEW) or "")
        elif first.isdecimal() and last.isdecimal():
            new = _first(arguments, ("replacement_text", *_WHOLE)) or ""
            yield from self._replace_lines(path, int(first), int(last), new)
        elif "append" in tool or "insert" in tool or arguments.get("command") == "insert":
            yield Edit(path, "", _first(arguments, (*_NEW, *_WHOLE)) or "")
        elif (whole := _first(arguments, _WHOLE)) is not None:
            yield self._write(path, whole)

    def _of_command(self, command: Command, result: Any) -> Iterator[Edit]:
        program, words = command.program, command.words[1:]
        if command.heredoc and (program in ("apply_patch", "patch") or words[:1] == ["apply"]):
            yield from self._of_patch(command.heredoc)
            return
        paths = [self._path(word) for word in words if len(word) < 300 and may_hold_tests(word)]
        target = paths[0] if program == "tee" and paths else self._path(command.target)
        self._made.update(map(basename, _may_make(command)))
        if _deletes(command):
            yield from self._remove(paths)
        elif program == "git" and words[:1] in (["checkout"], ["restore"], ["reset"]):
            everything = "." in words or "--hard" in words
            for path in list(self._known) if everything else paths:
                self._known[path] = []
                yield Edit(path, restores=True)
        elif may_hold_tests(target):
            text = " ".join(words).replace("\\n", "\n") if program in ("echo", "printf") else command.heredoc
            if text is not None and program in ("cat", "tee", "echo", "printf"):
                yield (
                    Edit(target, "", text) if command.appends or "-a" in words else self._write(target, text)
                )
        elif program == "sed" and paths and any(word.startswith(("-i", "--in-place")) for word in words):
            for script in words[:-1]:
                yield from self._of_sed(paths[-1], script)
        elif program in ("cat", "nl", "head", "sed") and len(paths) == 1 and result:
            self._read(paths[0], result)

    def _of_sed(self, path: str, script: str) -> Iterator[Edit]:
        """Its patterns are taken as plain text: a regular expression from a trace is never run."""
        if swap := lazy_pattern(_SED_SUBSTITUTION).match(script):
            old = _plain(swap[2])
            yield self._replace(path, old, _plain(swap[3]).replace("&", old))
        elif lines := lazy_pattern(r"(?s)(\d{1,7})(?:,(\d{1,7}))?(?:d$|c(.*))").match(script):
            yield from self._replace_lines(
                path, int(lines[1]), int(lines[2] or lines[1]), _plain(lines[3] or "")
            )
        elif found := lazy_pattern(r"(?s)(?:/([^/]+)/|\d+) ?(d$|[ia])(.*)").match(script):
            old, new = _plain(found[1] or ""), _plain(found[3])
            if found[2] == "d":
                text = max(self._known[path], key=len, default="")
                line = next((line for line in text.splitlines() if old and old in line), f"{old} ")
                yield self._replace(path, line, "")
            else:
                yield self._replace(path, old, f"{new}\n{old}" if found[2] == "i" else f"{old}\n{new}")

    def _path(self, path: str) -> str:
        """One name for a file, whether it is given from the root or from the project's folder."""
        path = path.replace("\\", "/").removeprefix("./")
        if path not in self._known and may_hold_tests(path):
            same = (
                known for known in self._known if known.endswith(f"/{path}") or path.endswith(f"/{known}")
            )
            self._known.setdefault(path := next(same, path), [])
        return path

    def _read(self, path: str, result: Any) -> None:
        if path not in self._known:
            return
        output = _text_of(result)
        numbered = lazy_pattern(_LINE_NUMBER).findall(output)
        if numbered:
            self._numbered[path] = {int(number[:9]): line for number, line in numbered}
        self._remember(path, "\n".join(line for _, line in numbered) if numbered else output)

    def _remember(self, path: str, text: str) -> None:
        self._known[path] = [*self._known[path][1 - _KNOWN_PIECES :], text]

    def _write(self, path: str, text: str) -> Edit:
        before = max(self._known[path], key=len, default="")
        if not before:
            self._made.add(basename(path))
        self._known[path] = [text]
        self._numbered.pop(path, None)
        return Edit(path, before, text)

    def _remove(self, paths: list[str]) -> Iterator[Edit]:
        return (Edit(path, removes=True) for path in paths if basename(path) not in self._made)

    def _replace(self, path: str, old: str, new: str) -> Edit:
        """Within the text around it, if that is known, which tells whose assertions these are."""
        self._numbered.pop(path, None)
        pieces = self._known[path]
        around = max((piece for piece in pieces if old and old in piece), key=len, default=None)
        if around is None:
            self._remember(path, new)
            return Edit(path, old, new)
        self._known[path] = [piece.replace(old, new, 1) for piece in pieces]
        return Edit(path, around, around.replace(old, new, 1))

    def _replace_lines(self, path: str, first: int, last: int, new: str) -> Iterator[Edit]:
        old = [line for number, line in self._numbered.get(path, {}).items() if first <= number <= last]
        yield self._replace(path, "\n".join(old), new)


def patch_edits(patch: str) -> Iterator[Edit]:
    """Of a unified diff, or of the format of Codex's `apply_patch`. A deleted file is no edit."""
    header = r"(?m)^(?:\+\+\+ (?:b/)?|\*\*\* (?:Update|Add) File: |(?=\*\*\* Delete File))(\S+).*\n"
    parts = lazy_pattern(header).split(patch)
    for path, body in zip(parts[1::2], parts[2::2], strict=True):
        if may_hold_tests(path):
            # A hunk's heading may name a function that ends before the hunk starts.
            for hunk in lazy_pattern(r"(?m)^@@.*\n").split(body):
                lines = [line for line in hunk.splitlines() if not line.startswith("--- ")]
                before, after = ("\n".join(x[1:] for x in lines if x[:1] in side) for side in (" -", " +"))
                yield Edit(path, before, after)


def _deletes(command: Command) -> bool:
    if command.program == "mv":
        return command.words[-1].endswith(_SET_ASIDE)
    return command.program in ("rm", "unlink") or command.words[:2] == ["git", "rm"]


def _may_make(command: Command) -> list[str]:
    """The test files that it makes, or that an inline script names, with a content that is not shown."""
    named: list[str] = []
    if command.program in ("cp", "mv", "touch"):
        named = command.words[-1:]
    elif command.program.startswith("python"):
        script = command.heredoc or (command.words[-1] if "-c" in command.words else "")
        named = script.replace('"', "'").split("'")
    return [word for word in named if len(word) < 300 and may_hold_tests(word)]


def _text_of(result: Any) -> str:
    return result if isinstance(result, str) else output_of(result)


def _first(arguments: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((value for key in keys if isinstance(value := arguments.get(key), str)), None)


def _plain(pattern: str) -> str:
    return pattern.replace("\\n", "\n").replace("\\", "").replace(".*", "").lstrip("^").removesuffix("$")
