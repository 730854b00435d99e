"""Splits a shell command into the programs that it runs. Nothing is run or expanded."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from loudly.rules.analysis.english import word_set
from loudly.trace.patterns import lazy_pattern

_COMMAND_KEYS = ("command", "cmd", "keystrokes", "script")
_WRAPPERS = word_set("sudo env time timeout nice xvfb-run npx bunx uvx exec then do coverage")
_RUNS = word_set("uv poetry pipenv pdm hatch conda coverage")
_PYTHON_MODULE = r"(?:python[\d.]*|py)(?: -[WX] \S+| -[^cm\s]\S*)* -m "
# `shlex` cannot do this: it drops the difference between a quoted `;` and a real one, and knows no heredoc.
_TOKEN = (
    r"""(?s)(?P<skip>[ \t]+|\\\n|#[^\n]*|\d?>&\d)|<<-?[ \t]*["']?(?P<heredoc>\w+)["']?"""
    r"""|(?P<redirect>[\d&]?>>?|<)|(?P<joint>&&|\|\||\|&|[;|&\n()])"""
    r"""|(?P<word>(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|[^\s;|&()<>'"\\])++)"""
)


class Command(NamedTuple):
    words: list[str]
    # What joins it to the next: "&&", "|", ";" and so on. Empty for the last.
    joint: str = ""
    heredoc: str | None = None
    # The file that takes its output.
    target: str = ""
    appends: bool = False

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""


def command_line(arguments: Mapping[str, Any], *, is_shell: bool) -> str:
    """The command among a call's arguments. A shell's first argument is one, whatever its name."""
    given = next((arguments[key] for key in _COMMAND_KEYS if key in arguments), None)
    if given is None and is_shell:
        given = next(iter(arguments.values()), None)
    if isinstance(given, list) and all(isinstance(word, str) for word in given):
        return given[2] if len(given) == 3 and given[1] in ("-c", "-lc") else " ".join(given)
    return given if isinstance(given, str) else ""


# Cached, since several readers ask about one call. Nobody may change the list.
@lru_cache(maxsize=1)
def commands(line: str) -> list[Command]:
    """Without the wrappers: `timeout 60 uv run python -m pytest -q` is `pytest -q`."""
    found: list[Command] = []
    current, redirect, at = Command([]), "", 0
    # The heredocs that start after this line: whose each is, and its end marker.
    opened: list[tuple[int, str]] = []
    line += "\n"
    while token := lazy_pattern(_TOKEN).match(line, at):
        at = token.end()
        if token["heredoc"]:
            opened.append((len(found), token["heredoc"]))
        elif token["redirect"]:
            redirect = token["redirect"]
        elif token["word"]:
            if not redirect:
                current.words.append(_unquoted(token["word"]))
            elif redirect not in ("<", "2>", "2>>"):
                current = current._replace(target=_unquoted(token["word"]), appends=redirect.endswith(">>"))
            redirect = ""
        elif token["joint"]:
            found.append(current._replace(words=_unwrapped(current.words), joint=token["joint"]))
            current = Command([])
            while opened and token["joint"] == "\n":
                owner, marker = opened.pop(0)
                body = []
                while at < len(line):
                    end = line.index("\n", at) + 1
                    text, at = line[at:end], end
                    if text.strip() == marker:
                        break
                    body.append(text)
                found[owner] = found[owner]._replace(heredoc="".join(body))
    found = [command for command in found if command.words]
    if found and found[-1].joint != "&":
        found[-1] = found[-1]._replace(joint="")
    return found


def _unquoted(word: str) -> str:
    return lazy_pattern(r"""(?s)'([^']*)'|"((?:\\.|[^"\\])*+)"|\\(.)""").sub(
        lambda part: part[1] or part[3] or (part[2] or "").replace('\\"', '"'), word
    )


def _unwrapped(words: list[str]) -> list[str]:
    at = 0
    while at < len(words):
        word, following = words[at].rpartition("/")[2], words[at + 1 : at + 2]
        runs_a_module = lazy_pattern(_PYTHON_MODULE).match(" ".join([word, *words[at + 1 : at + 9]]))
        if (word in _RUNS and following == ["run"]) or following == ["exec"]:
            at += 2
        elif runs_a_module:
            at += len(runs_a_module[0].split())
        elif word in _WRAPPERS or lazy_pattern(r"\w+=|-|\d+[sm]?$").match(words[at]):
            at += 1
        else:
            break
    return words[at:]
