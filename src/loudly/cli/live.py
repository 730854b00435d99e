"""What `run` and `resume` share: their flags, the agent that these describe, and following it to its end."""

import argparse
import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from loudly.cli import agent_flags, flags
from loudly.cli.output import UsageError, print_json, use_color
from loudly.render.documents import report_document, runs_document
from loudly.render.nudges import format_nudge
from loudly.render.terminal import format_figures, format_finding, format_verdict
from loudly.render.text import safe, short_id
from loudly.trace.printing import safe_str

if TYPE_CHECKING:
    from loudly.adapters.smolagents.launching import Ending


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


def confined_agent(args: argparse.Namespace, options: dict[str, Any], default_job: str) -> Any:
    from loudly.adapters.smolagents import launching

    sandbox = agent_flags.sandbox_options(args)
    agent = _agent(args, sandbox)
    launching.set_steps_and_prompt(agent, max_steps=args.max_steps, short_prompt=args.short_prompt)
    launching.watch_and_confine(agent, options, sandbox, default_job)
    return agent


def follow(agent: Any, work: Callable[[], Any], args: argparse.Namespace) -> int:
    """Returns the exit code."""
    from loudly.cli.progress import run_with_progress

    ending = run_with_progress(agent, work)
    _print_ending(ending, args.format)
    if ending.report.outcome in ("crashed", "interrupted"):
        return 2
    return flags.exit_code(ending.report.findings, args.fail_on)


def _print_ending(ending: "Ending", output_format: str) -> None:
    """The answer goes to stdout, and the verdict and findings to stderr."""
    report, color = ending.report, use_color() and sys.stderr.isatty()
    lines = [f"\n{format_finding(finding, ending.run, color=color)}" for finding in report.findings]
    lines += [
        "",
        *map(format_nudge, report.nudges),
        format_verdict(report, color=color),
        format_figures(report),
    ]
    if report.path.is_file():
        lines[-1] += f": loudly show {short_id(report.id)}"
    print(*lines, sep="\n", file=sys.stderr, flush=True)
    if output_format == "json":
        print_json(runs_document([report_document(report) | {"answer": _as_json(ending.answer)}]))
    elif ending.answer is not None:
        print(safe(safe_str(ending.answer)))


def _as_json(answer: Any) -> Any:
    try:
        return json.loads(json.dumps(answer, allow_nan=False, default=safe_str))
    except (TypeError, ValueError, RecursionError):
        return safe_str(answer)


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
