import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_docs_name_the_pinned_versions():
    named = re.findall(r"`([\w-]+==[\d.]+)`", (ROOT / "docs/frameworks.md").read_text(encoding="utf-8"))
    assert named
    assert set(named) <= set((ROOT / "constraints.txt").read_text(encoding="utf-8").split())
