import errno
import subprocess
import sys

import pytest

from loudly.sandbox.worker.interpreter import Interpreter, is_allowed

# Python 3.12 compiles less deep trees, and no setting changes that.
TERMS = 1400 if sys.version_info[:2] == (3, 12) else 2000


class Session:
    def __init__(self, imports=("*",), **options):
        self.calls = []
        self.interpreter = Interpreter(imports, self._call, **options)
        self.interpreter.set_tools(["search", "final_answer"])
        self.run = self.interpreter.run

    def _call(self, name, args, kwargs):
        (given,) = (*args, *kwargs.values())
        self.calls.append((name, given))
        if isinstance(given, Exception):
            raise given
        return given if name == "final_answer" else f"found {given}"

    def value(self, code):
        outcome = self.run(code)
        assert outcome.error is None, outcome.error["message"]
        return outcome.value


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("", None),
        ("'text'", "text"),
        ("1\nNone", None),
        ("a = b = 3", 3),
        ("a: int = 0", 0),
        ("a, *b = 1, 2", (1, 2)),
        ("a = 1\na += 2", 3),
        ("d = {'k': 1}\nkeys = iter('k')\nd[next(keys)] += 2", 3),
        ("xs = [1, 2]\nxs[1:] += [3]", [2, 3]),
        ("class A: n = 1\nA.n *= 5", 5),
        ("if 0:\n    1\nelse:\n    2\n    print(end='')", 2),
        ("5\nif 0:\n    1", None),
        ("t = 0\nfor i in range(4):\n    t += i", 6),
        ("t = 0\nfor i in []:\n    t += i", None),
        ("t = 0\nfor i in range(4):\n    if i > 9:\n        t += i", None),
        ("for i in range(9):\n    i * 2\n    if i == 3:\n        break", 6),
        ("for i in range(2):\n    a = i\nelse:\n    'done'", "done"),
        ("for i in []:\n    a = i\nelse:\n    'done'", "done"),
        ("a, b = 0, 1\nfor _ in range(3):\n    a, b = b, a + b", (2, 3)),
        ("try:\n    1 / 0\nexcept ZeroDivisionError:\n    'caught'\nfinally:\n    9", "caught"),
        ("with memoryview(b'ab') as view:\n    len(view)", 2),
        ("match 2:\n    case 2:\n        'two'", "two"),
        ("sqrt(16), ceil(1.2), pow(2, 3, 5)", (4.0, 2, 3)),
        pytest.param("+".join("1" * TERMS), TERMS, id="long sum"),
        ("[name for name in dir() if not name.startswith('__')]", []),
    ],
)
def test_the_value_is_the_last_statements(code, value):
    assert Session().value(code) == value


def test_a_sum_that_is_too_long_to_compile_is_not_called_invalid():
    error = Session().run("+".join("1" * 30_000)).error
    assert (error["kind"], error["error_type"]) == ("syntax", "RecursionError")
    assert "Split it into several statements" in error["message"]


def test_nothing_is_added_inside_a_hot_loop():
    def instructions(tail):
        code = (
            "import sys\nseen, xs, t = [], [], 0\n"
            "def count(frame, event, arg):\n    seen.append(event)\n    return count\n"
            "sys._getframe().f_trace, sys._getframe().f_trace_opcodes = count, True\n"
            "sys.settrace(lambda *_: None)\n"
            f"for i in range(1000):\n    t += i\n    if i % 2:\n        xs.append(i)\n{tail}"
        )
        session, tracer = Session(), sys.gettrace()
        try:
            session.value(code)
        finally:
            sys.settrace(tracer)
        return session.value("len(seen)")

    assert 1000 < instructions("") < instructions("pass") + 100


def test_state_lasts_in_a_real_main_module():
    session, main = Session(), sys.modules["__main__"]
    session.interpreter.set_variables({"start": 4})
    session.value("import dataclasses, pickle, typing\n@dataclasses.dataclass\nclass P:\n    x: 'int'")
    assert session.value("pickle.loads(pickle.dumps(P(start))).x, __name__") == (4, "__main__")
    assert session.value("typing.get_type_hints(P)") == {"x": int}
    assert session.value("def f(): return 1\nimport inspect\ninspect.getsource(f)") == "def f(): return 1\n"
    assert sys.modules["__main__"] is main


def test_imports_are_allowed_as_smolagents_allows_them():
    from smolagents.local_python_executor import check_import_authorized

    for imports in ([], ["*"], ["a"], ["a.*"], ["a.b"], ["a.b.*", "c"], ["a", "a.b.c"]):
        for module in ("a", "ab", "a.b", "a.c", "a.b.c", "c"):
            assert is_allowed(module, imports) == check_import_authorized(module, imports), (module, imports)


@pytest.mark.parametrize("code", ["import os", "from os import sep", "__import__('os')", "exec('import os')"])
def test_a_forbidden_import(code):
    error = Session(["math"]).run(f"x = 1\n{code}").error
    assert (error["kind"], error["line"]) == ("policy", 2)
    assert "Import of os is not allowed. Authorized imports are: ['math']" in error["message"]


def test_libraries_import_what_they_like():
    code = "from __future__ import annotations\nimport time, statistics\ntime.strptime('2020', '%Y').tm_year"
    assert Session(["time", "statistics"]).value(code) == 2020


@pytest.mark.parametrize(
    "binding",
    [
        "def search(q): return 'fake'",
        "class search: pass",
        "import json as search",
        "from re import search",
        "from re import *",
        "search = lambda q: 'fake'",
        "search, other = 1, 2",
        "for search in [1]: pass",
        "(search := 1)",
        "def f():\n    global search\n    search = str\nf()",
    ],
)
def test_a_tool_is_never_replaced(binding, capsys):
    session = Session()
    assert session.value(f"{binding}\nsearch('a')") == "found a"
    assert capsys.readouterr().out.count("`search` is a tool") == 1
    assert session.value("list(map(search, 'b'))") == ["found b"]
    assert capsys.readouterr().out == ""


