"""The parts of the manual that are written from the code.

A page marks each with `<!-- generated: NAME -->` and `<!-- end -->`, where NAME is a key of `PARTS`.
"""

import argparse
import re
from inspect import getdoc
from pathlib import Path
from typing import get_args

import msgspec
from doc_pages import GENERATED, ROOT

from loudly.cli.main import COMMANDS, parser_of
from loudly.importers.registry import FORMATS, importer
from loudly.rules.registry import RULES, rule_page, rule_summary
from loudly.settings import Options, Outlets, Privacy
from loudly.settings.keywords import RunOptions
from loudly.trace.events import AnyEvent, Event

# The titles of argparse groups that are described once, and linked to from each command.
SHARED_GROUPS = ("filters", "rules", "agent", "model", "sandbox", "recording")
# The page describes these in its own words.
COMMON_FLAGS = ("--help", "--format", "--from", "--store", "--fail-on")

# By command, the objects inside its JSON whose keys are listed too.
JSON_OBJECTS = {
    "diff": ("steps[]", "steps[].fields[]", "findings"),
    "replay": ("difference",),
    "tools": ("tools[]", "tools[].habits[]"),
    "tools FILE.py": ("problems[]",),
    "trend": ("overall",),
    "review": ("review",),
    "review --run": ("tasks[]",),
    "review --due": ("due[]",),
    "review --lessons": ("lessons[]",),
    "fit": ("jobs[]",),
    "fit --prompts": ("jobs[]",),
    "compare": ("arms[]",),
}
# The page describes these once, for all commands.
COMMON_KEYS = ("unreadable", "skipped", "undated_runs")


def regenerated(text):
    return GENERATED.sub(
        lambda part: f"<!-- generated: {part[1]} -->\n{PARTS[part[1]]()}\n<!-- end -->", text
    )


def options():
    fields = [field for group in (Options, Privacy, Outlets) for field in msgspec.structs.fields(group)]
    defaults = {field.name: field.default for field in fields if isinstance(field.default, int | str)}
    rows = [
        (
            f"`{name}`",
            f"`{defaults[name]!r}`".replace("'", '"') if name in defaults else "",
            get_args(kind)[1],
        )
        for name, kind in RunOptions.__annotations__.items()
    ]
    return _table(("Option", "Default", "Meaning"), rows)


def commands():
    parts = []
    for job, names in COMMANDS.items():
        parts += [f"## {job}", *map(_command, names)]
    return "\n\n".join(parts)


def shared_flags():
    groups = {group.title: group for group in parser_of("run")._action_groups}
    groups |= {group.title: group for group in parser_of("check")._action_groups}
    return "\n\n".join(f"### {title.capitalize()}\n\n{_flags(groups[title])}" for title in SHARED_GROUPS)


def rules():
    parts = []
    for name in RULES:
        heading, *rest = re.split(r"\n\n### (.+)\n\n", rule_page(name).strip())
        section = dict(zip(rest[::2], rest[1::2], strict=True))
        parts += [heading.partition("\n")[0], f"**{rule_summary(name)}**"]
        parts += [section["What it finds"].partition("\n\n")[0], _example(section["Example"])]
        parts.append(f"*Remedy:* {section['Remedy']}")
    return "\n\n".join(parts)


def formats():
    rows = []
    for name in FORMATS:
        module = importer(name)
        reads, *rest = _paragraphs(module)
        lacks = [each.removeprefix("Cannot show: ") for each in rest if each.startswith("Cannot show: ")]
        path = Path(module.__file__).relative_to(ROOT).as_posix()
        rows.append((f"[`{name}`](../{path})", reads, "".join(lacks).removesuffix(".")))
    return _table(("`--from`", "Reads", "Cannot show"), rows)


def events():
    rows = []
    for event in get_args(AnyEvent):
        fields = [name for name in event.__struct_fields__ if name not in Event.__struct_fields__]
        shown = [name for name in fields if not re.search(r"hash|hints", name)]
        rows.append((f"`{event.__struct_config__.tag}`", _paragraphs(event)[0], _listed(shown)))
    return _table(("`kind`", "Meaning", "Fields"), rows)


def json_keys():
    sections = (ROOT / "tests/surface/json.txt").read_text(encoding="utf-8").split("# loudly ")[1:]
    pinned = dict(section.split("\n", 1) for section in sections)
    return "\n".join(f"- `{name}`: {_keys(pinned[name], '', inner)}" for name, inner in JSON_OBJECTS.items())


PARTS = {part.__name__: part for part in (options, commands, shared_flags, rules, formats, events, json_keys)}


def _keys(pinned, path, inner):
    keys = []
    for key in re.findall(rf"(?m)^{re.escape(path)}\.(\w+)(?::|$)", pinned):
        opened = [f".{each}" for each in inner if f".{each}".removesuffix("[]") == f"{path}.{key}"]
        if key not in COMMON_KEYS:
            keys.append(f"`{key}`" + "".join(f" ({_keys(pinned, each, inner)})" for each in opened))
    return ", ".join(keys)


def _command(name):
    parser = parser_of(name)
    usage = " ".join(["loudly", name, *map(_operand, parser._get_positional_actions())])
    summary = f"`{usage}`: {parser.description}"
    formats = getattr(parser._option_string_actions.get("--format"), "choices", ())
    if further := [each for each in formats if each not in ("text", "json")]:
        summary += f" Further formats: {_listed(further)}."
    titled = {group.title: group for group in parser._action_groups[2:]}
    if shared := [f"[{title}](#{title})" for title in titled if title in SHARED_GROUPS]:
        summary += f" Shared flags: {', '.join(shared)}."
    parts = [f"### {name}", summary, _flags(parser._optionals)]
    for title, group in titled.items():
        if title not in SHARED_GROUPS:
            parts += [f"{title.capitalize()}:", _flags(group)]
    return "\n\n".join(filter(None, parts))


def _operand(action):
    return {"*": "[{} ...]", "?": "[{}]"}.get(action.nargs, "{}").format(action.metavar)


def _flags(group):
    lines = []
    for action in group._group_actions:
        if action.option_strings and not {*action.option_strings} & {*COMMON_FLAGS}:
            value = (
                ""
                if action.nargs == 0
                else argparse.HelpFormatter("")._format_args(action, action.dest.upper())
            )
            spelled = f"{', '.join(action.option_strings)} {value}".strip()
            lines.append(f"- `{spelled}`: {action.help.replace('%%', '%')}")
    return "\n".join(lines)


def _example(text):
    return text if text.startswith("```") else f"*Example:* {text}"


def _paragraphs(documented):
    return [" ".join(each.split()) for each in getdoc(documented).split("\n\n")]


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _table(titles, rows):
    head, *body = (f"| {' | '.join(row)} |" for row in (titles, *rows))
    return "\n".join([head, "|---" * len(titles) + "|", *body])
