"""The guards on real processes: as this user and, under root, as an ordinary one too."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import loudly
from loudly.sandbox.box import Box
from loudly.sandbox.errors import CodeError
from loudly.sandbox.policy import Policy

pytestmark = pytest.mark.usefixtures("confinable")

NOBODY = 65534
WORKER = """
import os, sys, time
sys.path.append({library!r})
from loudly.sandbox import confinement
from loudly.sandbox.confinement import landlock, seccomp
def refused(call, *arguments):
    try:
        call(*arguments)
    except PermissionError:
        return True
    return False
{before}
confinement.enter({plan!r} | dict(readable=[sys.base_prefix + "/lib", sys.executable]), {lifeline})
"""


class Site:
    """A scratch folder and an outside file, both the user's own, and a way to start workers there."""

    def __init__(self, stack, python, user):
        self.stack, self.python = stack, python
        self.identity = {} if user is None else {"user": user, "group": user, "extra_groups": []}
        self.root = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.scratch, self.outside = self.root / "scratch", self.root / "scratch-neighbour"
        self.scratch.mkdir()
        self.outside.write_text("kept")
        shutil.copytree(Path(loudly.__file__).parent / "sandbox", self.root / "loudly/sandbox")
        if user is not None:
            for path in (self.root, self.scratch, self.outside):
                os.chown(path, user, user)

    def start(self, code, before="", **changes):
        self.lifeline, theirs = socket.socketpair()
        self.lifeline.settimeout(20)
        plan = {"confined": True, "scratch": str(self.scratch), "workspace": None, "max_processes": 4}
        plan |= {"max_memory_mb": 2048, "max_file_mb": 16, "max_disk_mb": 64, "host": os.getpid()} | changes
        source = WORKER.format(library=str(self.root), before=before, plan=plan, lifeline=theirs.fileno())
        with theirs:
            warden = subprocess.Popen(
                [self.python, "-ISu", "-c", source + textwrap.dedent(code)],
                cwd=self.scratch,
                pass_fds=[theirs.fileno()],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                **self.identity,
            )
        self.stack.enter_context(warden)
        self.stack.enter_context(self.lifeline)
        return warden

    def run(self, code, **options):
        return self.start(code, **options).stdout.read().strip()


def python_for_nobody():
    for python in (sys.executable, "/usr/bin/python3"):
        with suppress(OSError):
            command = [python, "-IS", "-c", "import ctypes, tomllib"]
            if subprocess.run(command, user=NOBODY, cwd="/", capture_output=True).returncode == 0:
                return python
    return pytest.skip("no Python here can be run by an ordinary user")


@pytest.fixture(params=["this user", "ordinary user"])
def site(request):
    if request.param == "ordinary user" and os.getuid() != 0:
        pytest.skip("this user is an ordinary one")
    with ExitStack() as stack:
        if request.param == "this user":
            yield Site(stack, sys.executable, None)
        else:
            yield Site(stack, python_for_nobody(), NOBODY)


def ends(pid):
    deadline = time.monotonic() + 10
    while Path(f"/proc/{pid}").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return not Path(f"/proc/{pid}").exists()


@pytest.mark.parametrize("abi", [1, 2, 3, 5, 99])
def test_the_outside_is_out_of_reach_on_each_landlock_abi(site, abi):
    bystander = site.stack.enter_context(
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True, **site.identity)
    )
    before = site.outside.stat()
    code = f"""
        import fcntl, resource, socket
        path, pid = {str(site.outside)!r}, {bystander.pid}
        os.symlink(path, "link")
        tries = [
            (open, path), (open, "link"), (open, path, "a"), (os.unlink, path), (os.truncate, path, 0),
            (os.open, path, os.O_RDONLY | os.O_TRUNC), (os.chmod, path, 0o777), (os.chmod, "link", 0o777),
            (os.chmod, "../scratch-neighbour", 0o777), (os.utime, path), (os.utime, "link", (0, 0)),
            (os.chmod, f"/proc/self/fd/{{os.open(path, os.O_PATH)}}", 0o777), (os.chown, path, -1, -1),
            (os.kill, pid, 0), (os.killpg, pid, 0), (open, f"/proc/{{pid}}/cmdline"),
            (resource.prlimit, pid, resource.RLIMIT_CORE), (fcntl.fcntl, 1, fcntl.F_SETOWN, pid),
            (socket.socket,), (socket.socketpair, socket.AF_UNIX, socket.SOCK_DGRAM),
        ]
        print([attempt for attempt in tries if not refused(*attempt)])
        if not (child := os.fork()):
            time.sleep(60)
        os.setpgid(child, 0)
        os.kill(child, 0)
        os.killpg(child, 9)
        print(os.wait()[1])
    """
    assert site.run(code, before=f"landlock.abi = lambda real=landlock.abi(): min(real, {abi})") == "[]\n9"
    assert site.outside.stat().st_ctime_ns == before.st_ctime_ns


