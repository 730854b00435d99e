"""The process that runs generated code. Every import up here is paid for at each start."""

import io
import mmap
import os
import sys

from loudly.sandbox import confinement, wire
from loudly.sandbox.refusals import refusal
from loudly.sandbox.worker.calling import Caller, is_plain, unpack
from loudly.sandbox.worker.interpreter import Interpreter
from loudly.sandbox.worker.snapshot import Snapshots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A step that ends on an assignment has that value. Sending a huge one would take longer than the step.
_MAX_VALUE_BYTES = 32 << 20
_MAX_VALUE_ITEMS = 500_000
_MAX_ERROR_CHARACTERS = 100_000
# Just under the size from which a mapping waits for the warden, which would slow every step.
_RESERVE_BYTES = (4 << 20) - mmap.PAGESIZE


def main(*descriptors: int) -> None:
    # A busy host hands over numbers too high for select(). The copies are low, and closed on exec.
    channel, control, lifeline = map(os.dup, descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    host = wire.HostLine(channel)
    plan, imports, path, prefixes = host.receive()
    sys.path[:] = path
    sys.prefix, sys.exec_prefix = prefixes
    os.environ.update(HOME=plan["scratch"], TMPDIR=plan["scratch"])
    # DuckDB would plan with all of the machine's memory. Told the cap, it spills to disk.
    os.environ["SLURM_MEM_PER_NODE"] = str(plan["max_memory_mb"])
    os.chdir(plan["workspace"] or plan["scratch"])
    try:
        confinement.enter(plan, lifeline)
    except confinement.Unavailable as error:
        host.send(wire.for_host("unavailable", why=_clean(str(error))))
        os._exit(0)
    # Last and only now, so that a file left in the workspace can never run before the confinement.
    sys.path.append(os.getcwd())  # noqa: PTH109 - pathlib is slow to import
    sys.argv[:] = [""]
    sys.dont_write_bytecode = True
    worker = _Worker(channel, control, imports, confined=plan["confined"])
    host.send(wire.for_host("started"))
    worker.serve()


def resume(source: int) -> None:
    """Goes on in a Python that a snapshot has restarted, inside the same confinement."""
    from loudly.sandbox.worker import restart

    settings, variables = restart.receive(source)
    worker = _Worker(**settings)
    worker._interpreter.set_variables(variables)
    del variables  # Or the code could never free them.
    worker.serve()


class _Worker:
    def __init__(self, channel: int, control: int, imports: list[str], *, confined: bool) -> None:
        self._channel = channel
        self._interpreter = Interpreter(imports, self._call_tool, confined=confined)
        settings = {"channel": channel, "control": control, "imports": imports, "confined": confined}
        self._snapshots = Snapshots(channel, control, self._interpreter.variables, settings)
        self._tools: list[str] = []
        self._connect()

    def _connect(self) -> None:
        self._host = wire.HostLine(self._channel)
        self._pid = os.getpid()
        self._caller = Caller(self._host)

    def serve(self) -> None:
        while True:
            # Any other message is the reply to a call that an exception has cut short.
            match self._host.receive():
                case ("snapshot",):
                    released = borrowed.take_released() if (borrowed := _borrowed()) else []
                    if self._snapshots.renew():
                        self._connect()  # This is the snapshot, and it has taken over.
                    else:
                        exists = self._snapshots.exists
                        self._host.send(wire.for_host("ready", snapshot=exists, released=released))
                case ("set", variables):
                    self._host.send(self._set(variables))
                case ("run", code, tools, step):
                    self._host.send(self._run(code, tools, step))
                case ("unread", None, megabytes):
                    said = (
                        "MemoryError: The step passed the memory limit before it ran: the user's variables, "
                        f"{megabytes} MB in all, found no room. Variables are as they were before this step."
                    )
                    failure = {"kind": "limit", "error_type": "MemoryError", "message": said}
                    self._host.send(wire.for_host("done", error=failure))

    def _set(self, variables: "dict[str, Any]") -> bytes:
        problems = []
        for name, data in variables.items():
            try:
                self._interpreter.set_variables({name: unpack(data)})
            except Exception as error:
                problems.append(f"The variable {name} could not be brought into the sandbox: {error!r}")
        failure = {"kind": "sandbox", "message": _clean("\n".join(problems))}
        return wire.for_host("done", error=failure if problems else None)

    def _run(self, code: str, tools: list[str], step: int) -> bytes:
        if tools != self._tools:
            self._interpreter.set_tools(tools)
            self._tools = tools
        _reopen_output()
        self._caller.begin_step()
        reserve = _reserve_memory()
        outcome = self._interpreter.run(code, step)
        del reserve
        if os.getpid() != self._pid:
            os._exit(1 if outcome.error else 0)  # The code forked, and this copy ran to its end.
        self._caller.end_step()
        if (borrowed := _borrowed()) and not outcome.is_final:
            borrowed.print_notes()
        if outcome.error:
            error = {
                key: _clean(part) if isinstance(part, str) else part for key, part in outcome.error.items()
            }
            return wire.for_host("done", error=error)
        try:
            if not _is_huge(outcome.value):
                return wire.for_host("done", value=_encode(outcome.value))
        except (wire.TooLarge, MemoryError, RecursionError):
            pass
        name = _clean(type(outcome.value).__name__)
        return wire.for_host(
            "done", value={"$t": "opaque", "type": name, "repr": f"<{name}: too large to show>"}
        )

    def _call_tool(self, name: str, args: "Any", kwargs: "dict[str, Any]") -> "Any":
        if os.getpid() != self._pid:
            error = RuntimeError(f"{name} cannot be called from a child process.")
            raise refusal(error, "Use a thread.")
        return self._caller.call(name, args, kwargs)


def _reserve_memory() -> mmap.mmap | None:
    """Held back from a step, so that one which fills the memory leaves room to run the step that frees it."""
    try:
        with mmap.mmap(-1, _RESERVE_BYTES, mmap.MAP_PRIVATE):  # At least as much stays for the step.
            return mmap.mmap(-1, _RESERVE_BYTES, mmap.MAP_PRIVATE)
    except (OSError, MemoryError):
        return None


def _reopen_output() -> None:
    """One step's `with sys.stdout:` must not silence all that follow."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        if getattr(getattr(sys, name, None), "closed", False):
            try:
                raw = io.FileIO(descriptor, "w", closefd=False)
            except OSError:
                continue
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))


def _clean(text: str) -> str:
    return text[:_MAX_ERROR_CHARACTERS].encode(errors="backslashreplace").decode()


def _is_huge(value: object) -> bool:
    try:
        if isinstance(value, (list, tuple, set, frozenset, dict)):
            return len(value) > _MAX_VALUE_ITEMS
        return sys.getsizeof(value) > _MAX_VALUE_BYTES
    except Exception:
        return False


def _encode(value: "Any") -> "Any":
    if is_plain(value):
        return value
    from loudly.values import encode

    return encode(value)


def _borrowed() -> "Any":
    """The copies of the host's objects. None before the first value that could hold one."""
    return getattr(sys.modules.get("loudly.sandbox.worker.borrowing"), "borrowed", None)
