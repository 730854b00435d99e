import shutil
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loudly.settings import SettingsError
from loudly.studies.writeups import Writeup, author, fenced, inline, load, load_all, save

WHEN = datetime(2026, 3, 2, 9, 30, tzinfo=UTC)
ONE = Writeup(
    "fit", "a", "Tïtle", "Tester", WHEN, "job", "script", ("t",), ("r",), {"n": {"a b": [1.5]}}, "+++\nx"
)
BY_HAND = (
    '+++\nkind = "review"\nauthor = "Tester"\ndate = 2026-03-02\njob = "é"\ntools = "t"\n+++\nOne\nTwo\n'
)


@pytest.mark.parametrize("has_links", [True, False])
def test_saving_never_overwrites_and_stays_in_the_folder(has_links, monkeypatch):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", Mock(side_effect=PermissionError))
    paths = [save(replace(ONE, slug=slug)) for slug in ("a", "a", "../A", "README", "日本")]
    assert [path.stem for path in paths] == ["a", "a-2", "a-3", "writeup-readme", "writeup"]
    assert ONE in load_all().writeups
    assert len(load_all().writeups) == len(list(Path("reviews").iterdir())) == 5


def test_without_hard_links_two_that_save_at_once_both_keep_theirs(monkeypatch):
    monkeypatch.setattr(Path, "hardlink_to", Mock(side_effect=PermissionError))
    others = [replace(ONE, title="The other")]

    def move_after_the_other(part, path):
        if others:
            save(others.pop())
        shutil.move(part, path)

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, move_after_the_other)
    save(ONE)
    assert {each.title for each in load_all().writeups} == {ONE.title, "The other"}


def test_without_hard_links_a_failed_save_leaves_nothing(monkeypatch):
    monkeypatch.setattr(Path, "hardlink_to", Mock(side_effect=PermissionError))
    monkeypatch.setattr(Path, "replace", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        save(ONE)
    assert not list(Path("reviews").iterdir())


@given(st.text())
def test_any_text_comes_back_from_the_front_matter(text):
    found = load(save(replace(ONE, title=text, meta={text: text})))
    assert (found.title, found.meta) == (text, {text: text})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_as_editors_save_it(encoding, ending):
    Path("a.md").write_bytes(BY_HAND.replace("\n", ending).encode(encoding))
    found = load(Path("a.md"))
    assert (found.job, found.tools, found.body) == ("é", ("t",), "One\nTwo")
    assert found.date == datetime(2026, 3, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("+++", "---", "between two `+++`"),
        ('"Tester"', "Tester", "line 3"),
        ("author", "auther", "did you mean `author`"),
        ("2026-03-02", '"March"', "`date` is written as"),
        ('"review"', '"memo"', "`kind` is one of"),
        ('"t"', "[1]", "`tools` is a list"),
    ],
)
def test_a_broken_file_is_named_and_the_rest_go_on(old, new, cause):
    folder = save(ONE).parent
    (folder / "README.md").write_text("Our reviews.")
    (folder / "bad.md").write_text(BY_HAND.replace(old, new), encoding="utf-8")
    writeups, [broken] = load_all()
    assert writeups == [ONE]
    assert broken.source.endswith("bad.md")
    assert cause in broken.reason


def test_a_setting_moves_the_folder():
    Path("loudly.toml").write_text('reviews_dir = "docs/lessons"')
    assert load_all() == ([], [])
    assert save(ONE) == Path.cwd() / "docs/lessons/a.md"


@given(st.lists(st.sampled_from(["```", "`", "~~~", "\n", "\r", " ", "# x", "<b>", "\x1b"])).map("".join))
def test_text_cannot_leave_its_block(text):
    assert [token.type for token in MarkdownIt().parse(f"{fenced(text)}\n\n---")] == ["fence", "hr"]
    assert [token.type for token in MarkdownIt().parseInline(inline(text))[0].children] == ["code_inline"]


def test_the_author_is_declared_or_from_git(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(Path.cwd() / "config"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with pytest.raises(SettingsError, match="--author"):
        author()
    subprocess.run(["git", "config", "--global", "user.name", "Tester"], check=True)
    assert (author(), author(" A team ")) == ("Tester", "A team")
