"""The public names, read from the code: Python, events, settings, variables, rules, flags and routes."""

import argparse
import dataclasses
import inspect
import re
import tomllib
from pathlib import Path
from typing import Literal, get_args, get_origin

import msgspec

import loudly
from loudly import settings
from loudly.cli.main import COMMANDS, _help, parser_of
from loudly.importers.builder import RunBuilder
from loudly.importers.files.json_stream import Record
from loudly.importers.source import Source
from loudly.outlets.alerts.alert import Alert, AlertStep
from loudly.rules.facts import Facts
from loudly.rules.registry import RULES
from loudly.store.folder import FolderStore
from loudly.studies.known_answers import KnownTask
from loudly.trace import events
from loudly.trace.findings import NotChecked, Waste
from loudly.web.app import create_app

_PACKAGE = Path(loudly.__file__).parent
_PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
_PROTOCOLS = {"__call__", "__enter__", "__exit__"}
# What a user's code is handed, and never has to import.
_HANDED = (Alert, AlertStep, NotChecked, Waste, events.ToolSpec, events.StepError)
# Plug-ins share these classes with loudly's own rules and importers. Only these members are promised.
_PROMISED = {
    loudly.Rule: {"name", "severity", "run", "report"},
    Facts: {"start", "tools", "answer", "call"},
    Source: {"name", "head", "items", "text"},
    Record: {"value"},
}
# The doctor sets this one for itself.
_PRIVATE_VARIABLES = {"LOUDLY_DOCTOR_CANARY"}


def names():
    """Each fact as a heading and a line."""
    sections = {
        "Python": [
            line for name in loudly.__all__ for line in _python(f"loudly.{name}", getattr(loudly, name))
        ],
        "Python: for plug-ins": _python(f"{RunBuilder.__module__}.RunBuilder", RunBuilder),
        "Python: handed to users' code": [
            line for kind in (*_HANDED, Facts, Source, Record) for line in _members(kind.__name__, kind)
        ],
        "Events": _events(),
        "Settings": _settings(),
        "Environment": _variables(),
        "Rules": [
            f"{name}: {rule.severity}"
            for name, rule in RULES.items()
            if rule.__module__.startswith("loudly.")
        ],
        "Packaging": _packaging(),
        "HTTP": _routes(),
        "loudly": re.findall(r"(?<!\S)--?\w+", _help()),
    }
    sections |= {f"loudly {name}": _flags(parser_of(name)) for group in COMMANDS.values() for name in group}
    return {(heading, line) for heading, lines in sections.items() for line in lines}


def _is_ours(kind):
    return kind.__module__.startswith("loudly.") and Path(inspect.getfile(kind)).is_relative_to(_PACKAGE)


def _python(name, value):
    yield from _signature(name, value)
    if inspect.isclass(value):
        if issubclass(value, BaseException):
            yield from (f"{name} is a kind of {base.__name__}" for base in value.__mro__[1:-2])
        yield from _members(name, value)


def _signature(name, function):
    """What a call needs, then a line for each option, so that a further option is only an addition."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    needed = []
    for place, each in enumerate(parameters, 1):
        # Annotations are left out: each version of Python prints them in its own way.
        text = str(each.replace(annotation=each.empty))
        if each.kind is each.VAR_KEYWORD or each.default is not each.empty:
            position = f", or as argument {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
            yield f"{name}(..., {text}){position}"
        else:
            needed.append(f"{text}=" if each.kind is each.KEYWORD_ONLY else text)
    yield f"{name}({', '.join(needed)})"


def _members(name, kind):
    members = set()
    for base in filter(_is_ours, kind.__mro__):
        members |= {*vars(base), *inspect.get_annotations(base)}
        members.update(re.findall(r"\bself\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(base)))
    public = {member for member in members if not member.startswith("_") or member in _PROTOCOLS}
    for member in public & _PROMISED.get(kind, public):
        if inspect.isfunction(value := getattr(kind, member, None)):
            yield from _signature(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}"


def _events():
    shared = events.Event.__struct_fields__
    yield from (f"*.{name}" for name in ("kind", *shared))
    for kind in get_args(events.AnyEvent):
        yield (tag := kind.__struct_config__.tag)
        for field in msgspec.structs.fields(kind):
            if field.name not in shared:
                yield f"{tag}.{field.name}"
                if get_origin(field.type) is Literal:
                    yield from (f"{tag}.{field.name} = {value}" for value in get_args(field.type))


def _settings():
    defaults = {}
    for group in msgspec.structs.fields(settings.Settings):
        defaults |= msgspec.structs.asdict(group.type())
    yield from (f"{key} = {value!r}" for key, value in defaults.items())
    yield from settings.merging._NO_OPTIONS
    yield from (f"review.{field.name}" for field in dataclasses.fields(KnownTask))


def _variables():
    code = "\n".join(path.read_text(encoding="utf-8") for path in _PACKAGE.rglob("*.py"))
    found = re.findall(r'"(LOUDLY_[A-Z_]+|[A-Z]+_API_KEY|HF_TOKEN)"', code)
    found += re.findall(r'environ\.get\("(\w+)"', code)
    found += [f"OTEL_EXPORTER_OTLP_{name}" for name in re.findall(r'\b_variable\("([A-Z_]+)"', code)]
    return set(found) - _PRIVATE_VARIABLES


def _packaging():
    project = tomllib.loads(_PYPROJECT.read_text(encoding="utf-8"))["project"]
    yield from (f"command {name}" for name in project["scripts"])
    yield from (f"extra {name}" for name in project["optional-dependencies"] if name not in ("dev", "bench"))
    for group, entries in project["entry-points"].items():
        yield from (f"entry point {group} {name}" for name in entries)


def _routes():
    for route in create_app(FolderStore(settings.store_folder())).routes:
        yield from (
            f"{route.path} {method}" for method in getattr(route, "methods", ["GET"]) if method != "HEAD"
        )


def _flags(parser):
    for action in parser._actions:
        if isinstance(action, argparse._HelpAction):
            continue
        value = action.metavar or ("CHOICE" if action.choices else action.dest.upper())
        shapes = {None: " {0}", 0: "", 2: " {0} {0}", "?": " [{0}]", "*": " [{0}...]", "+": " {0}..."}
        usage = shapes[action.nargs].format(value)
        if isinstance(action, argparse._AppendAction):
            usage += ", repeatable"
        if action.option_strings and action.required:
            usage += ", required"
        if action.default is not None and action.default is not False:
            usage += f", by default {action.default}"
        for flag in action.option_strings or ["argument"]:
            yield flag + usage
            yield from (f"{flag}={choice}" for choice in action.choices or ())
