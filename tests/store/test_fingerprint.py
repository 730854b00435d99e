import re

import pytest

from loudly.store import fingerprint


@pytest.mark.parametrize("pattern", fingerprint._SOURCES)
def test_each_source_that_findings_depend_on_is_where_it_is_looked_for(pattern):
    """One that has moved is passed over in silence, and a change to it would leave old findings in place."""
    assert any(fingerprint._PACKAGE.glob(pattern))


@pytest.mark.parametrize("package", ["rules", "trace", "values", "settings"])
def test_a_change_in_a_sub_folder_makes_findings_stale(package, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_PACKAGE", tmp_path)
    module = tmp_path / package / "inner" / "module.py"
    module.parent.mkdir(parents=True)
    hashes = set()
    for code in ("LIMIT = 1", "LIMIT = 2"):
        module.write_text(code)
        hashes.add(fingerprint._source_hash.__wrapped__(()))
    assert len(hashes) == 2


def test_whatever_a_row_is_made_with_is_among_the_sources():
    sources = {path for pattern in fingerprint._SOURCES for path in fingerprint._PACKAGE.glob(pattern)}
    code = "".join(path.read_text(encoding="utf-8") for path in sources if path.parent.name == "store")
    # `base` only describes filters and tallies.
    used = set(re.findall(r"from loudly\.store\.(\w+) import", code)) - {"base"}
    assert used and {fingerprint._PACKAGE / "store" / f"{name}.py" for name in used} <= sources
