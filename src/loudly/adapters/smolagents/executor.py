"""`Sandbox`: the confined worker as a smolagents executor."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from weakref import ref

from smolagents import MultiStepAgent
from smolagents.local_python_executor import CodeOutput, PythonExecutor
from smolagents.utils import BASE_BUILTIN_MODULES

from loudly.adapters.base import BaseWatcher
from loudly.adapters.smolagents.turns import one_task_at_a_time
from loudly.sandbox import confinement, launch
from loudly.sandbox.box import Box
from loudly.sandbox.errors import CodeError, PreloadFailed, SandboxUnavailable
from loudly.sandbox.policy import Policy
from loudly.sandbox.reaper import close_when_dropped
from loudly.settings import SettingsError, writable_folder
from loudly.settings.folders import user_path
from loudly.user_warnings import warn_user

Folder = str | os.PathLike[str]

# Ample for an aborted step that is not inside a tool to end.
_ABORT_SECONDS = 0.5
# The kernel takes its limits as bytes, in 63 bits.
_MOST_MB = 8 * 10**12

_known_missing: set[str] = set()


class Sandbox(PythonExecutor):  # type: ignore[misc]
    """Runs a CodeAgent's code on real CPython, in a worker that the kernel confines.

    Raises `SandboxUnavailable` where that cannot be had. A step that fails raises `CodeError`.

    Args:
        imports: Modules that the code may import, beside smolagents' default ones. `["*"]` allows all.
        max_seconds: The cap on one step, without the time that it spends in tools.
        workspace: The folder that the code works in and may change. By default a scratch folder.
        preload: Modules to import once in this process, so that each new sandbox starts with them loaded.
        readable: Further folders that the code may read.
        max_output: Characters that one step may print.
        max_disk_mb: The cap on all that the code writes. `max_file_mb` caps one file.
        unconfined: Opt in to the same worker and time limit with no guard from the kernel.
    """

    def __init__(
        self,
        imports: Iterable[str] = (),
        max_seconds: float = Policy.max_seconds,
        max_memory_mb: int = Policy.max_memory_mb,
        workspace: Folder | None = None,
        *,
        preload: Iterable[str] = (),
        readable: Iterable[Folder] = (),
        max_output: int = Policy.max_output,
        max_file_mb: int = Policy.max_file_mb,
        max_disk_mb: int = Policy.max_disk_mb,
        max_processes: int = Policy.max_processes,
        unconfined: bool = False,
    ) -> None:
        self._policy = Policy(
            imports=tuple(sorted({*BASE_BUILTIN_MODULES, *_listed(imports)})),
            max_seconds=_positive("max_seconds", max_seconds),
            max_memory_mb=_kernel_limit("max_memory_mb", max_memory_mb),
            max_output=math.ceil(_positive("max_output", max_output)),
            max_file_mb=_kernel_limit("max_file_mb", max_file_mb),
            max_disk_mb=math.ceil(_positive("max_disk_mb", max_disk_mb)),
            max_processes=math.ceil(_positive("max_processes", max_processes)),
            workspace=writable_folder(workspace),
            readable=tuple(map(_existing, _listed(readable))),
            preload=tuple(dict.fromkeys(map(_module_name, _listed(preload)))),
            confined=unconfined is not True,
        )
        if self._policy.confined and not (offer := confinement.probe()).available:
            raise SandboxUnavailable(offer.why)
        try:
            if template := launch.template_for(self._policy):
                template.start()
        except PreloadFailed as error:
            raise SettingsError(str(error)) from None
        # Where smolagents looks for the prints of a step that failed.
        self.state: dict[str, Any] = {"_print_outputs": ""}
        self._box = Box(self._policy)
        self._functions: dict[str, Callable[..., Any]] = {}
        self._tools: dict[str, Callable[..., Any]] = {}
        self._running: Box | None = None
        self._aborted: Box | None = None
        # The recorded number of the step about to run, by which later errors name it.
        self._next_step: int | None = None
        self._own_imports = self._policy.imports
        self._checked_policy: Policy | None = None
        # The agent that `watch` gave it to. Two agents cannot share a worker.
        self._owner: ref[Any] | None = None
        # The agent that last ran with it, watched or not, and the head of that agent's team.
        self._user: ref[Any] | None = None
        self._lead: ref[Any] | None = None

    def send_tools(self, tools: Mapping[str, Callable[..., Any]]) -> None:
        # smolagents has no other way of telling an executor whose it is.
        if isinstance(caller := sys._getframe(1).f_locals.get("self"), MultiStepAgent):
            self._user = ref(caller)
        self._tools = {name: one_task_at_a_time(tool) for name, tool in tools.items()}
        self._idle_box().set_tools(self._functions | self._tools)
        self._check_imports()
        # A failure here reaches the caller of `run`. In a step it would only be shown to the model.
        self._box.start()
        self._close_when_dropped(self._box)

    def send_variables(self, variables: Mapping[str, Any]) -> None:
        self._idle_box().set_variables(dict(variables))

    def __call__(self, code_action: str) -> CodeOutput:
        step, self._next_step = self._next_step, None
        self._check_imports()
        box = self._idle_box()
        # A second thread is refused by the box. It must not make the first one's step unstoppable.
        first = self._running is not box
        self._running = box
        self.state["_print_outputs"] = ""
        try:
            result = box.run(code_action, step)
        except CodeError as error:
            self.state["_print_outputs"] = error.prints
            raise
        finally:
            if first and self._running is box:
                self._running = self._aborted = None
            self._close_when_dropped(box)
        self.state["_print_outputs"] = result.prints
        return CodeOutput(output=result.value, logs=result.prints, is_final_answer=result.is_final)

    def cleanup(self) -> None:
        """End the worker and remove its scratch folder. The next step starts afresh."""
        self._box.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()

    def __deepcopy__(self, _memo: dict[int, Any]) -> "Sandbox":
        """A worker cannot be copied, so the copy starts with no variables."""
        made = self._clone()
        made._functions = dict(self._functions)
        made._change(imports=self._policy.imports)
        return made

    def _check_imports(self) -> None:
        """Only once it is used: until then, `watch` may still name the workspace that holds a module."""
        if self._checked_policy is not self._policy:
            self._checked_policy = self._policy
            _warn_of_missing_modules(self._policy)

    def _close_when_dropped(self, box: Box) -> None:
        if holders := [agent for agent in (self._owner, self._user, self._lead) if agent is not None]:
            close_when_dropped(box, holders, _is_in_a_run)

    def _abort(self) -> None:
        if (box := self._running) is not None:
            self._aborted = box
            box.abort()

    def _idle_box(self) -> Box:
        """A step that was abandoned inside a tool keeps its worker until that tool returns."""
        give_up = time.monotonic() + _ABORT_SECONDS
        while self._aborted is self._box and self._running is self._box:
            if time.monotonic() > give_up:
                self._replace_box()
            time.sleep(0.005)
        return self._box

    def _change(self, **policy: Any) -> None:
        changed = replace(self._policy, **policy)
        if changed != self._policy:
            self._policy = changed
            self._box.close()
            self._replace_box()

    def _replace_box(self) -> None:
        self._box = Box(self._policy)
        self._box.set_tools(self._functions | self._tools)

    def _clone(self) -> "Sandbox":
        """The same policy without what an agent added to its imports, and a worker of its own."""
        clone = Sandbox(unconfined=not self._policy.confined)
        clone._own_imports = self._own_imports
        clone._policy = replace(self._policy, imports=self._own_imports)
        clone._replace_box()
        return clone


def _warn_of_missing_modules(policy: Policy) -> None:
    """Once a process for each, since a service makes a sandbox for every request."""
    for name in launch.missing_modules(policy):
        if name not in _known_missing:
            _known_missing.add(name)
            warn_user(
                f"the sandbox may import {name!r}, but it is not installed where the sandbox can read it"
            )


def _is_in_a_run(agent: object) -> bool:
    watcher = BaseWatcher.find(agent)
    run = watcher.latest_run if watcher else None
    return run is not None and not run.closed


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike) else list(given or ())


def _positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise SettingsError(f"`{name}` must be a number above 0, not {value!r}")
    return value


def _kernel_limit(name: str, megabytes: Any) -> int:
    if (whole := math.ceil(_positive(name, megabytes))) > _MOST_MB:
        raise SettingsError(f"`{name}` must be at most {_MOST_MB:,}, not {megabytes!r}")
    return whole


def _module_name(name: Any) -> str:
    if not isinstance(name, str) or not all(part.isidentifier() for part in name.split(".")):
        raise SettingsError(f'`preload` takes names of modules, such as "pandas", not {name!r}')
    return str.__str__(name)


def _existing(folder: Folder) -> Path:
    path = user_path(folder).resolve()
    if not path.exists():
        raise SettingsError(f"`readable` names {path}, which does not exist")
    return path
