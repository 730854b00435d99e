"""Drafts a plain Python script from the runs of a fixed job."""

import ast
import re
from dataclasses import dataclass, field

from loudly.studies.fit.script.code import ANSWER, written_expressions
from loudly.studies.fit.script.examples import MISSING, Example, common_examples, value_or_missing
from loudly.studies.fit.script.source import MODULES, is_name, literal
from loudly.studies.fit.script.wiring import Column, Wiring, is_redacted
from loudly.trace.run import Run

_WIDTH = 100
_VERB = r"^(get|fetch|find|read|load|lookup|look_up|list)_(?=[A-Za-z])"


@dataclass
class Draft:
    examples: list[Example]
    left_out: list[dict[str, str]]
    # None when no run can serve.
    source: str | None = None
    # Each parameter's value in each example.
    parameters: dict[str, Column] = field(default_factory=dict)
    derives_answer: bool = False
    # What a person must still look at.
    notes: list[str] = field(default_factory=list)


def draft_script(job: str, runs: list[Run]) -> Draft:
    draft = Draft(*common_examples(runs))
    examples = draft.examples
    if not examples:
        return draft
    wiring = Wiring([example.run.start.task for example in examples])
    written = [written_expressions(example) for example in examples]
    calls = []
    for place, tool in enumerate(examples[0].tools):
        recorded = [example.calls[place].arguments for example in examples]
        arguments = {}
        for key in dict.fromkeys(key for named in recorded for key in named):
            column = [value_or_missing(named.get(key, MISSING)) for named in recorded]
            name_hint = f"{tool}_input" if key.isdigit() else key
            arguments[key] = wiring.argument(
                name_hint, column, [found.get((place, key)) for found in written]
            )
        optional = {key for key in arguments if any(key not in named for named in recorded)}
        calls.append((tool, _arguments(arguments, optional)))
        name = wiring.names.new(re.sub(_VERB, "", tool) if re.match(_VERB, tool) else f"{tool}_result")
        wiring.add_result(name, [example.result(place) for example in examples])
    answers = [example.answer for example in examples]
    answer = wiring.answer(answers, [found.get(ANSWER) for found in written])
    draft.derives_answer, draft.parameters = answer is not None, wiring.parameters
    draft.notes = _notes(draft, wiring)
    draft.source = _source(job, draft, calls, wiring.results, answer or wiring.results[-1])
    return draft


def _arguments(arguments: dict[str, str], optional: set[str]) -> list[str]:
    positional: list[str] = []
    named: list[str] = []
    for key, source in arguments.items():
        if key in optional:
            named.append(f"**({{}} if {source} is None else {{{literal(key)}: {source}}})")
        elif key == str(len(positional)):
            positional.append(source)
        else:
            named.append(f"{key}={source}" if is_name(key) else f"**{{{literal(key)}: {source}}}")
    return positional + named


def _notes(draft: Draft, wiring: Wiring) -> list[str]:
    notes = []
    if len(draft.examples) == 1:
        notes.append("One run cannot show what varies, so its values are kept as constants.")
    for tool in dict.fromkeys(tool for example in draft.examples for tool in example.polled):
        notes.append(f"The runs poll {tool!a}, and the script asks once: add the wait.")
    if wiring.has_doubtful_literal and len(draft.examples) > 1:
        notes.append("A result never varied, so a literal argument after it may really come from it.")
    for name, column in draft.parameters.items():
        if is_redacted(column):
            notes.append(f"`{name}` was redacted in the runs: pass the real value.")
        elif all(value is not MISSING for value in column) and not wiring.in_tasks(column):
            notes.append(f"`{name}` is not always in the task's text: the model may have worked it out.")
    if not draft.derives_answer:
        notes.append("The answer could not be derived, so the last result is returned.")
    return notes


def _source(job: str, draft: Draft, calls: list[tuple[str, list[str]]], names: list[str], answer: str) -> str:
    expressions = [answer, *(f"call({', '.join(arguments)})" for _, arguments in calls)]
    used = {n.id for source in expressions for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Name)}
    lines = [f'"""Drafted by `loudly fit` from {len(draft.examples)} of the job\'s runs."""', ""]
    if imports := [f"import {module}" for module in MODULES if module in used]:
        lines += [*imports, ""]
    parameters = [name + _annotation(column) for name, column in draft.parameters.items()]
    lines += [f"JOB = {literal(job)}", "", ""]
    lines += _wrapped("", "def run", ["tools", *(["*", *parameters] if parameters else [])], ":")
    lines.append('    """`tools` is a module or an object that has the job\'s tools as attributes."""')
    lines += [f"    # {note}" for note in draft.notes]
    for (tool, arguments), name in zip(calls, names, strict=True):
        function = f"tools.{tool}" if is_name(tool) else f"getattr(tools, {literal(tool)})"
        lines += _wrapped("    ", f"{name} = {function}" if name in used else function, arguments, "")
    return "\n".join([*lines, f"    return {answer}", ""])


def _annotation(column: Column) -> str:
    kinds = {type(value) for value in column if value is not MISSING}
    plain = len(kinds) == 1 and kinds <= {str, int, float, bool, list, dict}
    annotation = f": {kinds.pop().__name__}" if plain else ""
    if any(value is MISSING for value in column):
        return f"{annotation} | None = None" if plain else "=None"
    return annotation


def _wrapped(indent: str, head: str, items: list[str], tail: str) -> list[str]:
    line = f"{indent}{head}({', '.join(items)}){tail}"
    if len(line) <= _WIDTH:
        return [line]
    return [f"{indent}{head}(", *(f"{indent}    {item}," for item in items), f"{indent}){tail}"]
