"""The host with a real worker, confined wherever this machine can."""

import gc
import os
import subprocess
import sys
import threading
import time
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import has_ended

from loudly.sandbox import launch
from loudly.sandbox.box import Box, Result
from loudly.sandbox.errors import CodeError, EndStep, SandboxUnavailable
from loudly.sandbox.policy import Policy

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the worker needs fork()")


@pytest.fixture(scope="module")
def can_confine():
    try:
        with Box(Policy()) as box:
            box.start()
    except SandboxUnavailable:
        return False
    return True


@pytest.fixture
def make(can_confine):
    boxes = []

    def make(tools=None, **options):
        boxes.append(box := Box(Policy(**{"confined": can_confine} | options)))
        box.set_tools({"final_answer": lambda answer: answer} | (tools or {}))
        return box

    yield make
    for box in boxes:
        box.close()


def failure(box, code):
    with pytest.raises(CodeError) as caught:
        box.run(code)
    return caught.value


def test_state_lasts_and_an_error_keeps_its_prints(make):
    box = make()
    assert box.run("x = 20\nprint('é')\nx + 1") == Result(21, "é\n", is_final=False)
    error = failure(box, "y = 1\nprint('before')\n{}['k']")
    assert (error.kind, error.error_type, error.line, error.prints) == ("runtime", "KeyError", 3, "before\n")
    assert box.run("x + y").value == 21


def test_prints_below_python_are_kept_in_order_and_capped(make):
    box = make(max_output=100)
    code = "import os, sys\nprint('a')\nos.write(2, b'b')\nprint('c', file=sys.stderr)\nos.write(1, b'd')"
    assert box.run(code).prints == "a\nbc\nd"
    prints = box.run("print('start' + 'x' * 5_000_000 + 'end')").prints
    assert (prints[:5], prints[-4:]) == ("start", "end\n")
    assert len(prints) < 200


def test_closing_stdout_silences_only_that_step(make):
    box = make()
    box.run("import sys\nsys.stdout.close()")
    assert box.run("print('back')").prints == "back\n"


def test_values_cross_both_ways(make):
    value = {(1, 2): {b"\xff"}, "d": [date(2024, 1, 2), Decimal("1.10"), 10**30, float("inf"), "\ud800"]}
    box = make({"echo": lambda *args, **kwargs: (args, kwargs)})
    box.set_variables({"value": value, "long": "x" * 3_000_000})
    assert box.run("echo(value, key=value)").value == ((value,), {"key": value})
    assert box.run("echo(long) == ((long,), {})").value is True


def test_a_dataframe_crosses_both_ways(make):
    pd = pytest.importorskip("pandas")
    box, frame = make(), pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    box.set_variables({"frame": frame})
    assert box.run("final_answer(frame)").value.equals(frame)


@dataclass
class Order:
    total: float

    def refund(self):
        return -self.total


def test_values_without_a_tag_arrive_as_well_as_they_can(make):
    box, lock = make(), threading.Lock()
    point = namedtuple("Point", "x y")(1, 2)
    box.set_variables({"all": [SimpleNamespace(n=1), Order(2.5), point, lock]})
    assert box.run("all[0].n, all[1].total, all[2].y, repr(all[3])").value == (1, 2.5, 2, repr(lock))
    assert "exists only outside the sandbox" in str(failure(box, "all[1].refund()"))


def test_too_much_for_the_wire_is_said_plainly(make):
    box = make({"take": len})
    assert repr(box.run("big = 'x' * 70_000_000").value) == "<str: too large to show>"
    assert "arguments of take are too large" in str(failure(box, "take(big)"))


def test_tools_are_replaced_and_their_errors_are_caught_by_type(make):
    box = make({"look_up": lambda key: {}[key]})
    assert box.run("try:\n    look_up('k')\nexcept KeyError as e:\n    print(e)").prints == "'k'\n"
    box.run("kept = look_up")
    box.set_tools({})
    assert failure(box, "look_up('k')").error_type == failure(box, "kept('k')").error_type == "NameError"


