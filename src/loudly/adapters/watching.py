"""`watch` and `last_run`, for any framework. Only the adapter that an agent needs is imported."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

from loudly.adapters.base import Adapter, BaseWatcher
from loudly.recorder.setup import make_setup
from loudly.settings.keywords import RunOptions, takes_run_options
from loudly.trace.report import Report

if TYPE_CHECKING:
    from loudly.adapters.smolagents.executor import Sandbox
else:
    # So that `typing.get_type_hints(watch)` works without smolagents.
    Sandbox = Any

Agent = TypeVar("Agent")

# By the package and the name of a class that the framework's agents inherit from.
_ADAPTERS = {
    ("smolagents", "MultiStepAgent"): "loudly.adapters.smolagents.adapter",
    ("langgraph", "Pregel"): "loudly.adapters.langchain.graph",
    ("agents", "AgentBase"): "loudly.adapters.openai_agents",
    ("pydantic_ai", "Agent"): "loudly.adapters.pydantic_ai",
}


@takes_run_options
def watch(
    agent: Agent, *, job: str | None = None, sandbox: "bool | Sandbox" = False, **options: Unpack[RunOptions]
) -> Agent:
    """Record every run of an agent, and stop those that go wrong with `Tripped`.

    Takes an agent of smolagents, LangChain or LangGraph, the OpenAI Agents SDK or pydantic-ai. Use the agent
    that it returns, as before. To watch it again replaces its options. An option left out comes from
    `loudly.toml`, then from `pyproject.toml`. One that cannot work for the framework is refused.

    Args:
        job: Groups runs. By default the agent's name, else the script's.
        sandbox: True, or a `Sandbox`: run generated code confined, in managed agents too. Only smolagents.
    """
    package, module = _adapter_for(agent)
    name = getattr(agent, "name", None)
    # LangGraph gives its own name to a graph that has none.
    setup = make_setup(job or (None if name == "LangGraph" else name), **options)
    return cast(Agent, _load(package, module).attach(agent, setup, sandbox))


def last_run(agent: object) -> Report:
    """The report on a watched agent's latest run: its `id`, `path`, `outcome`, `findings` and figures.

    Of several runs at once, it is the last to start. For a sub-agent, it is the run that it was part of.
    """
    watcher = BaseWatcher.find(agent)
    if watcher is None:
        raise LookupError("This agent is not watched. Call loudly.watch(agent) before you run it.")
    if watcher.latest_run is None:
        raise LookupError("This agent has not run since it was watched.")
    return watcher.latest_run.report()


def _load(package: str, module: str) -> Adapter:
    """An adapter checks its framework as it is imported."""
    try:
        return cast(Adapter, import_module(module))
    except ImportError as error:
        raise ImportError(
            f"loudly cannot watch agents of this version of `{package}`: {error}. "
            "Install the version that loudly's docs/frameworks.md names."
        ) from error


def _adapter_for(agent: object) -> tuple[str, str]:
    """The framework's package, and the adapter's module."""
    # Not `type(agent)`: as with `isinstance`, a proxy counts as the agent that it wraps.
    for base in agent.__class__.__mro__:
        package = base.__module__.partition(".")[0]
        if module := _ADAPTERS.get((package, base.__name__)):
            return package, module
    frameworks = ", ".join(dict.fromkeys(package for package, _ in _ADAPTERS))
    raise TypeError(
        f"loudly.watch takes an agent of one of {frameworks}, not {type(agent).__name__}. "
        "For any other loop, use loudly.AgentTrace."
    )
