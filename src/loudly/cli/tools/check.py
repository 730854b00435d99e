"""`loudly tools FILE.py:NAME`: checks tools before any run."""

import argparse
import re
from dataclasses import asdict, replace

from loudly.cli.output import complain, note, print_json, use_color
from loudly.render.markdown import literal, prose
from loudly.render.places import project_path
from loudly.render.text import one_line, paint, plural
from loudly.studies.tools.docs import Problem, check_tools
from loudly.studies.tools.source import source_facts


def run(args: argparse.Namespace) -> int:
    from loudly.adapters.loading import LoadError
    from loudly.adapters.smolagents.tool_sources import FoundTool, find_toolsets

    loose: list[FoundTool] = []
    toolsets = [loose]
    unreadable = []
    for place in args.sources:
        try:
            found = find_toolsets(place)
        except LoadError as error:
            complain(str(error))
            unreadable.append({"source": place, "reason": str(error).removeprefix(f"{place}: ")})
            continue
        toolsets += found.held
        # A namesake from another file gets a set of its own, so that both are checked.
        taken = {tool.spec.name for tool in loose}
        for tool in found.loose:
            if tool.spec.name in taken:
                toolsets.append([tool])
            else:
                loose.append(tool)
                taken.add(tool.spec.name)
    problems: list[Problem] = []
    for tools in toolsets:
        facts = {t.spec.name: source_facts(t.source.file, t.source.function) for t in tools if t.source}
        problems += check_tools([tool.spec for tool in tools], facts)
    problems = [
        replace(each, file=each.file and project_path(each.file).as_posix())
        for each in dict.fromkeys(problems)
    ]
    names = list(dict.fromkeys(tool.spec.name for tools in toolsets for tool in tools))
    for name in dict.fromkeys(tool.spec.name for tools in toolsets for tool in tools if tool.unread):
        note(f"the source of `{name}` cannot be read, so only its description and types were checked")

    summary = f"Checked {plural(len(names), 'tool')}: "
    summary += f"{plural(len(problems), 'problem')}." if problems else "no problems."
    if unreadable:
        summary += f" Could not read {plural(len(unreadable), 'source')}."
    if args.format == "json":
        print_json({"tools": names, "problems": list(map(asdict, problems)), "unreadable": unreadable})
    elif args.format == "markdown":
        print(_markdown(problems, summary))
    else:
        print(*map(_text, problems), summary, sep="\n\n")
    return 2 if unreadable else int(any(each.severity in ("error", args.fail_on) for each in problems))


def _text(problem: Problem) -> str:
    title = paint(f"{problem.severity}[{problem.check}]", problem.severity, use_color())
    place = f"{problem.tool}, {problem.file}:{problem.line}" if problem.file else problem.tool
    return f"{title}: {one_line(problem.message)}\n  --> {one_line(place)}\nhelp: {one_line(problem.help)}"


def _markdown(problems: list[Problem], summary: str) -> str:
    lines = ["# Tool check", "", summary]
    by_tool: dict[str, list[Problem]] = {}
    for problem in problems:
        by_tool.setdefault(problem.tool, []).append(problem)
    for tool, own in by_tool.items():
        lines += ["", f"## {literal(tool)}", ""]
        for each in own:
            place = f" at {literal(f'{each.file}:{each.line}')}" if each.file else ""
            lines.append(f"- [ ] **{each.check}** ({each.severity}){place}: {_prose(each.message)}")
            lines.append(f"  - Change: {_prose(each.help)}")
    return "\n".join(lines)


def _prose(text: str) -> str:
    """A closing quotation is a tool's own words, and becomes code."""
    quoted = re.fullmatch(r'([^"]*)"(.*)"', one_line(text))
    return f"{prose(quoted[1])} {literal(quoted[2])}" if quoted else prose(text)
