"""Reads from an agent's code how it worked out each argument and its answer. Nothing is run.

An expression is kept only when it is built from tool results, literals and the pure functions listed here.
"""

import ast
import copy
import warnings
from collections import deque

from loudly.rerun.playback import RecordedCall
from loudly.studies.fit.script.examples import Example
from loudly.studies.fit.script.source import MODULES, is_name
from loudly.trace.redaction import REDACTED
from loudly.trace.roles import role_of

# With a place after it, the name of that call's result.
RESULT = "__result_"
ANSWER = (-1, "")
# The attribute of a literal that holds the name of the variable that it was given to.
VARIABLE = "variable"

_MAX_NODES = 200
_FUNCTIONS = (
    "abs all any bool dict enumerate float int len list max min range reversed round set sorted str sum "
    "tuple zip"
)
_ATTRIBUTES = (
    "capitalize ceil count dumps endswith find findall floor get group groups index items join keys loads "
    "lower lstrip match mean median partition removeprefix removesuffix replace rpartition rsplit rstrip "
    "search split splitlines sqrt startswith strip sub title upper values zfill"
)
_PURE = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Call, ast.keyword, ast.Subscript, ast.Slice, ast.BinOp),
    *(ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.JoinedStr, ast.FormattedValue, ast.List),
    *(ast.Tuple, ast.Dict, ast.ListComp, ast.GeneratorExp, ast.comprehension, ast.expr_context),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_UNKNOWN = "__unknown"


def written_expressions(example: Example) -> dict[tuple[int, str], ast.expr]:
    """By (place of the call, argument), and under `ANSWER`."""
    reader = _Reader(example)
    by_step: dict[int | None, dict[str, deque[RecordedCall]]] = {}
    for call in example.places:
        by_step.setdefault(call.start.step, {}).setdefault(call.tool, deque()).append(call)
    for step in example.run.steps.values():
        if step.code and not step.agents:
            reader.waiting = by_step.get(step.number, {})
            try:
                with warnings.catch_warnings(action="ignore"):
                    statements = ast.parse(step.code.code).body
                for statement in statements:
                    reader.read(statement)
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                continue
    return reader.found


def _is_pure(expression: ast.expr) -> bool:
    known = {*_FUNCTIONS.split(), *MODULES}
    for count, node in enumerate(ast.walk(expression)):
        match node:
            case _ if count > _MAX_NODES or not isinstance(node, _PURE):
                return False
            case ast.Name(name) if name not in known and not name.startswith((RESULT, "each")):
                return False
            case ast.Attribute(attr=name) if name not in _ATTRIBUTES.split():
                return False
            case ast.keyword(name) if not is_name(name or ""):
                return False
            case ast.Constant(str(text)) if REDACTED in text:
                return False
            case ast.comprehension(is_async=1):
                return False
    return True


class _Reader(ast.NodeTransformer):
    """Follows straight-line code, and writes each variable out as the expression that it holds."""

    def __init__(self, example: Example) -> None:
        self.found: dict[tuple[int, str], ast.expr] = {}
        self.waiting: dict[str, deque[RecordedCall]] = {}
        self._places = example.places
        self._variables: dict[str, ast.expr] = {}
        self._loop_variables = 0

    def read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                self._assign(name, self.visit(value))
            case ast.Assign([ast.Tuple(targets)], value) if all(isinstance(t, ast.Name) for t in targets):
                whole = self.visit(value)
                for index, target in enumerate(targets):
                    self._assign(ast.unparse(target), ast.Subscript(whole, ast.Constant(index), ast.Load()))
            case ast.AugAssign(ast.Name(name), operator, value):
                self._assign(name, ast.BinOp(self.visit(ast.Name(name)), operator, self.visit(value)))
            case ast.Expr(ast.Call(ast.Name()) as call):
                self.visit(call)
            case _:
                self._forget(statement)

    def _assign(self, name: str, value: ast.expr) -> None:
        if isinstance(value, ast.Constant):
            # Should this literal become a parameter, the agent has already named it.
            vars(value).setdefault(VARIABLE, name)
        self._variables[name] = value if _is_pure(value) else ast.Name(_UNKNOWN)

    def _forget(self, tree: ast.AST) -> None:
        """Gives up on what this code may change, and on tools that it may call any number of times."""
        for node in ast.walk(tree):
            match node:
                case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                    self._variables[name] = ast.Name(_UNKNOWN)
                case ast.Attribute(ast.Name(name), method) if method not in _ATTRIBUTES.split():
                    if name not in MODULES:
                        self._variables[name] = ast.Name(_UNKNOWN)
                case ast.Name(name):
                    self.waiting.pop(name, None)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._variables:
            return copy.deepcopy(self._variables[node.id])
        return ast.Name(_UNKNOWN if node.id.startswith((RESULT, "each")) else node.id)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> ast.AST:
        outer = dict(self._variables)
        self._forget(node)
        for loop in node.generators:
            for target in ast.walk(loop.target):
                if isinstance(target, ast.Name):
                    self._loop_variables += 1
                    number = self._loop_variables if self._loop_variables > 1 else ""
                    self._variables[target.id] = ast.Name(f"each{number}")
        self.generic_visit(node)
        self._variables = outer
        return node

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        return self.visit_ListComp(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        self.generic_visit(node)
        values = [*node.args, *(keyword.value for keyword in node.keywords)]
        if role_of(name) == "answer" and values:
            self.found.pop(ANSWER, None)
            self._keep(ANSWER, values[0])
        if not self.waiting.get(name):
            return node
        call = self.waiting[name].popleft()
        if (place := self._places[call]) is None:
            return ast.Name(_UNKNOWN)
        named = {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}
        by_position = zip((key for key in call.arguments if key not in named), node.args, strict=False)
        for key, value in (named | dict(by_position)).items():
            self._keep((place, key), value)
        return ast.Name(f"{RESULT}{place}")

    def _keep(self, slot: tuple[int, str], value: ast.expr) -> None:
        if _is_pure(value):
            self.found[slot] = value
