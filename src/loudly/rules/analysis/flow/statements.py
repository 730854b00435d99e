"""What statements do to names, and which conditions, loops and handlers they put around calls."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from loudly.rules.analysis.flow import handlers
from loudly.rules.analysis.flow.expressions import Expressions, literal
from loudly.rules.analysis.flow.markers import imitated_tool
from loudly.rules.analysis.flow.step_flow import Call, Catch, Guard, Helper, Place
from loudly.rules.analysis.flow.values import (
    UNKNOWN,
    Function,
    Value,
    any_of,
    derived,
    each,
    many,
    member,
    mixed,
    union,
)
from loudly.rules.analysis.flow.walk import MAX_GUARDS, Located, note
from loudly.rules.analysis.syntax import last_name
from loudly.trace.roles import role_of

# Loops are read twice, for what one round hands to the next. Deeper ones are read again by those around them.
_MAX_REREAD_DEPTH = 2
_EXITS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
Layer = dict[str, Value]


class Statements(Expressions):
    # No statement below this line ran, outside functions.
    last_line: int | None = None
    _loops = 0

    def block(self, body: list[ast.stmt]) -> None:
        for node in body:
            if self.last_line is not None and not self.frames and node.lineno > self.last_line:
                return
            self.statement(node)
            if _leaves(node):
                return

    def statement(self, node: ast.stmt) -> None:
        self.spend()
        match node:
            case ast.Expr():
                self.value(node.value)
            case ast.Assign() | ast.AnnAssign() if node.value is not None:
                value = self.value(node.value)
                if not self._failed(node):
                    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                        self.bind(target, value)
            case ast.AugAssign():
                self.bind(
                    node.target, self.combined(self.value(node.target), node.op, self.value(node.value))
                )
            case ast.Return() if self.frames:
                self.frames[-1].returned.append(self.value(node.value))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define(node.name, self.function(node), node)
            case ast.ClassDef():
                self.scope.set(node.name, UNKNOWN)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Global() | ast.Nonlocal():
                self.spend(len(self.scope.outer_names))
                self.scope.outer_names |= set(node.names)
            case ast.Delete():
                for target in node.targets:
                    self.bind(target, UNKNOWN)
            case ast.If():
                self._branches(self.condition(node.test), [node.body, node.orelse])
            case ast.Match():
                self._match(node)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.Try() | ast.TryStar():
                self._try(node)
            case ast.With() | ast.AsyncWith():
                self._with(node)
            case _:
                for part in ast.iter_child_nodes(node):
                    if isinstance(part, ast.expr):
                        self.value(part)

    def _failed(self, node: ast.stmt) -> bool:
        last = self.last_line
        return last is not None and not self.frames and node.lineno <= last <= (node.end_lineno or 0)

    def bind(self, target: ast.expr, value: Value) -> None:
        self.spend()
        match target:
            case ast.Name(id=name) if value.function and value.function.helper is None:
                self._define(name, value.function, target)
            case ast.Name(id=name):
                if value.cut and value.source is None:
                    note(value.cut.targets, name)
                self.scope.set(name, value if value.source else replace(value, cut=None))
            case ast.Tuple() | ast.List():
                has_star = any(isinstance(part, ast.Starred) for part in target.elts)
                for index, part in enumerate(target.elts):
                    self.bind(part, each(value) if has_star else member(value, index))
            case ast.Starred():
                self.bind(target.value, many(value))
            case ast.Subscript():
                self.value(target.slice)
                self.store(target.value, value, literal(target.slice))
            case ast.Attribute():
                self.store(target.value, value, target.attr)

    def _define(self, name: str, function: Function, node: Located) -> None:
        memory = self.memory
        tool = imitated_tool(name, memory.tools) or imitated_tool(name, memory.inferred)
        function.helper = Helper(name, self.place(node), stands_in_for=tool)
        self.helpers[function.helper] = None
        if not self.frames:
            self.defined.append(function)
        self.scope.set(name, Value(function=function))

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name == "*":
                self.memory.blind = True
            elif isinstance(node, ast.ImportFrom):
                self.scope.set(alias.asname or alias.name, Value(name=f"{node.module}.{alias.name}"))
            else:
                package = alias.name.partition(".")[0]
                self.scope.set(alias.asname or package, Value(name=alias.name if alias.asname else package))

    @contextmanager
    def _apart(self, layers: list[Layer]) -> Iterator[None]:
        """What is bound inside goes into a new one of `layers`."""
        scope = self.scope
        scope.layers.append({})
        try:
            yield
        finally:
            layers.append(scope.layers.pop())

    def _merge(self, layers: list[Layer], deciders: tuple[Call, ...] = ()) -> None:
        """One of the layers came true."""
        for name in dict.fromkeys(name for layer in layers for name in layer):
            self.spend(len(layers))
            options = (layer.get(name) or self.scope.get(name) for layer in layers)
            self.scope.layers[-1][name] = mixed(any_of(filter(None, options)), Value(deciders=deciders))

    def _branches(self, guard: Guard, bodies: list[list[ast.stmt]]) -> None:
        layers: list[Layer] = []
        for body in bodies:
            with self._apart(layers), self.guarded(guard):
                self.block(body)
        self._merge(layers, guard.calls)
        if any(body and _leaves(body[-1]) for body in bodies):
            self.guards.append(guard)

    def _match(self, node: ast.Match) -> None:
        guard = self.condition(node.subject)
        for case in node.cases:
            for part in ast.walk(case.pattern):
                self.spend()
                if isinstance(part, ast.MatchAs | ast.MatchStar) and part.name:
                    self.scope.set(part.name, Value(guard.calls))
        self._branches(guard, [*(case.body for case in node.cases), []])

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        items = UNKNOWN if isinstance(node, ast.While) else self.looped(node.iter)
        self._loops += 1
        exits: list[Guard] = []
        for _ in range(2 if self._loops <= _MAX_REREAD_DEPTH else 1):
            if isinstance(node, ast.While):
                guard = self.condition(node.test)._replace(kind="while")
            else:
                guard = Guard("for", self.place(node.iter), items.calls)
                self.bind(node.target, each(items))
            with self.guarded(guard, *exits):
                depth = len(self.guards)
                self.block(node.body)
                # A condition that can end this iteration early also guards the next one.
                exits = self.guards[depth:][-MAX_GUARDS:]
        self._loops -= 1
        self.block(node.orelse)

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        layers: list[Layer] = []
        visits, parses = len(self.visited), self.parses
        with self._apart(layers):
            self.block(node.body)
            calls, is_parsed = self._calls_since(visits), self.parses > parses
            self.block(node.orelse)
        for handler in node.handlers:
            place, visits = self.place(handler), len(self.visited)
            with self._apart(layers), self.guarded(Guard("except", place, union([calls]))):
                if handler.name:
                    self.scope.set(handler.name, UNKNOWN)
                self.block(handler.body)
            if calls and not self._speaks(handler):
                again = {call.tool for call in self._calls_since(visits)}
                retries = any(call.tool in again for call in calls) or self._is_retry(node, handler)
                self._catch(calls, place, [handler.type] if handler.type else [], retries, is_parsed)
        self._merge(layers)
        self.block(node.finalbody)

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        for item in node.items:
            opened = derived(self.value(item.context_expr))
            if item.optional_vars:
                self.bind(item.optional_vars, opened)
        visits, parses = len(self.visited), self.parses
        self.block(node.body)
        for manager in (item.context_expr for item in node.items):
            if isinstance(manager, ast.Call) and last_name(manager.func) == "suppress":
                calls = self._calls_since(visits)
                self._catch(calls, self.place(manager), manager.args, False, self.parses > parses)

    def _calls_since(self, visits: int) -> list[Call]:
        self.spend(len(self.visited) - visits)
        return list(dict.fromkeys(self.visited[visits:]))

    def _speaks(self, handler: ast.ExceptHandler) -> bool:
        nodes = self.nodes(handler)
        for name in {node.id for node in nodes if isinstance(node, ast.Name)}:
            function = (self.scope.get(name) or UNKNOWN).function
            if function and handlers.speaks(self.nodes(function.node)):
                return True
        return handlers.speaks(nodes, handler.name)

    def _is_retry(self, node: ast.Try | ast.TryStar, handler: ast.ExceptHandler) -> bool:
        """In a loop that success leaves and failure does not."""
        if not self._loops or isinstance(handler.body[-1], ast.Break | ast.Return):
            return False
        parts = (part for statement in (*node.body, *node.orelse) for part in self.nodes(statement))
        in_while = bool(self.guards) and self.guards[-1].kind == "while"
        return in_while or any(isinstance(part, ast.Break | ast.Return) for part in parts)

    def _catch(
        self, calls: list[Call], place: Place, types: list[ast.expr], retries: bool, parsed: bool
    ) -> None:
        names = handlers.caught_names(types)
        if not handlers.may_catch_tools(names):
            return
        self.spend(len(calls))
        doubtful = parsed and handlers.is_for_parsing(names)
        self.found.catches += [Catch(call, place, retries, doubtful) for call in calls]
        if (helper := self.helper) and not doubtful:
            helper.silences |= dict.fromkeys(call.tool for call in calls)


def _leaves(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(value=ast.Call(func=ast.Name(id=name))) if role_of(name) == "answer":
            return True
    return isinstance(node, _EXITS)
