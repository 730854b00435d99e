"""`loudly compare`: the same tasks on two or more designs, or two sets of runs that exist."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loudly import settings
from loudly.cli import agent_flags, flags
from loudly.cli.output import UsageError
from loudly.render.text import plural

if TYPE_CHECKING:
    from loudly.studies.compare.arms import Arm
    from loudly.studies.compare.tasks import Task

_TIMES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "arms",
        nargs="*",
        metavar="FILE.py:NAME",
        help="an agent, a function that returns one, or a function of the task. "
        "A single CodeAgent is compared with a ToolCallingAgent that has the same model and tools",
    )
    flags.add_format(parser)
    flags.add_save(parser)
    add = parser.add_argument_group("tasks", "By default, the [[review]] tables of the job.").add_argument
    add("--task", action="append", metavar="TEXT", help="a task; repeatable")
    add("--answer", action="append", metavar="TEXT", help="the right answer, one for each --task")
    add("--tasks", type=Path, metavar="FILE", help="tasks in TOML, JSON, JSON Lines or CSV")
    experiment = parser.add_argument_group("experiment")
    add = experiment.add_argument
    add(
        "--times",
        type=flags.positive,
        metavar="N",
        help=f"how often each agent runs each task (default: {_TIMES})",
    )
    add("--budget-tokens", type=flags.positive, metavar="N", help="the cap on all trials together")
    add("--budget-seconds", type=flags.seconds, metavar="S", help="the cap on all trials together")
    add("--yes", action="store_true", help="repeat write tools without asking")
    add("--fresh", action="store_true", help="start over instead of continuing an unfinished comparison")
    agent_flags.add_building(experiment)
    existing = parser.add_argument_group("runs that exist")
    add = existing.add_mutually_exclusive_group().add_argument
    add("--jobs", nargs=2, type=flags.name, metavar="JOB", help="compare the stored runs of two jobs")
    add("--runs", nargs=2, metavar="SOURCE", help="compare the runs in two files or folders")
    flags.add_from(existing)
    agent_flags.add_model(parser)
    agent_flags.add_sandbox(parser)
    agent_flags.add_watch(parser)
    parser.epilog = "Exits 0 whichever agent wins, and 2 on wrong usage or unreadable input."


def run(args: argparse.Namespace) -> int:
    options, tasks = agent_flags.watch_options(args), _given_tasks(args)
    if args.save:
        from loudly.cli.compare.report import check_saving

        # Now, and not after an hour of trials.
        check_saving(args.author)
    elif args.author is not None:
        raise UsageError("--author is for the write-up: add --save")
    if args.from_format and not args.runs:
        raise UsageError("--from needs --runs")
    if args.jobs or args.runs:
        from loudly.cli.compare.existing import compare_existing

        return compare_existing(args, tasks)
    arms = _arms(args, options)
    from loudly.cli.compare.trials import compare_trials

    return compare_trials(args, arms, tasks or _review_tasks(arms[0].setup.job), args.times or _TIMES)


def _given_tasks(args: argparse.Namespace) -> "list[Task]":
    from loudly.studies.compare import tasks

    if args.tasks and (args.task or args.answer):
        raise UsageError("give --tasks or --task, not both")
    return tasks.from_file(args.tasks) if args.tasks else tasks.from_flags(args.task or [], args.answer or [])


def _review_tasks(job: str) -> "list[Task]":
    from loudly.studies.compare.tasks import of_job

    if tasks := of_job(job):
        return tasks
    raise UsageError(f"`{job}` has no [[review]] table: give --task TEXT --answer TEXT, or --tasks FILE")


def _arms(args: argparse.Namespace, options: dict[str, Any]) -> "list[Arm]":
    specs, folder = args.arms, None
    if args.tools and not args.model:
        raise UsageError("--tools needs a model: name one with --model NAME")
    if not specs and not args.tools:
        specs, folder = [_agent_of(args.job)], settings.project_folder()
    from loudly.adapters.smolagents.launching import code_agent
    from loudly.adapters.smolagents.loading import load_tools
    from loudly.adapters.smolagents.models import make_model
    from loudly.studies.compare.arms import Conditions, Source, file_hash, make_arms, source_of

    sources = [source_of(spec, folder) for spec in specs]
    tools = [tool for spec in args.tools or () for tool in load_tools(spec)]
    choice = agent_flags.model_choice(args)
    model = make_model(choice) if choice else None
    if tools:
        files = [spec.partition(".py:")[0] + ".py" if ".py:" in spec else spec for spec in args.tools]
        fingerprint = repr([file_hash(file) if file.endswith(".py") else file for file in files])
        job = agent_flags.job_of(args.tools[0])
        sources.insert(0, Source("code-agent", job, fingerprint, build=lambda: code_agent(model, tools)))
    conditions = Conditions(
        options=options,
        sandbox=agent_flags.sandbox_options(args),
        model=model,
        max_steps=args.max_steps,
        short_prompt=args.short_prompt,
    )
    return make_arms(sources, conditions)


def _agent_of(job: str | None) -> str:
    from loudly.studies.known_answers import load_tasks

    named = {task.agent for task in load_tasks() if task.job == job and task.agent} if job else set()
    if len(named) == 1:
        return named.pop()
    cause = (
        f"the [[review]] tables of `{job}` name {plural(len(named), 'agent')}" if job else "nothing to run"
    )
    raise UsageError(f"{cause}: name a CodeAgent as FILE.py:NAME, or two sets of runs with --jobs or --runs")
