"""What `run` and `resume` share: their flags, the agent that these describe, and following it to its end."""

import argparse
from collections.abc import Callable
from typing import Any

from loudly.cli import agent_flags, flags
from loudly.cli.output import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_format(parser)
    flags.add_fail_on(parser)
    group = parser.add_argument_group("agent")
    group.add_argument(
        "--agent", metavar="FILE.py:NAME", help="your own agent, or a function that returns one"
    )
    agent_flags.add_building(group)
    agent_flags.add_model(parser)
    agent_flags.add_sandbox(parser)
    agent_flags.add_watch(parser)
    parser.epilog = (
        "Exits 1 on a stop or another error, and 2 on wrong usage, a refusal or a run that crashed."
    )


def checked_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `watch`. A slip in the flags is told here, before smolagents is loaded."""
    if not args.model and not args.agent:
        raise UsageError("name a model with --model NAME, or your own agent with --agent FILE.py:NAME")
    if args.agent and args.tools:
        raise UsageError("an --agent brings its own tools: leave out --tools")
    return agent_flags.watch_options(args)


def guarded_agent(args: argparse.Namespace, options: dict[str, Any], default_job: str) -> Any:
    from loudly.adapters.smolagents import launching

    sandbox = agent_flags.sandbox_options(args)
    agent = _agent(args, sandbox)
    launching.adjust(agent, max_steps=args.max_steps, short_prompt=args.short_prompt)
    launching.guard(agent, options, sandbox, default_job)
    return agent


def follow(agent: Any, work: Callable[[], Any], args: argparse.Namespace) -> int:
    """Returns the exit code."""
    from loudly.cli.ending import tell
    from loudly.cli.progress import perform

    return tell(perform(agent, work), args.format, args.fail_on)


def _agent(args: argparse.Namespace, sandbox: dict[str, Any]) -> Any:
    from loudly.adapters.smolagents.executor import Sandbox
    from loudly.adapters.smolagents.launching import code_agent
    from loudly.adapters.smolagents.loading import load_agent, load_tools
    from loudly.adapters.smolagents.models import make_model

    choice = agent_flags.model_choice(args)
    if args.agent:
        own = load_agent(args.agent)
        if choice:
            own.model = make_model(choice)
        return own
    assert choice is not None
    # The model comes last: it may take minutes to load, and the rest can refuse at once.
    Sandbox(**sandbox).cleanup()
    tools = [tool for spec in args.tools or () for tool in load_tools(spec)]
    return code_agent(make_model(choice), tools)
