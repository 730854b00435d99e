"""Sandboxes that are forked from a template."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from agent_makers import code_agent
from processes import has_ended

import loudly
from loudly.settings import SettingsError

pytestmark = pytest.mark.usefixtures("confinable")

# It knows which process imported it.
MARKED = "import os\nimporter = os.getpid()\nseen = []\nprint('imported')"


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes a sandbox that preloads the module `mine`. Each test's folder gives it a template of its own."""
    monkeypatch.syspath_prepend(tmp_path)
    with ExitStack() as stack:

        def make(source=MARKED, also=(), **options):
            (tmp_path / "mine.py").write_text(source)
            box = loudly.Sandbox(["*"], preload=["mine", *also], readable=[tmp_path], **options)
            return stack.enter_context(box)

        yield make


def importer(box):
    return box("import mine\nmine.importer").output


def test_modules_are_imported_once_and_what_they_print_is_no_output(make):
    first, second = make(), make()
    assert first("import sys\n'mine' in sys.modules").output is True
    assert second("import mine").logs == ""
    assert importer(first) == importer(second)


def test_an_agent_and_its_team_use_the_template(make):
    source = "import mine\nfinal_answer(mine.importer)"
    inner = code_agent([source], name="inner", description="Looks.")
    lead = code_agent(["final_answer(inner(task='Look.'))"], managed_agents=[inner])
    assert str(importer(make())) in loudly.watch(lead, sandbox=make()).run("Go.")


def test_pandas_can_be_preloaded():
    pytest.importorskip("pandas")
    with loudly.Sandbox(["*"], preload=["pandas"]) as box:
        assert box("import sys\n'pandas' in sys.modules").output is True
        assert box("import pandas\nlen(pandas.DataFrame({'a': list('xyy')}).groupby('a').size())").output == 2


def test_sandboxes_share_no_state_files_or_descriptors(make):
    source = MARKED + "\nimport tempfile\ntempfile.gettempdir()"
    first, second = make(source), make(source)
    path = first("import mine, tempfile\nmine.seen.append(1)\ntempfile.mkstemp()[1]").output
    assert Path(path).parent == Path(first("import os\nos.getcwd()").output)
    assert (
        second("import mine, os\nmine.seen, os.listdir(), os.listdir(os.environ['HOME'])").output == ([],) * 3
    )
    with pytest.raises(loudly.CodeError, match="PermissionError"):
        second(f"open({path!r})")
    count = "import os\nsum(os.path.exists(f'/proc/self/fd/{n}') for n in range(1024))"
    with loudly.Sandbox(["*"]) as cold:
        assert make(source)(count).output == cold(count).output > 3


def test_sandboxes_share_no_random_seeds(make):
    pytest.importorskip("numpy")
    draws = "random.random(), numpy.random.random(), os.path.basename(tempfile.mktemp())"
    source = f"import numpy.random, os, random, tempfile\n{draws}"
    first, second = (make(source)(source).output for _ in range(2))
    assert all(one != other for one, other in zip(first, second, strict=True))


def test_a_fork_is_confined_and_capped(make, tmp_path_factory):
    secret = tmp_path_factory.mktemp("outside") / "secret"
    secret.write_text("hidden")
    box = make(max_seconds=1, max_memory_mb=200)
    box(f"import os, socket\ntemplate = {importer(box)}")
    for code in (f"open({str(secret)!r})", "socket.socket()", "os.kill(template, 0)"):
        with pytest.raises(loudly.CodeError, match="PermissionError"):
            box(code)
    for code in ("bytearray(400 << 20)", "while True: pass"):
        with pytest.raises(loudly.CodeError) as caught:
            box(code)
        assert caught.value.kind == "limit"
    assert box("template").output == importer(box)


POOL = """from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()"""
LATE_THREAD = """import _thread, os, time
os.register_at_fork(after_in_child=lambda: _thread.start_new_thread(time.sleep, (60,)))"""


