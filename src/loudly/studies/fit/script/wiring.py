"""Finds one expression that gives a value in every run.

A column holds that value, run by run. `written` holds the expression that each run's own code had for it.
"""

import ast
import copy
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from loudly.studies.fit.script.code import RESULT, VARIABLE
from loudly.studies.fit.script.examples import MISSING
from loudly.studies.fit.script.source import Names, container, literal, template, unparse
from loudly.trace.hashing import data_hash
from loudly.trace.redaction import REDACTED
from loudly.values import encode

Column = list[Any]
Parts = list[tuple[bool, str]]

_MAX_PATHS = 500
_MAX_DEPTH = 8


def fingerprint(value: Any) -> str:
    return "" if value is MISSING else data_hash(encode(value))


def _key(column: Column) -> tuple[str, ...]:
    return tuple(map(fingerprint, column))


def is_constant(column: Column) -> bool:
    return len(set(_key(column))) == 1


def is_redacted(column: Column) -> bool:
    return any(value is not MISSING and REDACTED in str(encode(value)) for value in column)


class Wiring:
    """What the script has at hand so far: its parameters, and the results of its calls."""

    def __init__(self, tasks: list[str]) -> None:
        self.names = Names()
        self.parameters: dict[str, Column] = {}
        self.results: list[str] = []
        self.has_doubtful_literal = False
        self._has_fixed_result = False
        self._tasks = tasks
        self._sources: dict[tuple[str, ...], tuple[str, Column]] = {}
        self._texts: list[tuple[str, Column]] = []

    def add_result(self, name: str, column: Column) -> None:
        self.results.append(name)
        if any(value is MISSING for value in column):
            return
        for source, part in islice(_paths(name, column, 0), _MAX_PATHS):
            self._sources.setdefault(_key(part), (source, part))
            self._has_fixed_result |= part is column and part[0] is not None and is_constant(part)
            if all(isinstance(value, str) for value in part):
                self._texts.append((source, part))

    def parameter(self, name_hint: str, column: Column) -> str:
        name = self.names.new(name_hint)
        self.parameters[name] = column
        if not is_redacted(column):
            self._sources.setdefault(_key(column), (name, column))
        return name

    def in_tasks(self, column: Column) -> bool:
        return all(
            str(value).lower() in task.lower() for value, task in zip(column, self._tasks, strict=True)
        )

    def argument(self, name_hint: str, column: Column, written: list[ast.expr | None]) -> str:
        source = self.derive(name_hint, column, written)
        if source and self._may_be_stale(source, column):
            self.has_doubtful_literal = True
        return source or self._container(name_hint, column) or self.parameter(name_hint, column)

    def answer(self, column: Column, written: list[ast.expr | None]) -> str | None:
        source = self.derive("answer", column, written)
        if source and self._may_be_stale(source, column):
            known = self._sources.get(_key(column))
            return known[0] if known else None
        return source

    def _may_be_stale(self, source: str, column: Column) -> bool:
        """A literal that a result holds, or a figure, may be fixed only because the results were."""
        if source != literal(column[0]) or isinstance(column[0], bool | None):
            return False
        if known := self._sources.get(_key(column)):
            return known[0] not in self.parameters
        has_figure = any(letter.isdigit() for letter in str(column[0]))
        return self._has_fixed_result and has_figure and not self.in_tasks(column)

    def derive(self, name_hint: str, column: Column, written: list[ast.expr | None]) -> str | None:
        if is_redacted(column) or any(value is MISSING for value in column):
            return None
        known = self._sources.get(_key(column))
        if is_constant(column):
            # A short constant can equal a part of a result by chance.
            if known and isinstance(column[0], str) and len(column[0]) > 5 and not self.in_tasks(column):
                return known[0]
            return self._as_written(name_hint, written) or literal(column[0])
        if known and known[0] in self.parameters:
            return known[0]
        if source := self._as_written(name_hint, written) or (known and known[0]):
            return source
        if all(isinstance(value, str) for value in column) and (
            parts := self._template(name_hint, column, 0)
        ):
            return template(parts)
        return self._converted(column)

    def _container(self, name_hint: str, column: Column) -> str | None:
        first = column[0]
        if type(first) not in (dict, list, tuple) or not first or is_constant(column):
            return None
        keys = list(first) if isinstance(first, dict) else list(range(len(first)))
        if any(type(value) is not type(first) or len(value) != len(first) for value in column):
            return None
        if isinstance(first, dict) and (
            literal(keys) is None or any(v.keys() != first.keys() for v in column)
        ):
            return None
        items = [
            (key if isinstance(key, str) else name_hint, [value[key] for value in column]) for key in keys
        ]
        if not any(self.derive(name, item, []) for name, item in items):
            return None
        return container(first, [self.argument(name, item, []) for name, item in items])

    def _as_written(self, name_hint: str, written: list[ast.expr | None]) -> str | None:
        """The agent's expression, if most runs have it. A literal in it may vary with the task."""
        trees = [copy.deepcopy(tree) for tree in written if tree and RESULT in ast.dump(tree)]
        if not trees:
            return None
        dumps = [ast.dump(tree) for tree in trees]
        shapes = [re.sub(r"Constant\(value=[^()]*\)", "", dump) for dump in dumps]
        holes = [_holes(tree) for tree in trees]
        names: dict[int, str] = {}
        tree = trees[0]
        if len(trees) == len(written) and len(set(shapes)) == len(set(map(len, holes))) == 1:
            columns = {id(nodes[0]): [node.value for node in nodes] for nodes in zip(*holes, strict=True)}
            name_hints = {id(node): getattr(node, VARIABLE, f"{name_hint}_input") for node in holes[0]}
            varied = {place: column for place, column in columns.items() if not is_constant(column)}
            if all(_key(column) in self._sources or self.in_tasks(column) for column in varied.values()):
                names = {
                    place: self.argument(name_hints[place], column, []) for place, column in varied.items()
                }
        if not names:
            dump, count = Counter(dumps).most_common(1)[0]
            if count * 2 <= len(written):
                return None
            tree = trees[dumps.index(dump)]
        try:
            return unparse(_Filler(self.results, names).visit(tree))
        except IndexError:  # It uses a result that the script does not have yet.
            return None

    def _template(self, name_hint: str, column: list[str], depth: int) -> Parts | None:
        if len(set(column)) == 1:
            return [(False, column[0])]
        if depth > _MAX_DEPTH:
            return None
        found = [
            (source, part, spans)
            for source, part in self._sources.values()
            if (spans := _spans(part, column)) and len(set(map(str, part))) > 1
        ]
        if not found:
            return self._from_task(name_hint, column) if depth else None
        source, _, spans = max(found, key=lambda item: sum(end - start for start, end in item[2]))
        pairs = list(zip(column, spans, strict=True))
        saved = dict(self.parameters), dict(self._sources), copy.deepcopy(self.names)
        before = self._template(name_hint, [text[:start] for text, (start, _) in pairs], depth + 1)
        after = before and self._template(name_hint, [text[end:] for text, (_, end) in pairs], depth + 1)
        if before and after:
            return [*before, (True, source), *after]
        self.parameters, self._sources, self.names = saved
        return None

    def _from_task(self, name_hint: str, column: list[str]) -> Parts | None:
        """What still varies in a template is a parameter, if the task gave it."""
        head = re.sub(r"\w+\Z", "", _common_start(column))
        tail = re.sub(r"\A\w+", "", _common_start([text[len(head) :][::-1] for text in column])[::-1])
        middle = [text[len(head) : len(text) - len(tail)] for text in column]
        if not all(middle) or not self.in_tasks(middle):
            return None
        return [(False, head), (True, self.parameter(f"{name_hint}_part", middle)), (False, tail)]

    def _converted(self, column: Column) -> str | None:
        """A value that the model read out of a text, between marks that are the same in every run."""
        kind = type(column[0])
        if kind not in (str, int, float) or any(type(value) is not kind for value in column):
            return None
        for source, texts in self._texts:
            if not (spans := _spans(column, texts)):
                continue
            pairs = list(zip(texts, spans, strict=True))
            head = _common_start([text[:start][::-1] for text, (start, _) in pairs])[:20][::-1]
            tail = _common_start([text[end:] for text, (_, end) in pairs])[:1]
            cuts = [text.partition(head)[2] if head else text for text in texts]
            if [cut.partition(tail)[0] if tail else cut for cut in cuts] == list(map(str, column)):
                source += f".partition({literal(head)})[2]" if head else ""
                source += f".partition({literal(tail)})[0]" if tail else ""
                return source if kind is str else f"{kind.__name__}({source})"
        return None


