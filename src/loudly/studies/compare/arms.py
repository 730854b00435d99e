"""The designs that an experiment compares, and how each makes one recorded run."""

import hashlib
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from loudly.adapters.loading import LoadError, accepts, load_module, load_object, users_code
from loudly.adapters.smolagents import copies, launching, prompts, team
from loudly.adapters.smolagents.launching import Ending
from loudly.adapters.smolagents.watcher import Watcher
from loudly.recorder.function_run import record_crash, record_function
from loudly.recorder.setup import Setup, make_setup
from loudly.rules.analysis.writes import is_write

# The cap on a trial where the user set none, so that an arm that hangs is a result.
_TRIAL_SECONDS = 600.0


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What holds for every arm."""

    # Keywords of `watch` and of `Sandbox`.
    options: Mapping[str, Any] = field(default_factory=dict)
    sandbox: Mapping[str, Any] = field(default_factory=dict)
    # Takes the place of each agent's own.
    model: Any = None
    max_steps: int | None = None
    short_prompt: bool = False


@dataclass(frozen=True, kw_only=True)
class Arm:
    name: str
    # Its job is the one under study. Trials take that job's settings, but are recorded under another.
    setup: Setup
    # Makes one run of a task with the given setup.
    run_task: Callable[[str, Setup], Ending]
    # Changes when the arm does, as far as can be seen.
    fingerprint: str
    # What it may change in the world, in words.
    writes: tuple[str, ...] = ()
    remark: str | None = None

    def run(self, task: str, job: str) -> Ending:
        """One trial, recorded under `job`. An arm that fails before it has a run gets a crashed one."""
        try:
            return self.run_task(task, replace(self.setup, job=job))
        except (Exception, SystemExit) as error:
            return self.crashed(task, job, error)

    def crashed(self, task: str, job: str, error: BaseException) -> Ending:
        recording = record_crash(task, replace(self.setup, job=job), error)
        return Ending(recording.read(), recording.report(), None)


@dataclass(frozen=True)
class Source:
    """What the user named: a maker of agents, or a plain function of the task."""

    name: str
    default_job: str
    fingerprint: str
    build: Callable[[], Any] | None = None
    function: Callable[..., Any] | None = None


def source_of(spec: str, folder: Path | None = None) -> Source:
    found = load_object(spec, folder)
    place, _, name = spec.rpartition(":")
    job, fingerprint = Path(place).name.removesuffix(".py"), f"{spec} {file_hash(place, folder)}"
    if copies.is_agent(found):
        if team.runs_remotely(found):
            raise LoadError(f"{spec} has one remote executor: name a function that builds the agent anew")
        return Source(name, job, fingerprint, build=lambda: found)
    if not callable(found):
        raise LoadError(f"{spec} should be an agent or a function, not {type(found).__name__}")
    if _takes_task(found, spec):
        return Source(name, job, fingerprint, function=found)

    def build() -> Any:
        with users_code(spec):
            agent = found()
        if inspect.iscoroutine(agent):
            agent.close()
        if not copies.is_agent(agent):
            raise LoadError(f"{spec} should take the task or return an agent, not {type(agent).__name__}")
        return agent

    return Source(name, job, fingerprint, build=build)


def _takes_task(function: Callable[..., Any], spec: str) -> bool:
    """False for a function that needs no argument, which should build an agent."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise LoadError(f"{spec} yields, so a call would run none of it: it should return its result")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return True
    if "task" not in signature.parameters and accepts(signature):
        return False
    if not accepts(signature, "", **({"trace": None} if "trace" in signature.parameters else {})):
        raise LoadError(f"{spec} should take the task, and may take `trace`, but it takes {signature}")
    return True


def file_hash(place: str, folder: Path | None = None) -> str:
    file = getattr(load_module(place, folder), "__file__", None)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if file and Path(file).is_file() else ""


def make_arms(sources: Sequence[Source], conditions: Conditions) -> list[Arm]:
    """One CodeAgent gets its twin. Each agent is built once here, so that a slip shows before any trial."""
    if len(sources) == 1:
        arms = [_arm(sources[0], conditions, role="code-agent")]
        return [*arms, _arm(sources[0], conditions, role="tool-calling")]
    arms = [_arm(sources[0], conditions)]
    same_job = replace(conditions, options={**conditions.options, "job": arms[0].setup.job})
    arms += [_arm(source, same_job) for source in sources[1:]]
    counts = Counter(arm.name for arm in arms)
    return [
        replace(arm, name=f"{arm.name}-{n}") if counts[arm.name] > 1 else arm for n, arm in enumerate(arms, 1)
    ]


def _arm(source: Source, conditions: Conditions, role: str | None = None) -> Arm:
    if source.function is not None:
        if role:
            raise LoadError(f"`{source.name}` is a function, which has no twin: name a second arm")
        return _function_arm(source, source.function, conditions)

    def build() -> Any:
        assert source.build is not None
        agent = copies.fresh_copy(source.build())
        if role and not copies.is_code_agent(agent):
            raise LoadError(f"`{source.name}` is no CodeAgent, so it has no twin: name a second arm")
        if conditions.model is not None:
            agent.model = conditions.model
        agent = copies.tool_calling_twin(agent) if role == "tool-calling" else agent
        launching.set_steps_and_prompt(agent, max_steps=conditions.max_steps)
        if conditions.short_prompt:
            prompts.shorten_prompt(agent)
        launching.watch_and_confine(agent, conditions.options, conditions.sandbox, source.default_job)
        return agent

    def run_task(task: str, setup: Setup) -> Ending:
        agent = build()
        Watcher.of(agent).setup = setup
        return launching.run_to_end(agent, lambda: agent.run(task), lambda _: None)

    sample = build()
    team.release(sample)
    setup, tools = Watcher.of(sample).setup, sorted(team.tool_names(sample))
    assert setup is not None
    remark = None
    if role == "code-agent" and not conditions.short_prompt and prompts.has_own_prompt(sample):
        remark = "the twin has the stock system prompt, not your own: what both need goes in `instructions`"
    writes = [f"`{name}`" for name in tools if is_write(name, setup.options)]
    if conditions.sandbox.get("unconfined"):
        writes.append("unconfined code")
    return Arm(
        name=role or source.name,
        setup=_capped(setup),
        run_task=run_task,
        fingerprint=repr((source.fingerprint, role, getattr(sample.model, "model_id", None), tools)),
        writes=(*writes, *_other_writes(setup, named=bool(writes))),
        remark=remark,
    )


def _function_arm(source: Source, function: Callable[..., Any], conditions: Conditions) -> Arm:
    def run_task(task: str, setup: Setup) -> Ending:
        with redirect_stdout(sys.stderr):
            recording, answer = record_function(function, task, setup)
        return Ending(recording.read(), recording.report(), answer)

    setup = make_setup(**{"job": source.default_job, "workspace": None, **conditions.options})
    declared = [f"`{name}`" for name in setup.options.writes or ()]
    return Arm(
        name=source.name,
        setup=_capped(setup),
        run_task=run_task,
        fingerprint=source.fingerprint,
        writes=(*declared, *_other_writes(setup, named=bool(declared))),
    )


def _other_writes(setup: Setup, *, named: bool) -> list[str]:
    expected = ["the write that the job expects"] if setup.options.expect_write and not named else []
    return expected + (["changes to the workspace"] if setup.workspace else [])


def _capped(setup: Setup) -> Setup:
    seconds = setup.options.max_seconds or _TRIAL_SECONDS
    return replace(setup, options=msgspec.structs.replace(setup.options, max_seconds=seconds))