@pytest.mark.parametrize(
    ("source", "why", "use"),
    [
        (POOL, "starts a thread", "mine.pool.submit(int, '1').result()"),
        (LATE_THREAD, "after a fork", "1"),
        ("file = open(__file__)", "keeps a file", "len(mine.file.read(1))"),
        ("import mmap\nmemory = mmap.mmap(-1, 1)", "shared memory", "len(mine.memory)"),
    ],
)
def test_a_module_that_forks_cannot_share_is_left_to_each_sandbox(make, source, why, use):
    with pytest.warns(RuntimeWarning, match=f"mine is not preloaded.*{why}") as seen:
        box = make(source, also=["wave"])
    assert seen[0].filename == __file__
    assert box("import sys\n'mine' in sys.modules, 'wave' in sys.modules").output == (False, True)
    assert box(f"import mine\n{use}").output == 1


def test_a_thread_from_before_the_confinement_is_refused(make):
    # Only the worker, a fork of a fork, starts it: the template's trial does not see that.
    source = """import os, threading
forks = []
def forked():
    forks.append(1)
    if len(forks) == 2:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
os.register_at_fork(after_in_child=forked)"""
    with pytest.raises(loudly.SandboxUnavailable, match="a thread was started before"):
        make(source)("1")


def test_a_dead_template_is_replaced_and_its_forks_live_on(make):
    first = make()
    template = importer(first)
    os.kill(template, signal.SIGKILL)
    assert has_ended(template)
    assert importer(make()) == importer(make()) != template
    assert first("import time\ntime.sleep(0.2)\nmine.importer").output == template


def test_cleanup_ends_a_fork(make):
    box = make()
    worker, warden, scratch = box("import os\nos.getpid(), os.getppid(), os.getcwd()").output
    box.cleanup()
    assert not Path(scratch).exists()
    assert has_ended(worker)
    assert has_ended(warden)


def test_many_threads_get_a_sandbox_each_from_one_template(make):
    boxes = [make() for _ in range(8)]
    code = "import mine\nmine.seen.append({})\nmine.importer, mine.seen"
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda n: boxes[n](code.format(n)).output, range(8)))
    assert found == [(found[0][0], [n]) for n in range(8)]


def test_all_ends_with_a_killed_host_while_the_hosts_fork_works_on(tmp_path):
    (tmp_path / "mine.py").write_text(MARKED)
    script = f"""
import os, sys
from loudly.sandbox.box import Box, Policy
sys.path.append({str(tmp_path)!r})
box = Box(Policy(preload=("mine",), readable=({str(tmp_path)!r},)))
ask = lambda: print(*box.run("import mine, os; mine.importer, os.getpid()").value, flush=True)
ask()
held = box._link
if os.fork() == 0:
    ask()
    input()
    ask()
else:
    os.wait()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as host:
        parents, forks = (host.stdout.readline().split() for _ in range(2))
        host.kill()
        assert [has_ended(pid) for pid in parents] == [True, True]
        assert host.communicate("\n")[0].split() == forks
    assert [has_ended(pid) for pid in forks] == [True, True]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its group")
def test_a_template_does_not_outlast_its_hosts_rights(make):
    template, group = importer(make()), os.getegid()
    os.setegid(group + 1)
    try:
        assert has_ended(template)
        assert make()("import os\nos.getegid()").output == group + 1
    finally:
        os.setegid(group)


def test_nothing_is_preloaded_from_the_workspace(make, tmp_path):
    with pytest.raises(SettingsError, match="No module named 'mine'"):
        make(workspace=tmp_path)


@pytest.mark.parametrize(
    ("source", "also", "message"),
    [
        ("", ["pandsa"], "names pandsa.*No module named 'pandsa'"),
        ("", ["scikit-learn"], "takes names of modules"),
        ("", [os], "takes names of modules"),
        ("raise SystemExit('no licence')", [], "names mine.*no licence"),
        ("import os\nos._exit(1)", [], "could not import mine: the process ended"),
    ],
)
def test_a_bad_module_is_named(make, source, also, message):
    with pytest.raises(SettingsError, match=message):
        make(source, also)