def test_each_process_reads_its_own_description(site):
    code = """
        import threading
        def describe():
            me = os.getpid()
            paths = ["self/stat", f"{me}/stat", f"self/task/{me}/stat"]
            print([int(open(f"/proc/{path}").read().split()[0]) == me for path in paths])
        describe()
        if not os.fork():
            thread = threading.Thread(target=describe)
            thread.start()
            thread.join()
            os._exit(0)
        os.wait()
        print("[stack]" in open("/proc/self/maps").read(), str(os.getpid()) in os.listdir("/proc/self/task"))
        print(repr(open("/proc/self/cgroup").read()), os.get_inheritable(os.open("/proc/self/status", 0)))
    """
    assert site.run(code) == "[True, True, True]\n[True, True, True]\nTrue True\n'' False"


def test_the_rest_of_proc_is_out_of_reach(site):
    code = f"""
        host, warden, me = {os.getpid()}, os.getppid(), os.getpid()
        relative = os.fork() or time.sleep(60)
        outside = os.open({str(site.outside)!r}, os.O_PATH)
        own = "environ cmdline mem auxv mountinfo mounts net/dev fd fdinfo/1 root cwd/.. ."
        paths = [f"{{who}}/{{name}}" for who in ("self", "thread-self", me) for name in own.split()]
        paths += ["self/root{site.outside}", f"self/fd/{{outside}}", "", "stat", "cmdline", "1/status"]
        for pid in (host, warden, relative):
            for name in ("status", "maps", "cgroup", "environ", "cmdline", "task"):
                paths += [f"{{way}}{{pid}}/{{name}}" for way in ("", "self/../", "self/task/../../")]
        print([path for path in paths if not refused(os.open, f"/proc/{{path}}", os.O_RDONLY)])
        tasks = os.open("/proc/self/task", os.O_RDONLY)
        for path in (f"{{me}}/environ", f"../../{{host}}/status"):
            print(refused(lambda: os.open(path, os.O_RDONLY, dir_fd=tasks)))
        print(refused(open, f"/proc/self/fd/{{os.open('/proc/self/comm', os.O_RDONLY)}}", "w"))
        try:
            open(f"/proc/self/task/{{host}}/status")
        except OSError:
            print("no such thread")
        os.kill(relative, 9)
    """
    assert site.run(code) == "[]\nTrue\nTrue\nTrue\nno such thread"


def test_reserved_memory_is_free_and_a_large_request_is_refused_at_once(site):
    code = """
        import mmap, resource, threading
        reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | seccomp.MAP_NORESERVE)
        untouched = [mmap.mmap(-1, 40 << 20, mmap.MAP_PRIVATE) for _ in range(5)]
        for _ in range(40):
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        held = b"x" * (60 << 20)
        try:
            held += b"x" * (60 << 20)
        except MemoryError:
            print(len(held) >> 20)
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (hard, hard))
        except ValueError:
            print("fixed")
    """
    assert site.run(code, max_memory_mb=100) == "60\nfixed"


def test_reserved_memory_counts_once_it_is_used(site):
    code = """
        import mmap
        reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE | seccomp.MAP_NORESERVE)
        for _ in range(150):
            reserved.write(bytes(1 << 20))
        time.sleep(60)
    """
    site.start(code, max_memory_mb=100)
    assert site.lifeline.recv(99) == b"memory\n"


def test_ordinary_work_goes_on(site):
    code = """
        import asyncio, mimetypes, shutil, sqlite3, subprocess
        os.mkdir("a")
        open("a/f", "w").close()
        os.chmod("a/f", 0o4750)
        os.utime("a/f", (5, 7))
        os.symlink("f", "a/link")
        shutil.copytree("a", "b", symlinks=True)
        info = os.stat("b/link")
        sqlite3.connect("db").executescript("create table t(x); insert into t values (1)")
        child = subprocess.check_output([sys.executable, "-IS", "-c", "print(2)"], text=True)
        print(oct(info.st_mode), info.st_mtime, asyncio.run(asyncio.to_thread(int, child)))
        print(mimetypes.guess_type("a.png")[0])
    """
    assert site.run(code) == "0o100750 7.0 2\nimage/png"


def test_processes_and_threads_are_capped_and_their_places_come_back(site):
    code = """
        import threading
        def fill():
            children = []
            try:
                while len(children) < 20:
                    children.append(os.fork() or time.sleep(60) or os._exit(0))
            except BlockingIOError:
                pass
            for child in children:
                os.kill(child, 9)
                os.waitpid(child, 0)
            return len(children)
        print(fill(), fill())
        try:
            for started in range(200):
                threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        except RuntimeError:
            print(started)
    """
    assert site.run(code) == "5 5\n128"


