"""Whether a CodeAgent's code can have called a tool. If not, a source that omits tool calls omits nothing."""

import ast
import builtins
from collections.abc import Collection, Iterable

from loudly.rules.analysis.syntax import nodes_of

# A tool may well have the name of a builtin that the interpreter does not offer.
_HARMLESS = ({*dir(builtins)} - {"open", "input", "eval", "exec", "compile", "help", "globals"}) | {
    "final_answer"
}


def may_call_tools(codes: Iterable[str], tools: Collection[str] = ()) -> bool:
    """False only if the code defines or imports all that it calls, and binds every name that it uses."""
    defined, assigned = set(_HARMLESS), set[str]()
    for code in codes:
        if not (nodes := nodes_of(code)):
            return True
        used, called = set[str](), set[str]()
        for node in nodes:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined.add(node.name)
            elif isinstance(node, ast.alias):
                defined.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.arg):
                assigned.add(node.arg)
            elif isinstance(node, ast.ExceptHandler) and node.name:
                assigned.add(node.name)
            elif isinstance(node, ast.Name):
                (used if isinstance(node.ctx, ast.Load) else assigned).add(node.id)
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                called.add(node.func.id)
        if called - defined or used - defined - assigned or not used.isdisjoint(tools):
            return True
    return False
