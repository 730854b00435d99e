"""Tells an executor's refusal of valid Python from a real error. The code is compiled, never run.

smolagents uses the same words for both, so a refusal counts only where the code shows its cause.
"""

import ast
import builtins
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from loudly.rules.analysis.failures import stated_cause
from loudly.rules.analysis.syntax import last_name, parse
from loudly.trace.events import StepError
from loudly.trace.patterns import lazy_pattern

_OWN_TYPES = lazy_pattern(r"(?:(?:Code execution failed|InterpreterError|NotImplementedError): ?)*")

# Harmless builtins: they reach neither the outside nor the interpreter, so refusing them protects nothing.
_HARMLESS = lazy_pattern(
    "aiter|anext|ascii|bin|bytearray|bytes|callable|chr|classmethod|complex|divmod|format|frozenset|hash|hex"
    "|id|isinstance|issubclass|iter|memoryview|next|object|oct|ord|pow|property|repr|slice|staticmethod|super"
    "|NotImplemented|Ellipsis|__(?:name|qualname|doc|init|version)__"
)
_IMPORT_FREE = lazy_pattern("ceil|floor|log|exp|a?sin|a?cos|a?tan|atan2|degrees|radians|sqrt")
_NAMES = {
    "NamedExpr": "the `:=` operator",
    "MatMult": "the `@` operator",
    "YieldFrom": "`yield from`",
    "AsyncFunctionDef": "`async def`",
    "TryStar": "`except*`",
    "AnnAssign": "an annotated assignment",
    "GeneratorExp": "a generator expression",
    "SetComp": "a set comprehension",
    "DictComp": "a dict comprehension",
    "Delete": "`del`",
} | {
    word: f"`{word.lower()}`" for word in ("Match", "Yield", "Global", "Nonlocal", "Await", "Pass", "Assert")
}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Refusal(NamedTuple):
    # Such as "the `:=` operator".
    what: str
    # The line of the refused code. None when that code is in an earlier step.
    line: int | None


def compiled(code: str) -> ast.Module | None:
    """The tree of valid code. Parsing alone would pass a `return` outside a function."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(code, "<trace>", "exec", dont_inherit=True)
        return parse(code)
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return None


class Complaint:
    """An error whose cause may be the executor's lack of a feature."""

    def __init__(self, error: StepError) -> None:
        message = stated_cause(error)
        # The failed statement is quoted before the cause.
        self._opening = error.message.rpartition(message)[0] if message else ""
        # A console wraps lines. A quoted value may be long, and what matters stands at either end of it.
        cause = " ".join((message if len(message) < 2000 else message[:500] + message[-1000:]).split())
        cause = cause[own.end() :] if (own := _OWN_TYPES.match(cause)) else cause
        self._suspicions = [(found, judge) for words, judge in _JUDGES if (found := words.match(cause))]

    def may_be_refusal(self) -> bool:
        return bool(self._suspicions)

    def refusal(self, code: str, earlier: dict[str, ast.stmt], tools: Collection[str]) -> Refusal | None:
        """`earlier` holds the functions and classes of earlier steps."""
        if (tree := compiled(code)) is None:
            return None
        reach = _Reach(self._failed_part(tree, code), earlier | definitions(tree), tools)
        for found, judge in self._suspicions:
            for what, node in judge(found, reach):
                is_here = any(node is own for own in ast.walk(tree))
                return Refusal(what, getattr(node, "lineno", None) if is_here else None)
        return None

    def _failed_part(self, tree: ast.Module, code: str) -> list[ast.stmt]:
        lines = re.split(r"\r\n?|\n", code)
        opening = _squeezed(self._opening)
        sources = {node: _squeezed("".join(lines[node.lineno - 1 : node.end_lineno])) for node in tree.body}
        quoted = max(
            (source for source in sources.values() if f"'{source}'" in opening), key=len, default=None
        )
        return [node for node, source in sources.items() if source == quoted] or tree.body


