"""The value of an expression."""

import ast
import builtins

from msgspec.structs import replace

from loudly.rules.analysis.flow.calls import Calls
from loudly.rules.analysis.flow.step_flow import Guard
from loudly.rules.analysis.flow.values import (
    UNKNOWN,
    Function,
    Scope,
    Value,
    any_of,
    as_text,
    container,
    derived,
    each,
    either,
    many,
    member,
    mixed,
)
from loudly.rules.analysis.syntax import last_name
from loudly.trace.roles import role_of

# smolagents offers the first two lines without an import. Models take the last for granted.
_GIVEN = {
    *("ceil", "floor", "log", "exp", "sqrt", "degrees", "radians"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("re", "json", "ast"),
}
# A slice at least this far into a text is a page of it, and no field.
_PAGE = 50
_MAX_NAME = 200


def literal(node: ast.expr | None) -> object:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
    return None


class Expressions(Calls):
    def value(self, node: ast.expr | None) -> Value:
        self.spend()
        # Most nodes are these three, and `match` takes several times as long to tell.
        if type(node) is ast.Name:
            return self._named(node.id)
        if type(node) is ast.Constant:
            return Value(text=node.value) if isinstance(node.value, str) else UNKNOWN
        if type(node) is ast.Call:
            return self.call(node)
        match node:
            case None:
                return UNKNOWN
            case ast.Attribute():
                owner = self.value(node.value)
                if owner.name:
                    return Value(name=f"{owner.name}.{node.attr}"[:_MAX_NAME])
                return member(owner, node.attr)
            case ast.Subscript(slice=ast.Slice() as bounds):
                return self._slice(node, bounds)
            case ast.Subscript():
                self.parses += 1
                holder, key = self.value(node.value), self.value(node.slice)
                return mixed(member(holder, key.text or literal(node.slice)), key)
            case ast.JoinedStr():
                return as_text(*map(self.value, node.values))
            case ast.FormattedValue() | ast.Await():
                return self.value(node.value)
            case ast.Starred():
                return each(self.value(node.value))
            case ast.BinOp():
                return self.combined(self.value(node.left), node.op, self.value(node.right))
            case ast.BoolOp():
                return self._short_circuit(node)
            case ast.IfExp():
                guard = self.condition(node.test)
                with self.guarded(guard):
                    chosen = either(self.value(node.body), self.value(node.orelse))
                return mixed(chosen, Value(deciders=guard.calls))
            case ast.List() | ast.Tuple() | ast.Set():
                items = [self.value(item) for item in node.elts]
                if any(isinstance(item, ast.Starred) for item in node.elts):
                    return many(any_of(items))
                return container(dict(enumerate(items)))
            case ast.Dict():
                pairs = [(self.value(k), self.value(v)) for k, v in zip(node.keys, node.values, strict=True)]
                made = container({key.text or object(): item for key, item in pairs}, is_dict=True)
                return mixed(made, *(key for key, _ in pairs))
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
            case ast.Lambda():
                return Value(function=self.function(node))
            case ast.NamedExpr():
                self.bind(node.target, value := self.value(node.value))
                return value
            case ast.Yield() | ast.YieldFrom() if self.frames:
                value = self.value(node.value)
                self.frames[-1].returned.append(many(value) if isinstance(node, ast.Yield) else value)
                return UNKNOWN
        return derived(
            *(self.value(part) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
        )

    def _named(self, name: str) -> Value:
        if (bound := self.scope.get(name)) is not None:
            return bound
        if name in self.memory.tools or name in self.memory.inferred or role_of(name) == "answer":
            return Value(tool=name)
        return Value(name=name) if name in _GIVEN or name in vars(builtins) else UNKNOWN

    def function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Function:
        spec = node.args
        pairs = [
            *zip(reversed([*spec.posonlyargs, *spec.args]), reversed(spec.defaults), strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        return Function(
            node, self.scope, self.listing, {name.arg: self.value(given) for name, given in pairs}
        )

    def combined(self, left: Value, operator: ast.operator, right: Value) -> Value:
        sides = (left, right)
        if position := next((side for side in sides if side.form == "position"), None):
            return mixed(position, *sides)
        if isinstance(operator, ast.Add) and (left.element or right.element):
            return many(either(each(left), each(right)))
        is_text = any(side.form == "text" or (side.text is not None) for side in sides)
        if is_text and isinstance(operator, ast.Add | ast.Mod):
            return as_text(*sides)
        return derived(*sides)

    def _short_circuit(self, node: ast.BoolOp) -> Value:
        values = []
        with self.guarded():
            for operand in node.values:
                values.append(value := self.value(operand))
                self.guards.append(Guard("if", self.place(operand), value.calls))
        return any_of(values)

    def _slice(self, node: ast.Subscript, bounds: ast.Slice) -> Value:
        subject = self.value(node.value)
        ends = [self.value(end) for end in (bounds.lower, bounds.upper, bounds.step)]
        kept = replace(mixed(subject, *ends), members=None)
        if subject.source is None:
            return replace(kept, text=None)
        place = self.place(node)
        if not self.printing:
            if found := next((end for end in ends if end.form == "position"), None):
                return self.cut(kept, "slice", place, found.text)
            if subject.form == "text" and _is_field(bounds):
                return self.cut(kept, "slice", place)
        # It may be the first few of a list, or a look at a long text. Reading a number from it settles that.
        return replace(kept, edit=place) if self.helper is None or _is_field(bounds) else kept

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
        tests: list[Value] = []
        with self.inside(Scope(self.scope), self.listing), self.guarded():
            for loop in node.generators:
                items = self.looped(loop.iter)
                self.guards.append(Guard("for", self.place(loop.iter), items.calls))
                self.bind(loop.target, each(items))
                for test in loop.ifs:
                    self.guards.append(guard := self.condition(test))
                    tests.append(Value(deciders=guard.calls))
            if isinstance(node, ast.DictComp):
                key = self.value(node.key)
                return replace(mixed(many(self.value(node.value)), key, *tests), is_dict=True)
            made = mixed(self.value(node.elt), *tests)
        if (
            items.source
            and items.cut is None
            and items.form != "field"
            and _keeps_digits(node.generators[-1])
        ):
            made = replace(mixed(items, made), edit=self.place(node))
        return many(made)


def _keeps_digits(loop: ast.comprehension) -> bool:
    tests = (part for test in loop.ifs for part in getattr(test, "values", [test]))
    return any(
        isinstance(test, ast.Call) and last_name(test.func) in ("isdigit", "isnumeric") for test in tests
    )


def _is_field(bounds: ast.Slice) -> bool:
    """Fixed offsets that pick a few characters or drop a label, such as `[7:12]`, `[7:]` and `[:-4]`."""
    ends = [literal(end) for end in (bounds.lower, bounds.upper) if end is not None]
    return bool(ends) and all(isinstance(end, int) and abs(end) < _PAGE for end in ends)