def test_a_result_kept_under_the_tools_name_can_be_read_in_that_step():
    assert Session().value("search = search('a')\nsearch, search('b')") == ("found a", "found b")


def test_locals_may_have_a_tools_name(capsys):
    code = "def f(search): return search(1)\nclass A:\n    def search(self): return 2\nf(str), A().search()"
    assert Session().value(code) == ("1", 2)
    assert capsys.readouterr().out == ""


def test_new_tools_take_the_place_of_the_old():
    session = Session()
    session.interpreter.set_tools(["len"])
    assert session.value("len('a')") == "found a"
    assert session.run("search('a')").error["error_type"] == "NameError"
    session.interpreter.set_tools([])
    assert session.value("len('a')") == 1


@pytest.mark.parametrize(
    "body",
    [
        "try: final_answer(answer=1)\n    except: final_answer(2)",
        "try: final_answer(1)\n    except BaseException: search('late')",
        "try: final_answer(1)\n    except* BaseException: search('late')",
        "try: final_answer(1)\n    finally: continue",
        "try: final_answer(1)\n    finally: final_answer(2)",
        "try:\n        try: final_answer(1)\n        finally: 1 / 0\n    except: search('late')",
        "with contextlib.suppress(BaseException): final_answer(1)",
        "exec('try: final_answer(1)\\nexcept: pass'); search('late')",
    ],
)
def test_the_first_answer_ends_the_step(body):
    session = Session()
    outcome = session.run(f"import contextlib\nfor turn in range(3):\n    {body}")
    assert (outcome.value, outcome.error, outcome.is_final) == (1, None, True)
    assert session.calls == [("final_answer", 1)]
    assert session.value("turn, search('next')") == (0, "found next")


def test_finally_runs_to_its_end_after_the_answer():
    session = Session()
    session.run(
        "try: final_answer(1)\nfinally:\n    with memoryview(b''): search('a')\n"
        "    try: 1 / 0\n    except: search('b')\n    search('c')\nsearch('late')"
    )
    assert [given for _, given in session.calls] == [1, "a", "b", "c"]


@pytest.mark.parametrize(
    ("code", "kind", "error_type", "line", "words"),
    [
        ("x = 1\ny = (", "syntax", "SyntaxError", 2, "none of it ran"),
        ("x = 1\nreturn x", "syntax", "SyntaxError", 2, "outside function"),
        ("if 1:\nx", "syntax", "IndentationError", 2, "indented"),
        ("x = [\n    1,\n    {}['k'],\n]", "runtime", "KeyError", 3, "fault is in your code"),
        ("import json\n\njson.loads('{')", "runtime", "JSONDecodeError", 3, "json.loads"),
        ("total = 1\ntotl", "runtime", "NameError", 2, "Did you mean `total`"),
        ("def f():\n    f()\nf()", "runtime", "RecursionError", 2, "Called from line 3"),
        ("exit(3)", "runtime", "SystemExit", 1, "final_answer"),
        ("raise KeyboardInterrupt", "runtime", "KeyboardInterrupt", 1, "final_answer"),
        ("input()", "runtime", "EOFError", 1, "Nobody can type"),
        ("bytearray(1 << 60)", "limit", "MemoryError", 1, "limit on memory"),
        ("raise MemoryError", "runtime", "MemoryError", 1, "your code"),
        ("raise PermissionError(13, 'no')", "runtime", "PermissionError", 1, "your code"),
        ("search(PermissionError(13, 'no'))", "runtime", "PermissionError", 1, "tool `search`"),
        ("class E(Exception):\n    __str__ = None\nraise E", "runtime", "E", 3, "could not be made"),
    ],
)
def test_errors(code, kind, error_type, line, words):
    error = Session().run(code).error
    assert (error["kind"], error["error_type"], error["line"]) == (kind, error_type, line)
    assert words in error["message"]


@pytest.mark.parametrize(
    ("number", "confined", "kind", "words"),
    [
        (errno.EACCES, True, "policy", "sandbox refused"),
        (errno.EACCES, False, "runtime", "your code"),
        (errno.EFBIG, True, "limit", "file's size"),
    ],
)
def test_errors_of_the_system(number, confined, kind, words):
    def library():
        raise OSError(number, "refused")

    session = Session(confined=confined)
    session.interpreter.set_variables({"library": library})
    error = session.run("library()").error
    assert error["kind"] == kind
    assert words in error["message"]
    assert session.run("try: library()\nexcept OSError: 1 / 0").error["kind"] == "runtime"


def test_an_error_in_a_function_of_an_earlier_step():
    session = Session()
    session.run("x = 1")
    session.run("def share(n):\n    n += 0\n    return 1 / n")
    error = session.run("y = 0\nshare(y)").error
    assert error["line"] == 3
    for words in ("return 1 / n", "line 3 of step 2, in `share`", "Called from line 2: share(y)"):
        assert words in error["message"]
    assert session.run("y = 0\nshare(y)").error == error


def test_it_imports_nothing_slow():
    code = (
        "import sys, loudly.sandbox; before = set(sys.modules)\n"
        "from loudly.sandbox.worker.interpreter import Interpreter\n"
        "Interpreter([], print).run('1'); print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    foreign = {name for name in loaded if not name.startswith("loudly")}
    assert foreign <= {"_ast", "_json", "math", "__future__"}


def test_only_names_are_variables():
    session = Session()
    session.run("a = globals()[None] = globals()['b c'] = 1")
    assert session.interpreter.variables() == {"a": 1}