def test_time_in_tools_does_not_count(make):
    assert make({"slow": lambda: time.sleep(0.7)}, max_seconds=0.5).run("slow()\n1").value == 1


def test_a_halt_in_a_tool_ends_the_step_whatever_the_code_catches(make):
    calls = []

    def halt():
        calls.append(1)
        raise KeyboardInterrupt

    box = make({"halt": halt})
    box.run("x = 1")
    with pytest.raises(KeyboardInterrupt):
        box.run("x = 2\nwhile True:\n    try: halt()\n    except BaseException: pass")
    assert calls == [1]
    assert box.run("x") == Result(1, "", is_final=False)


def test_the_first_answer_wins_even_before_a_hang(make):
    box = make(max_seconds=0.5)
    result = box.run("try:\n    final_answer(1)\nfinally:\n    print('late')\n    while True: pass")
    assert result == Result(1, "late\n", is_final=True)
    assert box.run("try:\n    final_answer(2)\nexcept:\n    final_answer(3)").value == 2
    assert not box.run("4").is_final


@pytest.mark.parametrize(
    "hang", ["time.sleep(60)", "9**9**9", "re.match('(a+)+$', 'a' * 60 + 'b')", "while True: print(end='.')"]
)
def test_a_hang_ends_and_the_variables_survive(make, hang):
    box = make(max_seconds=0.5)
    box.run("import re, time\nx = [1]\nnumbers = iter(range(9))")
    error = failure(box, f"x.append(next(numbers))\nprint('so far')\n{hang}")
    assert (error.kind, error.error_type) == ("limit", "TimeoutError")
    assert error.prints.startswith("so far\n")
    assert error.line in (3, None)  # On a busy machine the worker may be killed before it can say.
    assert box.run("x, next(numbers)") == Result(([1], 0), "", is_final=False)


def test_crashes_in_a_row_keep_variables_and_randomness(make):
    box = make()
    expected = box.run("import os, random\nrandom.seed(7)\nx = 1\nrandom.Random(7).random()").value
    error = failure(box, "x = 2\nprint('so far')\nos.abort()")
    assert (error.kind, error.line, error.prints) == ("runtime", 3, "so far\n")
    assert "Aborted" in str(error)
    assert failure(box, "x = 3\nrandom.random()\nos._exit(0)").kind == "runtime"
    assert box.run("x, random.random()").value == (1, expected)


def test_threads_last_between_steps_and_their_loss_is_told(make):
    box = make()
    box.run("import concurrent.futures as f, os\npool = f.ThreadPoolExecutor(1)\npool.submit(int).result()")
    assert box.run("pool.submit(abs, -2).result()").value == 2
    assert "Threads" in str(failure(box, "os._exit(1)"))


def test_a_child_of_an_earlier_step_sees_the_end_of_its_input(make):
    box = make(confined=False)
    box.run("from subprocess import PIPE, Popen\nchild = Popen(['cat'], stdin=PIPE, stdout=PIPE)")
    assert box.run("child.communicate(b'hi', timeout=10)[0]").value == b"hi"


def test_the_children_of_an_ended_step_end_too(make):
    box = make()
    code = "import os, time\npid = os.fork()\nif not pid: time.sleep(60)\nprint(pid)\nos._exit(1)"
    assert has_ended(int(failure(box, code).prints))


def test_abort_from_a_tool_or_a_thread(make):
    reached = threading.Event()
    box = make({"stop": lambda: box.abort(), "reach": reached.set})
    box.abort()
    box.run("x = 1")
    error = failure(box, "x = 2\nstop()\nprint('never')")
    assert (error.kind, error.prints) == ("limit", "")
    threading.Thread(target=lambda: (reached.wait(), time.sleep(0.05), box.abort())).start()
    assert "stopped" in str(failure(box, "x = 3\nreach()\nwhile True: pass"))
    assert box.run("x").value == 1


def test_a_malformed_message_undoes_the_step(make):
    box = make()
    box.run("x = 1")
    line = "next(o for o in gc.get_objects() if type(o).__name__ == 'HostLine')"
    code = f"import gc, time\nx = 2\n{line}.send(b'garbage')\ntime.sleep(60)"
    assert failure(box, code).kind == "sandbox"
    assert box.run("x").value == 1


