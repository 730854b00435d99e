"""The tools of OpenHands, SWE-agent and mini-swe-agent: which write, which end a run, how they fail."""

import re
from typing import Any

from msgspec.structs import replace

from loudly.importers.json_values import as_dict, as_text
from loudly.importers.messages import Message, Request, Result
from loudly.trace.failure import command_succeeded

_SHELLS = ("execute_bash", "bash", "terminal", "execute_powershell")
_EDITORS = ("str_replace_editor", "str_replace_based_edit_tool", "file_editor")
_EDITS = ("create", "str_replace", "insert", "undo_edit")
# SWE-agent's own commands. Any other action is a line for the shell.
SWE_AGENT_EDITS = ("create", "edit", "insert", "append")
_SWE_AGENT_COMMANDS = (
    *SWE_AGENT_EDITS,
    *("open", "goto", "scroll_up", "scroll_down", "find_file", "search_dir", "search_file", "filemap"),
    *("submit", "str_replace_editor"),
)
_FINISH_ARGUMENTS = {"message", "task_completed", "outputs", "summary", "security_risk", "command", "result"}
_EXIT_CODE = re.compile(
    r"(?:\A<returncode>|\Aexitcode: |\AExit code: "
    r"|\[(?:The command completed|Command (?:-?\d+ )?finished) with exit code )"
    r"(-?\d{1,9})"
)
# What a shell's result holds beside the command's own output.
_FRAME = re.compile(
    r"</?output>|<returncode>\d+</returncode>|\A[Ee]xit ?code: .*"
    r"|^\[(?:The command completed|Command |Current working directory|Python interpreter).*",
    re.MULTILINE,
)
_REFUSED_EDIT = re.compile(
    r"\s*(?:ERROR:|Your proposed edit has introduced new syntax error"
    r"|No replacement was performed"
    r"|Your edit was not applied|No file open|File already exists at|Invalid `\w+`"
    r"|Parameter `\w+` is required"
    r"|The path \S+ (?:does not exist|is not an absolute path))"
)


class Finish(Request):
    """A request that ends the run, with its `message` as the answer."""

    @property
    def is_answer(self) -> bool:
        return True

    @property
    def answer(self) -> Any:
        return as_dict(self.arguments).get("message", "")


def with_coding_tools(turns: list[Message]) -> list[Message]:
    """The turns with writes, exit codes and `finish` filled in. Those that were given stay as they are."""
    names = {request.name for turn in turns for request in turn.requests}
    if names.isdisjoint((*_SHELLS, *_EDITORS, "finish", "execute_ipython_cell")):
        return turns
    read: list[Message] = []
    asked: list[Request] = []
    last_reply = next(turn for turn in reversed(turns) if turn.requests or turn.role == "assistant")
    for turn in turns:
        if turn.requests:
            asked = [_request(request, turn, turn is last_reply) for request in turn.requests]
            turn = replace(turn, requests=asked)
        if turn.results:
            tools = {request.id: request.name for request in asked}
            results = [tool_result(tools.get(result.id, result.name), result) for result in turn.results]
            turn = replace(turn, results=results)
        read.append(turn)
    return read


def swe_agent_request(action: str) -> Request:
    """An action in SWE-agent's notation, such as `edit 3:4` with its lines, or a shell command."""
    name, *rest = action.split(maxsplit=1) or [""]
    if name not in _SWE_AGENT_COMMANDS:
        return Request("bash", {"command": action.strip()})
    given = "".join(rest).strip()
    if name in _EDITORS:
        command, _, given = given.partition(" ")
        return Request(name, {"command": command, "arguments": given}, writes=command in _EDITS)
    return Request(name, {"arguments": given} if given else {}, writes=name in SWE_AGENT_EDITS)


def tool_result(tool: str, result: Result) -> Result:
    """With the verdict that a shell's exit code or an editor's refusal gives."""
    text = as_text(result.content)
    if tool in (*_EDITORS, *SWE_AGENT_EDITS) and _REFUSED_EDIT.match(text):
        return replace(result, ok=False)
    if tool not in (*_SHELLS, "python"):
        return result
    code = result.exit_code
    if code is None and (codes := _EXIT_CODE.findall(text)):
        code = int(codes[0] if _EXIT_CODE.match(text) else codes[-1])
    # OpenHands writes -1 for a command that is still running.
    if code is None or code == -1:
        return replace(result, exit_code=None)
    ok = command_succeeded(code, _FRAME.sub("", text)) if result.ok is None else result.ok
    return replace(result, ok=ok, exit_code=code)


def shell_result(output: str, code: int, call_id: str) -> Result:
    ok = command_succeeded(code, output)
    return Result(output if ok or output.strip() else f"exit status {code}", call_id, ok=ok, exit_code=code)


def _request(request: Request, reply: Message, is_last: bool) -> Request:
    arguments = as_dict(request.arguments)
    finishes = request.name == "finish" and arguments.keys() <= _FINISH_ARGUMENTS
    if finishes or (request.name == "submit" and is_last and not arguments):
        # Older versions take no message, and the words beside the call are the answer.
        message = arguments.get("message") or arguments.get("result") or reply.text
        return Finish(request.name, {**arguments, "message": message}, request.id)
    if request.name == "edit_file" or (request.name in _EDITORS and arguments.get("command") in _EDITS):
        return replace(request, writes=True)
    return request