def definitions(tree: ast.Module) -> dict[str, ast.stmt]:
    """By the name that calls them, which for a method is its own."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return {node.name: node for node in ast.walk(tree) if isinstance(node, kinds)}


def _squeezed(code: str) -> str:
    return "".join(code.split())


class _Reach:
    """The statement that failed, and the functions and classes that it may have called."""

    def __init__(self, failed: list[ast.stmt], defined: dict[str, ast.stmt], tools: Collection[str]) -> None:
        self.tools = tools
        self.parents: dict[ast.AST, ast.AST] = {}
        self.nodes: list[ast.AST] = list(failed)
        seen = set(self.nodes)
        for node in self.nodes:
            children = list(ast.iter_child_nodes(node))
            self.parents.update(dict.fromkeys(children, node))
            if (called := defined.get(last_name(node))) is not None:
                children.append(called)
            self.nodes += [child for child in children if child not in seen]
            seen.update(children)

    def of(self, kind: Any) -> list[Any]:
        return [node for node in self.nodes if isinstance(node, kind)]

    def around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each node that holds this one, from the inside out, with its child on the way."""
        while node in self.parents:
            yield self.parents[node], node
            node = self.parents[node]

    def is_caught(self, node: ast.AST, error: str) -> bool:
        catching = {base.__name__ for base in getattr(builtins, error).__mro__}
        for outer, child in self.around(node):
            if isinstance(outer, _FUNCTIONS):
                break
            for handler in outer.handlers if isinstance(outer, ast.Try) and child in outer.body else ():
                if handler.type and catching & set(map(last_name, ast.walk(handler.type))):
                    return not any(isinstance(inner, ast.Raise) for inner in ast.walk(handler))
        return False


Evidence = Iterator[tuple[str, ast.AST]]
Judge = Callable[[re.Match[str], _Reach], Evidence]
_JUDGES: list[tuple[re.Pattern[str], Judge]] = []


def _when(*wordings: str) -> Callable[[Judge], Judge]:
    def register(judge: Judge) -> Judge:
        _JUDGES.extend((lazy_pattern(words), judge) for words in wordings)
        return judge

    return register


@_when(
    r"(?:Unary operation |Binary operation |Operation )?(\w+) is not (?:supported|implemented)",
    r"Unsupported (?:statement|AnnAssign target) in class body: (\w+)",
    r"Deletion of (\w+) targets is not supported",
    r"This is not a correct function: <_?ast\.(?!Subscript)(\w+)",
)
def _syntax(found: re.Match[str], reach: _Reach) -> Evidence:
    kind = found[1]
    for node in reach.nodes:
        if kind in (type(node).__name__, type(getattr(node, "op", node)).__name__):
            yield _NAMES.get(kind, f"the `{kind}` syntax here"), node
        elif kind == "NoneType" and isinstance(node, ast.Dict) and None in node.keys:
            yield "`**` in a dict", node


@_when("Cannot unpack tuple of wrong size")
def _starred(found: re.Match[str], reach: _Reach) -> Evidence:
    for node in reach.of(ast.Starred):
        if isinstance(node.ctx, ast.Store):
            yield "a starred assignment", node


@_when("Re-raise is not supported")
def _bare_raise(found: re.Match[str], reach: _Reach) -> Evidence:
    for node in reach.of(ast.Raise):
        if not node.exc and any(isinstance(outer, ast.ExceptHandler) for outer, _ in reach.around(node)):
            yield "a bare `raise`", node


@_when(r"Cannot add non-list value (?:[({]|range\(|dict_\w+\(|<generator)")
def _extended_list(found: re.Match[str], reach: _Reach) -> Evidence:
    for node in reach.of(ast.AugAssign):
        yield "`+=` of an iterable to a list", node


_UNDEFINED = (
    r"The variable `(\w+)` is not defined",
    r"Forbidden function evaluation: '(\w+)'",
    r"It is not permitted to evaluate other functions .{0,200}\(tried to execute (\w+)\)",
)