@pytest.mark.parametrize(
    "code",
    [
        "for n in range(4): open(str(n), 'wb').write(os.urandom(2**20))",
        "for n in range(600): open(str(n), 'wb').close()",
        "f = open('f', 'wb'); os.unlink('f'); f.write(os.urandom(2**22))",
        "os.mkdir('d', 0o300); open('d/f', 'wb').write(os.urandom(2**22))",
    ],
    ids=["files", "empty files", "unlinked", "unlistable"],
)
def test_disk_alarm(site, code):
    site.start(f"{code}\ntime.sleep(60)", max_disk_mb=2)
    assert site.lifeline.recv(99) == b"disk\n"


def test_memory_is_added_up_over_processes(site):
    site.start("os.fork(); held = b'x' * (60 << 20); time.sleep(60)", max_memory_mb=100)
    assert site.lifeline.recv(99) == b"memory\n"


@pytest.mark.parametrize("confined", [True, False])
def test_nothing_outlives_the_lifeline(site, confined):
    code = """
        for _ in range(1100):
            os.mkdir("d")
            os.chdir("d")
        os.chmod(".", 0)
        if os.fork() == 0:
            os.setpgid(0, 0) if refused(os.setsid) else None
            print(os.getpid(), os.getsid(0) != os.getpid())
            time.sleep(60)
    """
    warden = site.start(code, confined=confined)
    orphan, stayed = warden.stdout.readline().split()
    site.lifeline.close()
    assert (warden.wait(20), stayed) == (0, str(confined))
    assert ends(orphan)
    assert not site.scratch.exists()


@pytest.mark.parametrize(
    ("sabotage", "why"),
    [
        ("landlock.restrict = lambda *_: None", "could still open a file"),
        ("seccomp.install = lambda *_, **__: os.pipe()[0]", "could still make a socket"),
        ("landlock.abi = lambda: os.close(-1)", "offers no Landlock"),
    ],
)
def test_a_missing_layer_fails_closed(site, sabotage, why):
    said = site.run("print('code ran')", before=sabotage)
    assert why in said
    assert "code ran" not in said


def test_a_killed_host_leaves_nothing_though_its_fork_holds_the_lifeline():
    code = """
        import os, sys
        from loudly.sandbox.box import Box, Policy
        box = Box(Policy())
        worker = box.run("import os; os.getpid()").value
        if os.fork():
            print(worker, flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        worker = int(host.stdout.readline())
        host.kill()
        assert ends(worker)


def test_a_step_can_clean_up_after_the_disk_cap(tmp_path):
    (tmp_path / "already-there").write_bytes(os.urandom(6 << 20))
    fill = "for n in range(99):\n    open(f'new{n}', 'wb').write(os.urandom(2**20)); time.sleep(0.02)"
    with Box(Policy(max_disk_mb=4, workspace=tmp_path)) as box:
        box.run("import glob, os, time; time.sleep(0.2)")
        for _ in range(2):
            with pytest.raises(CodeError, match="disk limit"):
                box.run(fill)
            box.run("time.sleep(0.2)\nfor name in glob.glob('new*'): os.unlink(name)\ntime.sleep(0.2)")
        assert box.run("os.listdir()").value == ["already-there"]


def test_memory_shared_with_the_snapshot_counts_once():
    with Box(Policy(max_memory_mb=150)) as box:
        box.run("import time; held = b'x' * (100 << 20)")
        assert box.run("time.sleep(0.3); len(held)").value == 100 << 20


def test_data_libraries_work():
    for library in ("pandas", "PIL"):
        pytest.importorskip(library)
    code = """
        import numpy, pandas, PIL.Image
        PIL.Image.fromarray(numpy.eye(3, dtype="uint8")).save("a.png")
        hour = pandas.Timestamp("2024-01-01", tz="UTC").tz_convert("Asia/Tokyo").hour
        hour, PIL.Image.open("a.png").size, float(numpy.linalg.det(numpy.eye(2)))
    """
    with Box(Policy()) as box:
        assert box.run(textwrap.dedent(code)).value == (9, (3, 3), 1.0)


def test_root_has_no_special_rights_in_the_workspace(tmp_path):
    if os.getuid() != 0:
        pytest.skip("needs root")
    (tmp_path / "theirs").touch(0o600)
    os.chown(tmp_path / "theirs", NOBODY, NOBODY)
    with Box(Policy(workspace=tmp_path)) as box:
        for code in ("open('theirs')", "import os; os.chmod('theirs', 0o666)"):
            with pytest.raises(CodeError, match="PermissionError"):
                box.run(code)
