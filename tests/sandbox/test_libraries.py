"""What analysts' libraries need of the sandbox: /proc/self, their thread pools, and room to reserve."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec

import pytest

from loudly.sandbox.box import Box
from loudly.sandbox.errors import CodeError, SandboxUnavailable
from loudly.sandbox.policy import Policy
from loudly.wording.errors import cause_in, classify

CRASH = "import os; os._exit(1)"
# A thread that Python knows nothing of, as a library written in C starts it.
NATIVE_THREAD = """
import ctypes as _c
_c.CDLL(None).pthread_create(_c.byref(_c.c_ulong()), None, _c.CDLL(None).pause, None)
"""


@dataclass
class Order:
    total: int


@pytest.fixture
def make(confinable, absent):
    def make(*libraries, **options):
        for library in libraries:
            if not find_spec(library):
                absent(f"{library} is not installed")
        return stack.enter_context(Box(Policy(imports=("*",), max_seconds=120, **options)))

    with ExitStack() as stack:
        yield make


def failure(box, code):
    with pytest.raises(CodeError) as caught:
        box.run(code)
    error = caught.value
    # Whoever reads the recording has only the words.
    assert classify(str(error))[0] == error.kind
    return error


def test_proc_self_follows_the_worker_through_an_undone_step(make):
    box = make()
    code = "import os\nos.getpid(), int(open('/proc/self/stat').read().split()[0])"
    before = box.run(code).value
    failure(box, CRASH)
    after = box.run(code).value
    assert before[0] == before[1] != after[0] == after[1]


def test_scikit_learn_clusters_without_a_warning(make):
    code = "from sklearn.cluster import KMeans\nlen(set(KMeans(2).fit_predict([[0], [1], [9]])))"
    result = make("sklearn").run(code)
    assert (result.value, result.prints) == (2, "")


@pytest.mark.parametrize(
    ("library", "query"),
    [
        ("polars", "polars.DataFrame({'a': [1, 2, 2]}).group_by('a').len().height"),
        ("duckdb", "duckdb.sql('select count(distinct range % 2) from range(1000000)').fetchall()[0][0]"),
        ("pyarrow", "pyarrow.table({'a': [1, 2, 2]}).group_by('a').aggregate([]).num_rows"),
        (
            "multiprocessing.pool",
            "vars().setdefault('pool', multiprocessing.pool.ThreadPool(1)).apply(abs, [2])",
        ),
    ],
)
def test_a_thread_pool_works_after_undone_steps(make, library, query):
    box = make(library, confined=library != "multiprocessing.pool")  # Its locks need /dev/shm.
    box.run(f"import {library}\nkept = 5")
    for _ in range(2):
        assert box.run(query).value == 2
        failure(box, f"kept = 6\n{CRASH}")
    assert box.run(f"kept, {query}").value == (5, 2)


def test_a_restart_keeps_plain_variables_files_and_tools_and_names_the_rest(make):
    box = make("pandas")
    box.set_tools({"twice": lambda n: 2 * n, "get_order": Order, "refund": lambda order: order.total})
    box.run(
        "import pandas as pd, xml.dom.minidom\nfrom datetime import date\n"
        "rows = [{'day': date(2024, 1, 2)}]\nsame = rows\nframe = pd.DataFrame({'a': ['x', 'y']})\n"
        "def helper(): pass\nlazy = (n for n in rows)\nmixed = [1, helper]\norder = get_order(5)\n"
        f"with open('note', 'w') as file: file.write('kept')\n{NATIVE_THREAD}"
    )
    said = str(failure(box, f"rows.clear()\n{CRASH}"))
    assert "the sandbox restarted Python" in said
    assert cause_in(said, "runtime") == "The Python process ended while it ran the code."
    assert "define them again: `file`, `helper`, `lazy`, `mixed`, `order`. " in said
    code = "same is rows, rows[0]['day'] == date(2024, 1, 2), list(frame.a), open('note').read(), twice(2)"
    assert box.run(code).value == (True, True, ["x", "y"], "kept", 4)
    assert box.run("xml.dom.minidom.parseString('<a/>').firstChild.tagName").value == "a"
    assert box.run("refund(get_order(7))").value == 7
    assert failure(box, "helper").error_type == "NameError"


@pytest.mark.parametrize(
    ("binding", "lost", "left"),
    [
        ("from helper import one", "`helper`, `one`", ["n"]),
        ("ones = [helper.one]", "`helper`, `n`, `ones`", []),
    ],
)
def test_what_fails_to_load_after_a_restart_is_named_and_the_next_step_runs(make, binding, lost, left):
    box = make()
    box.run("print('def one(): return 1', file=open('helper.py', 'w'), flush=True)")
    box.run(f"import helper, json\nn = 5\n{binding}\n{NATIVE_THREAD}")
    error = failure(box, f"import os; os.remove('helper.py')\n{CRASH}")
    result = box.run("json.dumps(1), [name for name in ('helper', 'n') if name in globals()]")
    assert result.value == ("1", left)
    assert f"Define them again: {lost}." in error.prints + result.prints


def test_the_users_objects_are_there_again_after_a_restart(make):
    box, order = make(), Order(5)
    box.set_tools({"is_mine": lambda given: given is order})
    box.set_variables({"order": order, "limit": 1})
    box.run(f"limit = 2\n{NATIVE_THREAD}")
    said = str(failure(box, CRASH))
    assert "again as the user gave them: `order`. " in said
    assert "define them again" not in said
    assert cause_in(said, "runtime") == "The Python process ended while it ran the code."
    assert box.run("order.total, is_mine(order), limit").value == (5, True, 2)


def test_a_restarted_worker_is_still_confined(make, tmp_path):
    box = make(max_memory_mb=150)
    box.run(f"held = b'x' * (90 << 20)\n{NATIVE_THREAD}")
    assert "restarted" in str(failure(box, CRASH))
    assert failure(box, f"open({str(tmp_path / 'new')!r}, 'w')").kind == "policy"
    assert failure(box, "import socket; socket.socket()").kind == "policy"
    assert failure(box, "b'x' * (1 << 30)").error_type == "MemoryError"
    assert box.run("len(held) >> 20").value == 90
    assert box.run("del held\nlen(b'y' * (90 << 20)) >> 20").value == 90


def test_pandas_and_pythons_own_threads_need_no_restart(make):
    box = make("pandas", "pyarrow")
    box.run(
        "import pandas\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "frame = pandas.DataFrame({'a': ['x']})\ndef one(): return 1\n"
        "pool = ThreadPoolExecutor(1)\npool.submit(one).result()\n"
        "with ThreadPoolExecutor(8) as ended: list(ended.map(abs, range(99)))"
    )
    assert "restarted" not in str(failure(box, CRASH))
    assert box.run("pool.submit(one).result(60)").value == 1


def test_what_pyarrow_reserves_does_not_count(make):
    box = make("pandas", "pyarrow", max_memory_mb=1300)
    code = "import numpy, pandas\nsmall = pandas.DataFrame({'name': ['a']})\nlen(numpy.ones(2**26))"
    assert box.run(code).value == 2**26
    assert failure(box, "numpy.ones(2**28)").error_type == "MemoryError"


def test_duckdb_plans_with_the_cap(make):
    code = "import duckdb\nduckdb.sql(\"select current_setting('memory_limit')\").fetchall()[0][0].split()"
    amount, unit = make("duckdb", max_memory_mb=500).run(code).value
    assert (float(amount) < 500, unit) == (True, "MiB")


@pytest.mark.parametrize("confined", [True, False])
def test_a_thread_that_fails_for_memory_names_the_sandbox(make, confined):
    code = (
        # A large request has the warden set the limit exactly.
        "import threading, time\nhoard = [b'x' * (8 << 20)]\n"
        "try:\n    while True: hoard.append(b'x' * (1 << 20))\nexcept MemoryError:\n    del hoard[-1]\n"
        "for _ in range(99): threading.Thread(target=time.sleep, args=[60], daemon=True).start()"
    )
    error = failure(make(max_memory_mb=100, confined=confined), code)
    assert error.kind == "limit"
    assert "sandbox's limit on memory, with no room for another thread" in str(error)


@pytest.mark.parametrize(
    "code",
    [
        "text(80)",
        "text(25)",
        "from concurrent import futures\nlist(futures.ThreadPoolExecutor(3).map(text, [1, 80, 80]))",
        "text('x' * (30 << 20))",
    ],
)
def test_a_value_with_no_room_to_cross_blames_the_cap_and_not_the_tool(make, code):
    box = make(max_memory_mb=60)
    box.set_tools({"text": lambda megabytes: "x" * (megabytes << 20), "echo": str})
    box.run("def kept(): return 1\nballast = b'x' * (10 << 20)")
    error = failure(box, code)
    assert (error.kind, error.error_type) == ("limit", "MemoryError")
    assert "the tool is at fault" not in str(error)
    result = box.run("echo(kept()), len(text(1))")
    assert (result.value, result.prints) == (("1", 1 << 20), "")


def test_variables_with_no_room_blame_the_cap(make):
    box = make(max_memory_mb=60)
    box.set_variables({"text": "x" * (80 << 20)})
    error = failure(box, "1")
    assert (error.kind, "80 MB in all" in str(error)) == ("limit", True)
    assert box.run("2").value == 2


def test_a_chart_that_cannot_be_drawn_blames_no_tool(make):
    box = make("matplotlib")
    box.set_tools({"show": str})
    code = "from matplotlib.figure import Figure\nchart = Figure()\nchart.suptitle('$a^^b$')\nshow(chart)"
    assert "The fault is in your code" in str(failure(box, code))


def test_a_preloaded_worker_reserves_and_restarts_like_another(make):
    box = make("pandas", "pyarrow", preload=("pandas",), max_memory_mb=600)
    box.run(f"import numpy, pandas\nframe = pandas.DataFrame({{'a': ['x']}})\n{NATIVE_THREAD}")
    assert box.run("len(numpy.ones(2**25))").value == 2**25
    assert "restarted" in str(failure(box, CRASH))
    assert box.run("list(frame.a)").value == ["x"]


@pytest.mark.parametrize(
    ("library", "code"),
    [
        ("sqlite3", "sqlite3.connect(path)"),
        ("duckdb", "duckdb.connect(path)"),
        ("polars", "polars.DataFrame({'a': [1]}).write_csv(path)"),
        ("multiprocessing", "multiprocessing.Pool(1)"),
        ("tempfile", "tempfile.mkstemp(dir=os.path.dirname(path))"),
        ("tempfile", "os.chmod('.', 0o500); tempfile.mkstemp()"),
    ],
)
def test_a_folder_that_cannot_be_written_names_the_sandbox(make, tmp_path, library, code):
    error = failure(make(library), f"import os, {library}\npath = {str(tmp_path / 'new')!r}\n{code}")
    assert error.kind == "policy"
    assert "sandbox" in str(error).splitlines()[-1]
    assert "your code" not in str(error)


@pytest.mark.parametrize("code", ["int('x: Permission denied')", "raise RuntimeError('Permission denied')"])
def test_the_words_of_a_refusal_in_the_codes_own_data_blame_no_sandbox(make, code):
    assert failure(make(), code).kind == "runtime"


def test_a_host_without_a_temporary_folder_is_told_so(make, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(SandboxUnavailable, match="TMPDIR"):
        make().start()