@_when(
    *_UNDEFINED,
    r"Invoking a builtin function .{0,100}\((\w+)\)",
    r"Forbidden access to dunder attribute: (\w+)",
)
def _harmless_name(found: re.Match[str], reach: _Reach) -> Evidence:
    for node in reach.nodes if _HARMLESS.fullmatch(found[1]) else ():
        if last_name(node) == found[1]:
            yield f"the built-in `{found[1]}`", node


@_when(r"Object <module 're' .{0,300}> has no attribute (compile)\b")
def _removed_function(found: re.Match[str], reach: _Reach) -> Evidence:
    """Some versions removed every attribute that had the name of a dangerous builtin."""
    for node in reach.of(ast.Attribute):
        if node.attr == found[1]:
            yield "`re.compile`", node


@_when(r"Cannot assign to name '(\w+)'")
def _builtin_as_variable(found: re.Match[str], reach: _Reach) -> Evidence:
    name = found[1]
    if name not in reach.tools and (hasattr(builtins, name) or _IMPORT_FREE.fullmatch(name)):
        for node in reach.of(ast.Name):
            if node.id == name and isinstance(node.ctx, ast.Store):
                yield f"a variable named `{name}`", node


@_when(*_UNDEFINED)
def _lost_parameter(found: re.Match[str], reach: _Reach) -> Evidence:
    """A missing argument gets the same words, so only parameters that the executor cannot bind count."""
    reads = [node for node in reach.of(ast.Name) if node.id == found[1] and isinstance(node.ctx, ast.Load)]
    kinds = [_unbindable(node, reach) for node in reads]
    if reads and all(kinds):
        yield kinds[0], reads[0]
    elif reads and all(reach.is_caught(node, "NameError") for node in reads):
        yield "`except NameError`", reads[0]


def _unbindable(read: ast.Name, reach: _Reach) -> str:
    for function, _ in reach.around(read):
        if not isinstance(function, _FUNCTIONS):
            continue
        given = function.args
        if any(arg.arg == read.id for arg in given.posonlyargs):
            return "a positional-only parameter"
        for arg, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
            if arg.arg == read.id:
                return "a keyword-only parameter with a default" if default else ""
        if any(arg and arg.arg == read.id for arg in (*given.args, given.vararg, given.kwarg)):
            if isinstance(function, ast.Lambda):
                required = given.args[: len(given.args) - len(given.defaults)]
                return "" if any(arg.arg == read.id for arg in required) else "a lambda's optional parameter"
            return "`@classmethod`" if "classmethod" in map(last_name, function.decorator_list) else ""
    return ""


@_when(
    r"Could not index .* with '(?P<key>.{0,200}?)': (?P<error>KeyError|IndexError|TypeError): ",
    r"Index (?P<key>-?\d+) out of bounds for ",
)
def _uncaught_lookup(found: re.Match[str], reach: _Reach) -> Evidence:
    """The executor raises an error of its own, which slips past the code's `except`."""
    error = found.groupdict().get("error", "IndexError")
    lookups = [
        node
        for node in reach.of(ast.Subscript)
        if isinstance(node.ctx, ast.Load)
        and not isinstance(reach.parents[node], ast.arg)
        and not (isinstance(node.slice, ast.Constant) and str(node.slice.value) != found["key"])
    ]
    if lookups and all(reach.is_caught(node, error) for node in lookups):
        yield f"`except {error}` round a lookup", lookups[0]


@_when(r"Object .* has no attribute (\w+)")
def _uncaught_method(found: re.Match[str], reach: _Reach) -> Evidence:
    uses = [node for node in reach.of(ast.Attribute) if node.attr == found[1]]
    if uses and all(reach.is_caught(node, "AttributeError") for node in uses):
        yield "`except AttributeError` round a call", uses[0]
