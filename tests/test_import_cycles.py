"""No files import each other, even through others, inside a function or only for types."""

from graphlib import CycleError, TopologicalSorter

import grimp


def cycle_in(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_no_files_import_each_other():
    assert cycle_in("loudly") == []


def test_a_cycle_is_found_behind_lazy_imports(tmp_path, monkeypatch):
    package = tmp_path / "circular"
    package.mkdir()
    (package / "__init__.py").write_text("")
    (package / "a.py").write_text("def f():\n    import circular.b\n")
    (package / "b.py").write_text("if TYPE_CHECKING:\n    import circular.c\n")
    (package / "c.py").write_text("import circular.a\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(cycle_in("circular")) == {"circular.a", "circular.b", "circular.c"}