def _common_start(texts: list[str]) -> str:
    first, last = min(texts), max(texts)
    return next((first[:index] for index, letter in enumerate(first) if letter != last[index]), first)


def _spans(column: Column, texts: list[str]) -> list[tuple[int, int]]:
    """Where each value stands in its text, not inside a longer word. Empty unless all do."""
    spans = []
    for value, text in zip(column, texts, strict=True):
        shown = str(value) if type(value) in (str, int, float, list, dict) else ""
        start = text.find(shown) if shown else -1
        while start >= 0 and (
            (text[start - 1 : start].isalnum() and shown[0].isalnum())
            or (text[start + len(shown) : start + len(shown) + 1].isalnum() and shown[-1].isalnum())
        ):
            start = text.find(shown, start + len(shown))
        if start < 0:
            return []
        spans.append((start, start + len(shown)))
    return spans


def _paths(source: str, column: Column, depth: int) -> Iterator[tuple[str, Column]]:
    yield source, column
    keys: list[Any] = []
    if depth > _MAX_DEPTH:
        return
    if all(isinstance(value, dict) for value in column):
        keys = [key for key in column[0] if literal(key) and all(key in value for value in column)]
    elif all(isinstance(value, list | tuple) and value for value in column):
        keys = [*range(min(10, *map(len, column))), -1]
    elif all(isinstance(value, str) and value.lstrip()[:1] in ("{", "[") for value in column):
        with suppress(ValueError, RecursionError):
            yield from _paths(f"json.loads({source})", list(map(json.loads, column)), depth + 1)
    for key in keys:
        if REDACTED not in str(key):
            yield from _paths(f"{source}[{literal(key)}]", [value[key] for value in column], depth + 1)


def _holes(tree: ast.expr) -> list[ast.Constant]:
    """The literals that a name could replace: not the text of an f-string."""
    fixed = {id(part) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    return [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and id(node) not in fixed]


class _Filler(ast.NodeTransformer):
    def __init__(self, results: list[str], holes: dict[int, str]) -> None:
        self._results, self._holes = results, holes

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self._results[int(node.id[len(RESULT) :])]) if node.id.startswith(RESULT) else node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.parse(self._holes[id(node)], mode="eval").body if id(node) in self._holes else node