def test_a_worker_that_is_lost_with_its_snapshot_is_replaced(make):
    box = make(max_seconds=5)
    box.set_variables({"given": 1})
    box.run("import gc, os\nx = 1")
    snapshot = "next(o for o in gc.get_objects() if type(o).__name__ == 'Snapshots')"
    assert "are lost" in str(failure(box, f"{snapshot}._discard()\nos._exit(1)"))
    assert box.run("given, 'x' in globals()").value == (1, False)


def test_a_step_cannot_start_inside_another(make):
    box = make({"nested": lambda: box.run("1")})
    assert "already running" in str(failure(box, "nested()"))


def test_the_environment_is_clean_and_the_project_is_not_importable(make, monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_TOKEN", "secret")
    monkeypatch.syspath_prepend(tmp_path)
    environment, path, folder = make().run("import os, sys\ndict(os.environ), sys.path, os.getcwd()").value
    assert "SOME_TOKEN" not in environment
    assert environment["HOME"] == environment["TMPDIR"] == folder
    assert str(tmp_path) not in path


def test_the_workspace_is_the_working_folder(make, tmp_path):
    make(workspace=tmp_path / "new").run("with open('note.txt', 'w') as file: file.write('hi')")
    assert (tmp_path / "new/note.txt").read_text() == "hi"


def test_a_passed_disk_cap_ends_the_step_and_can_be_mended(make, can_confine):
    if not can_confine:
        pytest.skip("no confinement here")
    box = make(max_disk_mb=2)
    code = "import time\nfor n in 'abcd': open(n, 'wb').write(b'x' * 2**20)\ntime.sleep(60)"
    assert "disk limit" in str(failure(box, code))
    box.run("import os\nfor name in os.listdir(): os.remove(name)")
    assert box.run("import time\ntime.sleep(0.5)\n1").value == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds the memory cap")
def test_nearly_full_memory_can_still_be_freed(make):
    box = make(max_memory_mb=100)
    box.run("x, hoard = 1, []")
    box.run("import time\nwhile len(hoard) < 60_000: hoard.append('x' * 1000 + str(len(hoard)))")
    # The pause lets the warden see the pages that the step and its snapshot both hold.
    assert box.run("for text in hoard: pass\ntime.sleep(0.4)\nx").value == 1
    error = failure(box, "import os\nos.fork()\nfor text in hoard: pass\ntime.sleep(60)")
    assert "`del` the large ones" in str(error)
    assert box.run("for text in hoard: pass\ntime.sleep(0.3)\ndel hoard\nx").value == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds the memory cap")
def test_a_step_that_fills_the_memory_leaves_room_for_the_next(make):
    box = make(max_memory_mb=100)
    box.run("x, hoard = 1, []")
    # Pages that are never touched fill the process's own cap without alarming the warden.
    fill = "for size in (1 << 20, 1 << 12):\n    try:\n        while True: hoard.append(map_of(size))\n"
    box.run("import mmap\nmap_of = lambda size: mmap.mmap(-1, size, mmap.MAP_PRIVATE)")
    box.run(fill + "    except (OSError, MemoryError): pass")
    assert box.run("len('x' * 1_000_000)").value == 1_000_000
    assert box.run("del hoard\nx").value == 1


def test_a_quick_step_answers_for_its_own_files(make):
    box = make(max_disk_mb=2)
    for _ in range(3):
        box.run("import os\nx = 1")
        assert "disk limit" in str(failure(box, "x = 2\nopen('a', 'wb').write(b'x' * (4 << 20))"))
        assert box.run("import time\ntime.sleep(0.15)\nos.remove('a')\nx").value == 1


def test_an_alarm_during_a_tool_does_not_cost_the_variables(make):
    """The stop is seen first, so the alarm is still unread, and all is paused, when the undoing begins."""
    box = make(max_disk_mb=2)
    box.set_tools({"slow": lambda: (time.sleep(0.5), box.abort())})
    box.run("x = 1")
    failure(box, "open('a', 'wb').write(b'x' * (4 << 20))\nslow()")
    assert box.run("x").value == 1


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("for _ in range(9): os.fork() or time.sleep(60)", "limit"),
        (
            "for _ in range(9): subprocess.Popen([sys.executable, '-Sc', 'import time;time.sleep(9)'])",
            "limit",
        ),
        ("for _ in range(200): threading.Thread(target=time.sleep, args=[60]).start()", "limit"),
        ("os.read(os.pipe2(os.O_NONBLOCK)[0], 1)", "runtime"),
    ],
)
def test_the_caps_on_processes_and_threads_are_limits(make, can_confine, code, kind):
    if not can_confine:
        pytest.skip("no confinement here")
    box = make(max_processes=3, imports=("*",))
    assert failure(box, f"import os, subprocess, sys, threading, time\n{code}").kind == kind


