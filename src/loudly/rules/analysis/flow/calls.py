"""Calls: of tools, of the agent's own functions, and of the library functions that take text apart."""

import ast

from msgspec.structs import replace

from loudly.rules.analysis.flow.step_flow import Call, How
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
    union,
)
from loudly.rules.analysis.flow.walk import MAX_GUARDS, Frame, Walk
from loudly.rules.analysis.readers import is_address, names_address
from loudly.rules.analysis.syntax import last_name
from loudly.trace.roles import role_of

_MAX_CALL_DEPTH = 8
_PARSERS: dict[str, How] = {
    "json.loads": "json",
    "orjson.loads": "json",
    "yaml.safe_load": "json",
    "eval": "eval",
    "ast.literal_eval": "eval",
}
# By function of `re`, where the text stands among the arguments after the pattern.
_REGEX = {
    "search": 0,
    "match": 0,
    "fullmatch": 0,
    "findall": 0,
    "finditer": 0,
    "split": 0,
    "sub": 1,
    "subn": 1,
}
_NUMBERS = {"float", "int", "decimal.Decimal"}
_COLLECTORS = {"list", "tuple", "set", "sorted", "reversed", "iter", "filter"}
_SPLITS = {"split", "rsplit", "splitlines", "partition", "rpartition"}
_EDITS = {"replace", "strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "translate"}
_SAME_TEXT = {"lower", "upper", "casefold", "title", "capitalize", "decode", "encode"}
_MESSAGES = ("print", "Error", "Exception")
_SEARCHES = {"find", "rfind", "index", "rindex"}
# One of a returned list that is split at these is a path, a date or a name, and no record.
_WITHIN_A_VALUE = {None, "/", "\\", ".", "@", " ", "-", "_"}
# Short of a slice, no text is taken apart without one of these names.
CUTTING_NAMES = frozenset(
    {"re", "regex", "isdigit", "isnumeric", *_SPLITS, *_EDITS, *(name.split(".")[-1] for name in _PARSERS)}
)
# These call the tool that they are given, or that they are a method of.
TOOL_RUNNERS = frozenset({"submit", "map", "apply", "forward"})


class Calls(Walk):
    def call(self, node: ast.Call) -> Value:
        owner = self.value(node.func.value) if isinstance(node.func, ast.Attribute) else None
        callee = self.callee(node.func) if owner is None else UNKNOWN
        was_printing = self.printing
        self.printing = callee.name in ("print", "pprint.pprint") or (was_printing and not callee.function)
        args = [self.value(argument) for argument in node.args]
        named = {word.arg or "**": self.value(word.value) for word in node.keywords}
        self.printing = was_printing
        if owner is None or not isinstance(node.func, ast.Attribute):
            return self.apply(callee, node, args, named)
        if owner.name:
            return self.apply(replace(owner, name=f"{owner.name}.{node.func.attr}"), node, args, named)
        if owner.tool and node.func.attr == "forward":
            return self.apply(owner, node, args, named)
        if node.func.attr in ("submit", "map", "apply") and args and (args[0].tool or args[0].function):
            given = args[1:] if node.func.attr == "submit" else [each(arg) for arg in args[1:] or [owner]]
            result = self.apply(args[0], node, given, {})
            return result if node.func.attr == "submit" else many(result)
        return self._method(owner, node.func, node, args, named)

    def callee(self, node: ast.expr) -> Value:
        callee, memory = self.value(node), self.memory
        is_unbound = isinstance(node, ast.Name) and callee is UNKNOWN and self.scope.get(node.id) is None
        if is_unbound and isinstance(node, ast.Name) and memory.infers and not memory.blind:
            memory.inferred.add(node.id)
            return Value(tool=node.id)
        return callee

    def apply(self, callee: Value, node: ast.Call, args: list[Value], named: dict[str, Value]) -> Value:
        if callee.tool:
            return self._tool(callee.tool, node, [*args, *named.values()])
        if callee.function:
            return self.enter(callee.function, node, args, named)
        known = self._library(callee, node, args, named) if callee.name and (args or named) else None
        return known or derived(callee, *args, *named.values())

    def _tool(self, tool: str, node: ast.Call, arguments: list[Value]) -> Value:
        given = derived(*arguments)
        if role_of(tool) == "answer":
            self.found.answer = list(union((self.found.answer or (), given.calls)))
            return given
        # Steps with the same code share one tree, so a node alone does not tell whose helper it is in.
        key = (node, *[(frame.site, frame.function.listing.step) for frame in self.frames])
        call = self.calls.setdefault(key, Call(tool, self.place(node), self.found.step))
        if given.calls or given.deciders:
            call.inputs = list(union((call.inputs, given.calls)))
            call.deciders = list(union((call.deciders, given.deciders)))
        call.given_address |= any(is_address(value.text) for value in arguments if value.text)
        call.given_address |= any(names_address(arg.id) for arg in node.args if isinstance(arg, ast.Name))
        call.guards = tuple(self.guards[-MAX_GUARDS:])
        self.visited.append(call)
        return Value((call,), source=call, form="text" if tool in self.text_tools else "whole")

    def enter(self, function: Function, site: ast.AST, args: list[Value], named: dict[str, Value]) -> Value:
        """Reads the body anew for each use, so that each argument keeps its own origin."""
        if len(self.frames) >= _MAX_CALL_DEPTH or any(frame.function is function for frame in self.frames):
            return derived(*args, *named.values())
        function.used = True
        frame, visits = Frame(function, site), len(self.visited)
        names = _parameters(function, args, named)
        self.spend(len(names))
        self.frames.append(frame)
        with self.inside(Scope(function.scope, [names]), function.listing), self.guarded():
            if isinstance(function.node, ast.Lambda):
                frame.returned.append(self.value(function.node.body))
            else:
                self.block(function.node.body)
        self.frames.pop()
        result = any_of(frame.returned)
        if helper := function.helper:
            self.helpers[helper] = None
            self.spend(len(self.visited) - visits)
            own, source = set(self.visited[visits:]), result.source
            if source and result.edit:
                helper.cleans.setdefault(source.tool, {})
            elif (
                source
                and own == {source}
                and not (result.cut or result.composed or self._adds_logic(function))
            ):
                helper.wraps[source.tool] = None
        return result

    def _adds_logic(self, function: Function) -> bool:
        """Building a query or looping over items is the agent's own work. A `range` only counts attempts."""
        nodes = self.nodes(function.node)
        if any(map(_builds_query, nodes)):
            return True
        loops = (node.iter for node in nodes if isinstance(node, ast.For | ast.comprehension))
        return any(not (isinstance(items, ast.Call) and last_name(items.func) == "range") for items in loops)

    def _library(
        self, callee: Value, node: ast.Call, args: list[Value], named: dict[str, Value]
    ) -> Value | None:
        name, first = callee.name or "", (args or list(named.values()))[0]
        if name in _PARSERS:
            return self.cut(first, _PARSERS[name], self.place(node))
        if name == "re.compile":
            return Value(name="re.Pattern", text=first.text)
        module, _, function = name.rpartition(".")
        if module in ("re", "regex", "re.Pattern") and function in _REGEX:
            pattern, rest = (callee, args) if module == "re.Pattern" else (first, args[1:])
            subject = named.get("string") or any_of(rest[_REGEX[function] :][:1])
            return mixed(self.cut(subject, "regex", self.place(node), pattern.text), *args)
        if name in _NUMBERS:
            return self._number(first)
        if name in ("str", "repr"):
            return as_text(first)
        if name == "map" and len(args) > 1:
            return many(self.apply(first, node, [each(arg) for arg in args[1:]], {}))
        if name == "filter" and len(args) > 1:
            self.apply(first, node, [each(args[1])], {})
            return self._characters(args[1], node) or many(each(args[1]))
        if "key" in named and name in ("sorted", "min", "max"):
            self.apply(named["key"], node, [each(first)], {})
        if name in _COLLECTORS:
            return many(each(first))
        if name in ("next", "min", "max") and len(args) == 1:
            return each(first)
        if name == "enumerate":
            return many(container({0: UNKNOWN, 1: each(first)}))
        if name == "zip":
            return many(container(dict(enumerate(map(each, args)))))
        return None

    def _characters(self, text: Value, node: ast.Call) -> Value | None:
        """`filter(str.isdigit, result)` is an edit like any other."""
        test = node.args[0] if node.args else None
        if text.source and isinstance(test, ast.Attribute) and test.attr in ("isdigit", "isnumeric"):
            return many(replace(text, edit=self.place(node)))
        return None

    def _number(self, text: Value) -> Value:
        self.parses += 1
        piece = self.cut(text, "number", text.edit, text.text) if text.edit else text
        if piece.cut:
            piece.cut.numeric = True
        return replace(derived(text), cut=piece.cut)

    def _method(
        self, owner: Value, method: ast.Attribute, node: ast.Call, args: list[Value], named: dict[str, Value]
    ) -> Value:
        name, given = method.attr, [*args, *named.values()]
        first = given[0] if given else UNKNOWN
        if name in _SPLITS:
            if owner.form == "item" and first.text in _WITHIN_A_VALUE:
                return derived(owner, *given)
            return mixed(self.cut(owner, "split", self.place(node), first.text), *given)
        if name in _EDITS and owner.source and given:
            edit = owner.edit or self.place(node)
            return replace(mixed(owner, *given), edit=edit, text=owner.text or first.text)
        if name in _SAME_TEXT or name in _EDITS or name in ("copy", "result"):
            return mixed(owner, *given)
        if (
            name in _SEARCHES
            and owner.source
            and (owner.form == "text" or name.endswith("find") or first.text)
        ):
            return replace(derived(owner), source=owner.source, form="position", text=first.text)
        if name == "join":
            return mixed(as_text(first.element or UNKNOWN), owner, first)
        if name == "format":
            return as_text(owner, *given)
        if name in ("get", "pop"):
            return mixed(member(owner, first.text), *given)
        if name in ("group", "groups", "groupdict"):
            return owner
        if name in ("values", "items"):
            return many(
                member(owner) if name == "values" else container({0: derived(owner), 1: member(owner)})
            )
        if name in ("append", "add", "insert", "extend", "update") and args:
            self.store(method.value, member(args[-1], 0) if name in ("extend", "update") else args[-1])
        return derived(owner, *given)

    def store(self, holder: ast.expr, value: Value, key: object = None) -> None:
        """Puts a value into the container that a name holds."""
        while isinstance(holder, ast.Subscript):
            holder, value, key = holder.value, many(value), None
        if not isinstance(holder, ast.Name) or (old := self.scope.get(holder.id)) is None:
            return
        if old.source:
            new = mixed(old, value)
        elif key is not None and old.members is not None:
            self.spend(len(old.members))
            new = container({**old.members, key: value}, is_dict=old.is_dict)
        else:
            new = replace(many(either(value, old.element or UNKNOWN)), is_dict=old.is_dict)
        self.scope.change(holder.id, new)


def _builds_query(node: ast.AST) -> bool:
    """Whether it makes text or a filter out of parts, to keep or to hand to a call. A message is no query."""
    if isinstance(node, ast.Assign | ast.AugAssign):
        return _is_built(node.value)
    if isinstance(node, ast.Call) and not (last_name(node.func) or "").endswith(_MESSAGES):
        return any(map(_is_built, (*node.args, *(word.value for word in node.keywords))))
    return False


def _is_built(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return any(isinstance(getattr(part, "value", None), str) for part in ast.walk(node))
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("format", "join", "dumps", "urlencode")
    return isinstance(node, ast.JoinedStr | ast.Dict)


def _parameters(function: Function, args: list[Value], named: dict[str, Value]) -> dict[str, Value]:
    spec = function.node.args
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    names = dict.fromkeys((*positional, *(parameter.arg for parameter in spec.kwonlyargs)), UNKNOWN)
    names |= function.defaults | dict(zip(positional, args, strict=False))
    names |= {name: value for name, value in named.items() if name in names}
    if spec.vararg:
        names[spec.vararg.arg] = many(any_of(args[len(positional) :]))
    if spec.kwarg:
        names[spec.kwarg.arg] = many(any_of(named.values()))
    return names
