"""Flags of the commands that run agents: the model, the sandbox, and the options of `watch`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loudly import settings
from loudly.cli import flags
from loudly.cli.output import UsageError

if TYPE_CHECKING:
    from loudly.adapters.smolagents.models import ModelChoice

RECORDING = ("workspace", "stop", "nudges", "on_stop", "stop_scope", "redact", "hashes_only")
# By flag: the keyword of `Sandbox`.
SANDBOX = {
    "imports": "imports",
    "readable": "readable",
    "step_seconds": "max_seconds",
    "max_memory_mb": "max_memory_mb",
    "unconfined": "unconfined",
}


def add_building(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add(
        "--tools",
        action="append",
        metavar="FILE.py",
        help="with --model: build a CodeAgent from the tools in this file or module; repeatable",
    )
    add(
        "--max-steps",
        type=flags.positive,
        metavar="N",
        help="the most steps to take (default: the agent's own, else 20)",
    )
    add("--short-prompt", action="store_true", help="a system prompt of a few lines, for small models")


def job_of(spec: str) -> str:
    """The name of the file or module in `FILE.py:NAME`."""
    return Path(spec).name.partition(":")[0].removesuffix(".py")


def add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--model", metavar="NAME", help="the provider's name for the model, or FILE.py:NAME for your own")
    add("--provider", choices=("openai", "hf", "transformers"), help="where it runs (default: openai)")
    add("--api-base", metavar="URL", help="the endpoint, such as http://localhost:8000/v1")
    add(
        "--api-key-env",
        metavar="VARIABLE",
        help="the variable with the key (default: OPENAI_API_KEY, or HF_TOKEN)",
    )
    add(
        "--model-option",
        type=_option,
        action="append",
        metavar="KEY=VALUE",
        help="a keyword of the model, such as temperature=0; repeatable",
    )


def model_choice(args: argparse.Namespace) -> "ModelChoice | None":
    """None when no model was named."""
    if not args.model:
        if args.provider or args.api_base or args.api_key_env or args.model_option:
            raise UsageError("--provider, --api-base, --api-key-env and --model-option need --model")
        return None
    from loudly.adapters.smolagents.models import ModelChoice

    return ModelChoice(
        name=args.model,
        provider=args.provider,
        api_base=args.api_base,
        key_variable=args.api_key_env,
        options=dict(args.model_option or ()),
    )


def add_sandbox(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sandbox").add_argument
    add(
        "--imports",
        type=flags.names,
        action="extend",
        metavar="MODULE,...",
        help="more modules to allow; * for all",
    )
    add(
        "--readable",
        action="append",
        metavar="DIR",
        help="a further folder that the code may read; repeatable",
    )
    add("--step-seconds", type=flags.seconds, metavar="S", help="the cap on one step's code (default: 30)")
    add("--max-memory-mb", type=flags.positive, metavar="N", help="the cap on memory (default: 2048)")
    add("--unconfined", action="store_const", const=True, help="run code with no guard; the run records it")


def sandbox_options(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as keywords of `Sandbox`."""
    return {key: getattr(args, flag) for flag, key in SANDBOX.items() if getattr(args, flag) is not None}


def add_watch(parser: argparse.ArgumentParser) -> None:
    """The options of `watch`, but for sending and alerts, which come from the settings."""
    group = parser.add_argument_group("recording")
    flags.add_job(group, "groups runs (default: the agent's name, else its file's)")
    flags.add_tag(group, "a tag to find the run by; repeatable")
    add = group.add_argument
    add("--workspace", metavar="DIR", help="the code may change this folder, and changes are recorded")
    add("--stop", action=argparse.BooleanOptionalAction, help="--no-stop records and warns, but never stops")
    add("--nudges", type=int, metavar="N", help="warn the model N times before stopping (default: 0)")
    add(
        "--on-stop",
        choices=("raise", "answer"),
        help="with `answer`, a stopped run gives its best answer so far",
    )
    add("--stop-scope", choices=("run", "agent"), help="with `agent`, a managed agent is stopped alone")
    add(
        "--redact",
        action="append",
        metavar="REGEX",
        help="a further secret to keep out of the run file; repeatable",
    )
    add("--hashes-only", action=argparse.BooleanOptionalAction, help="store hashes and figures, no content")
    flags.add_watch_options(parser)


def watch_options(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as keywords of `watch`. Raises SettingsError for a wrong one."""
    settings.load({"redact": args.redact, "nudges": args.nudges})
    tags = {"tags": stated_tags(args)} if args.tag else {}
    return flags.watch_options(args) | flags.stated(args, ("job", *RECORDING)) | tags


def stated_tags(args: argparse.Namespace) -> dict[str, str]:
    return {key: value or "" for key, value in args.tag or ()}


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.isidentifier():
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    try:
        # Python's spelling too: as a string, "False" would count as true.
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return key, value
