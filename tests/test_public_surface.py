"""What users' scripts rely on, against the lists in tests/surface/, which hold a fact a line.

`UPDATE_SURFACE=1 pytest tests/test_public_surface.py` adds what is new. It never takes a line out.
"""

import os
from collections import defaultdict
from pathlib import Path

import pytest
from surface.declared import names
from surface.exits import exit_codes
from surface.printed import json_keys

_FOLDER = Path(__file__).with_name("surface")
_UPDATE = "UPDATE_SURFACE=1 pytest tests/test_public_surface.py"


def _read(path):
    facts, heading = set(), ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("# "):
            heading = line.removeprefix("# ")
        elif line:
            facts.add((heading, line))
    return facts


def _text(facts):
    sections = defaultdict(str)
    for heading, line in sorted(facts):
        sections[heading] += f"{line}\n"
    return "\n".join(f"# {heading}\n{lines}" for heading, lines in sections.items())


def _compare(found, path, *, update):
    pinned = _read(path)
    # A key that was only ever seen as null loses nothing when its type is learned.
    untyped = {(heading, line.partition(": ")[0]) for heading, line in found}
    if gone := pinned - found - untyped:
        message = (
            f"This breaks users, whose scripts rely on what is gone or changed. Put it back:\n\n{_text(gone)}"
        )
        pytest.fail(message, pytrace=False)
    if update:
        path.write_text(_text(found), encoding="utf-8")
    elif new := found - pinned:
        message = f"This is new, and once released it must stay. Hide it, or run `{_UPDATE}`:\n\n{_text(new)}"
        pytest.fail(message, pytrace=False)


def test_names_flags_settings_and_routes():
    _compare(names(), _FOLDER / "names.txt", update=os.environ.get("UPDATE_SURFACE") == "1")


def test_json_keys(confinable, monkeypatch):
    _compare(json_keys(monkeypatch), _FOLDER / "json.txt", update=os.environ.get("UPDATE_SURFACE") == "1")


def test_exit_codes(confinable, monkeypatch):
    _compare(exit_codes(monkeypatch), _FOLDER / "exits.txt", update=os.environ.get("UPDATE_SURFACE") == "1")


@pytest.mark.parametrize("update", [False, True])
@pytest.mark.parametrize("lines", [[], [".steps: string"], [".steps"]])
def test_a_removal_or_a_change_fails_even_in_an_update(tmp_path, lines, update):
    (path := tmp_path / "pinned.txt").write_text("# check\n.steps: number\n")
    with pytest.raises(pytest.fail.Exception, match=r"(?s)breaks users.*\.steps: number"):
        _compare({("check", line) for line in lines}, path, update=update)
    assert _read(path) == {("check", ".steps: number")}


def test_an_addition_fails_until_it_is_pinned(tmp_path):
    (path := tmp_path / "pinned.txt").write_text("# check\n.line\n")
    found = {("check", ".line: number"), ("list", ".id: string")}
    with pytest.raises(pytest.fail.Exception, match=_UPDATE):
        _compare(found, path, update=False)
    _compare(found, path, update=True)
    _compare(found, path, update=False)