def test_a_closed_home_folder_is_left_out(monkeypatch):
    def closed(path, **_):
        raise PermissionError(13, "Permission denied", path)

    monkeypatch.setattr("site.ENABLE_USER_SITE", True)
    monkeypatch.setattr("site.getusersitepackages", lambda: "/closed/site-packages")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", closed)
        places = launch.installation.__wrapped__()
    assert os.path.realpath(sys.executable) in places
    assert "/closed/site-packages" not in places


def test_a_step_number_can_be_used_again(make):
    box = make()
    box.run("def first():\n    return 1 / 0", step=1)
    box.run("a = 1\nb = 2", step=1)
    message = str(failure(box, "first()"))
    assert "return 1 / 0" in message
    assert "line 2 of step 1" in message


def test_close_and_collection_end_the_worker(can_confine):
    box, code = Box(Policy(confined=can_confine)), "import os\nos.getpid(), os.getcwd()"
    first = box.run(code).value
    box.close()
    second = box.run(code).value
    del box
    gc.collect()
    for pid, scratch in (first, second):
        assert has_ended(pid)
        assert not Path(scratch).exists()


def test_a_busy_worker_ends_when_its_host_is_killed(can_confine):
    script = f"""
from loudly.sandbox.box import Box, Policy
box = Box(Policy(confined={can_confine}))
box.set_tools({{"say": lambda pid: print(pid, flush=True)}})
box.run("import os; say(os.getpid()); 9**9**9")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as host:
        worker = int(host.stdout.readline())
        host.kill()
    assert has_ended(worker)


def test_the_worker_starts_without_slow_imports(make):
    loaded = make().run("import sys\nlist(sys.modules)").value
    assert not {"re", "typing", "json", "pickle", "msgspec", "loudly.values"} & set(loaded)


def test_a_python_that_cannot_start_is_reported(make, monkeypatch, tmp_path):
    broken = tmp_path / "python"
    broken.write_text("#!/bin/sh\necho no luck\n")
    broken.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(broken))
    with pytest.raises(SandboxUnavailable, match="no luck"):
        make().run("1")


@pytest.mark.parametrize("handler", ["except BaseException: x = 3", "finally: x = 3", "finally: continue"])
def test_a_tool_can_end_the_step_and_keep_what_it_has_set(make, handler):
    def end():
        raise EndStep

    box = make({"end": end, "final_answer": lambda answer: answer})
    ended = box.run(f"x = 2\nprint('so far')\nwhile True:\n    try: end()\n    {handler}\nx = 4")
    assert ended == Result(None, "so far\n", is_final=False)
    assert box.run("try: y = x\nfinally: y += 1\nfinal_answer(y)") == Result(3, "", is_final=True)


def test_a_start_waits_for_no_slow_import(confinable):
    """The worker's first `open` needs the warden's answer, so the warden's imports count too."""
    modules = ["worker.main", "confinement.selfcheck", "confinement.warden", "confinement.gate"]
    code = (
        f"import sys; sys.path.append({str(launch._PACKAGE.parent)!r})\n"
        + "".join(f"import loudly.sandbox.{module}\n" for module in modules)
        + "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", code], text=True).split()
    assert {"enum", "re", "typing", "pathlib", "json", "dataclasses"}.isdisjoint(loaded)
