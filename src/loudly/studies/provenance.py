"""What a write-up needs so that someone else can repeat it: the versions and the command."""

import os
import platform
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from loudly import settings
from loudly.trace.redaction import Redactor
from loudly.trace.redaction.secret_names import is_secret_name

# A path may follow `--flag=` or `NAME=`, and come before `:NAME`. One letter and a colon is a drive.
_PARTS = re.compile(r"([\w-]+=)?((?:[A-Za-z]:[\\/])?[^:]*)(.*)", re.DOTALL)


def versions() -> dict[str, str]:
    from importlib import metadata

    found = {}
    for name in ("loudly", "smolagents"):
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            found[name] = "not installed"
    return found | {"Python": platform.python_version()}


def command_line(argv: Sequence[str]) -> str:
    """The command for a POSIX shell in the project folder. `argv` may leave out the leading `loudly`."""
    words = list(argv[1:] if argv and argv[0] == "loudly" else argv)
    redactor, project = Redactor(settings.load().privacy.redact), settings.project_folder()
    shown = ["loudly"]
    for index, word in enumerate(words):
        flag = words[index - 1] if index else ""
        if flag.startswith("--") and "=" not in flag and is_secret_name(flag[2:]):
            shown.append(str(redactor.data({flag[2:]: word})[flag[2:]]))
        else:
            # A name stays a name, even beside a folder that is called the same.
            is_name = index == 0 or flag in ("--job", "--author", "--format")
            shown.append(redactor.text(word if is_name else _portable(word, project)))
    return shlex.join(shown)


def _portable(word: str, project: Path) -> str:
    parts = _PARTS.fullmatch(word)
    before, path, after = parts.groups("") if parts else ("", "", "")
    if os.path.lexists(word):
        before, path, after = "", word, ""
    if not (os.path.lexists(path) or (Path(path).is_relative_to(project))):
        return word
    try:
        relative = Path(os.path.relpath(path, project)).as_posix()
    except ValueError:
        # It is on another drive.
        return word
    return before + ("./" if relative.startswith("-") else "") + relative + after
