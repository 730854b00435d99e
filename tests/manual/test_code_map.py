import re
import tomllib

from doc_pages import ROOT, inline, source

PAGE = "docs/code-map.md"
PACKAGE = ROOT / "src" / "loudly"


def test_the_paths_exist():
    words = [word for span in inline(source(PAGE), "code_inline") for word in span.content.split()]
    paths = [word for word in words if re.search(r"/|\.(py|md|toml)$", word)]
    assert len(paths) > 30
    assert [path for path in paths if not ((ROOT / path).exists() or (PACKAGE / path).exists())] == []


def test_the_names_are_in_those_files():
    named = re.findall(r"`(\w+)` (?:in|of) `(\w+/\w+\.py)`", source(PAGE))
    assert named
    assert [name for name, path in named if name not in (PACKAGE / path).read_text(encoding="utf-8")] == []


def test_the_table_has_the_layers_in_their_order():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layers = " ".join(project["tool"]["importlinter"]["contracts"][0]["layers"])
    expected = [name for name in re.findall(r"\w+", layers) if name != "__main__"]
    assert re.findall(r"(?m)^\| `(\w+)(?:/|\.py)` \|", source(PAGE)) == expected
