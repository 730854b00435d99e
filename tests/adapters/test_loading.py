import sys

import pytest

from loudly.adapters.loading import LoadError, load_object
from loudly.adapters.smolagents.loading import load_agent, load_tools

TOOL = '''
from smolagents import tool
@tool
def price() -> int:
    """Gives the price."""
    return 1
'''


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(name, text, encoding="utf-8"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding=encoding)

    yield write
    for name in [name for name in sys.modules if name.startswith(("mine", "json_"))]:
        del sys.modules[name]


@pytest.mark.parametrize("spec", ["mine.py", "mine", "mine.py:price", "mine:both", "mine.py:build"])
def test_tools_are_found_once_and_prints_stay_off_stdout(write, capsys, spec):
    write("mine.py", TOOL + "both = [price, price]\nbuild = lambda: both\nprint('hi')", "utf-8-sig")
    assert [tool.name for tool in load_tools(spec)] == ["price"]
    assert tuple(capsys.readouterr()) == ("", "hi\n")


def test_two_tools_of_one_name_are_refused(write):
    write("mine.py", TOOL + "first = price" + TOOL)
    with pytest.raises(LoadError, match="two tools named `price`"):
        load_tools("mine.py")


@pytest.mark.parametrize(
    ("file", "spec"), [("mine.py", "mine.py"), (".pyenv/mine.py", ".pyenv/mine.py"), ("mine/a.py", "mine.a")]
)
def test_an_error_in_the_users_file_names_its_line(write, file, spec):
    write(file, "def build():\n    raise SystemExit('no key')")
    with pytest.raises(LoadError, match="line 2: SystemExit: no key"):
        load_agent(f"{spec}:build")


@pytest.mark.parametrize(
    ("load", "spec", "words"),
    [
        (load_agent, "mine.py", "should be FILE.py:NAME"),
        (load_agent, "gone.py:agent", "no such file"),
        (load_agent, "mine.py:agnet", "did you mean `agent`"),
        (load_agent, "mine.py:agent", "not int"),
        (load_tools, "mine.py", "holds no tool"),
    ],
)
def test_a_slip_is_named(write, load, spec, words):
    write("mine.py", "agent = 1")
    with pytest.raises(LoadError, match=words):
        load(spec)


def test_a_tool_that_lacks_its_decorator_is_not_called(write):
    write("mine.py", "def clear() -> str:\n    raise SystemExit('called')")
    with pytest.raises(LoadError, match="plain function"):
        load_tools("mine.py:clear")


def test_a_file_runs_once_and_replaces_no_loaded_module(write):
    write("json.py", "thing = object()")
    assert load_object("json.py:thing") is load_object("json.py:thing")
    assert hasattr(sys.modules["json"], "dumps")
