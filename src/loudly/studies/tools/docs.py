"""Checks tools as the model reads them, from their `ToolSpec`s and, where there is one, their source."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from loudly.studies.tools.names import confusable, singular, words
from loudly.studies.tools.source import SourceFacts
from loudly.trace.events import ToolSpec
from loudly.trace.findings import Severity

_EMPTY_WORDS = frozenset(
    singular(word)
    for word in re.findall(
        r"\w+",
        """a an the this that it its is of for to and or with some any given use used tool function helper
        utility agent do does get gets handle process return run stuff thing something data info information
        input output value parameter param argument arg string str result todo tbd fixme xxx description here
        useful""",
    )
)
# As an argument's whole name, these say nothing of what to pass.
_UNCLEAR_NAMES = frozenset(
    {"id", "date", "time", "mode", "type", "kind", "format", "option", "filter", "key", "flag", "status"}
)
_RESULT = re.compile(r"\b(?:return|give|yield|output|result|provide)s?\b", re.I)
_SHAPE = re.compile(
    r"\b(?:keys?|fields?|columns?|mapping|maps?|keyed)\b|[{`]|\w_\w|['\"]\w+['\"]|\w, \w"
    r"|\b(?:dict|dictionary|dicts|object|objects) (?:with|of|from|containing)\b",
    re.I,
)
_PACKED = re.compile(
    r"\b(?:returns?|gives?|outputs?)\b(?:(?!\b(?:from|of|in|for|not|if|whether)\b)[^.\n]){0,50}?"
    r"\b(?:json|csv|dict|dictionary|(?:comma|pipe|tab|semicolon)[- ](?:separated|delimited))\b"
    r"(?! (?:file|path|key))|\b(?:as|in) (?:an? )?json(?: string| format)?\s*(?:\.|$)(?<!file\.)",
    re.I,
)
_WRITES = re.compile(r"\b(?:save|write|store|export|send|post|upload)s?\b", re.I)
_ERROR_TEXT = re.compile(
    r"(?<!never )(?<!not )\b(?:returns?|or|otherwise) (?:an? )?(?:error (?:message|string)|['\"`]error)", re.I
)


@dataclass(frozen=True)
class Problem:
    tool: str
    check: str
    message: str
    # The change to make.
    help: str
    severity: Severity = "warning"
    argument: str | None = None
    file: str | None = None
    line: int | None = None


def check_tools(specs: Iterable[ToolSpec], facts: Mapping[str, SourceFacts] | None = None) -> list[Problem]:
    """The problems of tools that one model sees together. `facts` goes by tool name."""
    tools = {spec.name: spec for spec in specs if spec.role is None}
    namesakes = {group[0]: group[1:] for group in confusable(tools)}
    problems = []
    for name, spec in tools.items():
        source = (facts or {}).get(name)
        found = list(_description(spec))
        # The prompt gives every managed agent the same arguments and result.
        if not spec.is_agent:
            for argument, about in spec.inputs.items():
                found += (replace(each, argument=argument) for each in _argument(spec, argument, about))
            found += [*_result(spec, source), *_errors(spec, source)]
        if others := namesakes.get(name):
            message = f"`{name}` is easy to confuse with {_listed(others)}"
            change = "Merge them, or rename them for what sets each apart, as in `get_x_by_id` and `list_xs`."
            found.append(Problem(name, "confusable-names", message, change))
        problems += [replace(p, file=source.file, line=p.line or source.line) if source else p for p in found]
    return problems


def _description(spec: ToolSpec) -> Iterator[Problem]:
    name = spec.name
    change = "Say what it does, when to use it and what it returns."
    if not spec.description.strip():
        yield Problem(name, "missing-description", f"`{name}` has no description", change, "error")
    elif not _informative_words(spec.description, name):
        message = f'the description of `{name}` adds nothing to its name: "{spec.description.strip()}"'
        yield Problem(name, "vague-description", message, change)


def _argument(spec: ToolSpec, name: str, about: dict[str, Any]) -> Iterator[Problem]:
    tool, text, kind = spec.name, str(about.get("description") or "").strip(), about.get("type")
    change = f"Say what `{name}` means and what form or unit it takes, with an example value."
    if not text:
        # A plain function describes its arguments in its docstring.
        if "description" in about or name not in re.findall(r"\w+", spec.description):
            yield Problem(tool, "missing-description", f"`{name}` has no description", change, "error")
    elif not _informative_words(text) or (
        not _informative_words(text, name) and _needs_form(name, text, kind)
    ):
        message = f'the description of `{name}` does not say what to pass: "{text}"'
        yield Problem(tool, "vague-description", message, change)
    if kind == "any":
        change = f"Give `{name}` the one type that the tool expects, such as `str` or `list[str]`."
        yield Problem(tool, "any-type", f"`{name}` has the type `any`", change)
    choices = about.get("enum")
    shown = f"{text} {spec.description}".lower()
    if isinstance(choices, list) and (hidden := [c for c in choices if c and str(c).lower() not in shown]):
        message = f"a CodeAgent's prompt leaves out the choices of `{name}`"
        change = f"Name {_listed(hidden)} in the description of `{name}`, and not as `(choices: ...)`."
        yield Problem(tool, "hidden-choices", message, change)


def _needs_form(name: str, text: str, kind: object) -> bool:
    """`The city name` is enough for `city`, but `The date` leaves the format to a guess."""
    parts = words(name)
    unclear = not parts or len(name) <= 2 or singular(parts[-1]) in _UNCLEAR_NAMES
    return unclear or kind in ("object", "any") or words(text) == parts


def _result(spec: ToolSpec, source: SourceFacts | None) -> Iterator[Problem]:
    """At most one problem, since one change mends the result."""
    name, text, kind = spec.name, spec.description, spec.output_type
    lost = source.returns_doc if source and _informative_words(source.returns_doc, text) else ""
    says_packed = any(
        _PACKED.search(sentence) and not _WRITES.search(sentence)
        for sentence in (*re.split(r"(?<=\.)\s", text), f"Returns {lost}")
    )
    if source and (packed := source.packed):
        data = f"a dict with {_listed(packed.fields)}" if packed.fields else "the dict or list itself"
        message = f"`{name}` packs its data into a string with {packed.how}, so the agent must parse it"
        change = f"Return {data}, declare that type, and name the fields in the description."
        yield Problem(name, "structured-string", message, change, line=packed.line)
    elif spec.output_schema:
        return
    elif kind == "string" and says_packed:
        message = f"`{name}` is documented to return structured data, and its type is `string`"
        change = "Return a dict or a list, declare that type, and name the fields in the description."
        yield Problem(name, "structured-string", message, change)
    elif kind == "any":
        change = "Declare one result type, such as `dict`. A union like `str | dict` is shown as `any`."
        yield Problem(name, "any-type", f"the result of `{name}` has the type `any`", change)
    elif _is_described(spec, source):
        return
    elif lost:
        message = f"the model never sees the Returns section of `{name}`: smolagents drops it"
        yield Problem(name, "hidden-returns", message, f'Move it into the description, above Args: "{lost}"')
    elif kind in ("object", "array"):
        fields = _listed(source.keys) if source and source.keys else "its fields or items"
        message = f"`{name}` returns an {kind}, and the model is not told what is in it"
        change = f"Name {fields} in the description, or set `output_schema`."
        yield Problem(name, "undescribed-result", message, change)


def _is_described(spec: ToolSpec, source: SourceFacts | None) -> bool:
    text = spec.description
    if spec.output_type not in ("object", "array"):
        return bool(_RESULT.search(text)) or len(_informative_words(text, spec.name)) >= 3
    if source and source.keys:
        said = set(words(text))
        return 2 * sum(said.issuperset(words(key)) for key in source.keys) >= len(source.keys)
    items = spec.output_type == "array" and re.search(r"\b(?:returns?|lists?)\b", text, re.I)
    return bool(_SHAPE.search(text) or (items and _informative_words(text, f"{spec.name} list")))


def _errors(spec: ToolSpec, source: SourceFacts | None) -> Iterator[Problem]:
    lines = source.error_lines if source else ()
    if lines or (spec.output_type == "string" and _ERROR_TEXT.search(spec.description)):
        places = f" ({len(lines)} places)" if len(lines) > 1 else ""
        message = f"`{spec.name}` returns errors as strings{places}, which the agent's code takes for results"
        change = "Raise an exception that says what was wrong and what to pass instead."
        yield Problem(spec.name, "error-string", message, change, line=lines[0] if lines else None)


def _informative_words(text: str, known: str = "") -> set[str]:
    """Those that are neither filler nor in `known`."""
    return set(map(singular, words(text))) - set(map(singular, words(known))) - _EMPTY_WORDS


def _listed(names: Sequence[object]) -> str:
    return ", ".join(f"`{name}`" for name in names)
