"""Where loudly hooks into the SDK. Each wrapper passes straight through outside a watched run.

The SDK's public hooks are not enough. None fires when a run fails or pauses, sees the exception of a tool
that has its own error function, or can give up on a call. Those of an agent miss the agents that it hands off
to. So `install` wraps a few of the SDK's functions, and changes no agent, tool, hook or `RunConfig`.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from pkgutil import resolve_name
from typing import Any

from agents import FunctionTool, InputGuardrailTripwireTriggered, RunState, ToolApprovalItem
from agents import tool as sdk_tool
from agents._public_agent import get_public_agent

from loudly.adapters.internals import require_internal
from loudly.adapters.openai_agents.model import WatchedModel
from loudly.adapters.openai_agents.reading import AwaitsApproval, arguments_of, read_items, spec_of
from loudly.adapters.openai_agents.run import SdkRun
from loudly.adapters.openai_agents.watcher import SdkWatcher
from loudly.importers.messages import text_of
from loudly.recorder import notes
from loudly.recorder.stop import Halt
from loudly.recorder.tool_loop import ToolLoop

_Async = Callable[..., Awaitable[Any]]


@dataclass
class _ToolAtWork:
    loop: ToolLoop
    tool: FunctionTool
    id: str
    # The run of the agent behind an `as_tool`.
    sub_run: SdkRun | None = None


_run: ContextVar[SdkRun | None] = ContextVar("loudly_sdk_run", default=None)
_tool: ContextVar[_ToolAtWork | None] = ContextVar("loudly_sdk_tool", default=None)


async def _drive(agent: Any, given: Any, options: dict[str, Any], work: _Async) -> Any:
    at_work = _tool.get()
    caller = at_work if at_work and at_work.tool._agent_instance is agent else None
    run = SdkRun(agent, given, options, caller.loop if caller else None)
    if caller:
        caller.sub_run = run
    if "error_handlers" in options:
        options["error_handlers"] = run.noting_step_limit(options["error_handlers"])
    outer_run, outer_tool = _run.set(run), _tool.set(None)
    try:
        run.finish(result := await work(**options))
    except BaseException as error:
        run.end(error)
        raise
    finally:
        _run.reset(outer_run)
        _tool.reset(outer_tool)
    run.end(None)
    return result


async def _runner_run(
    original: _Async, /, runner: Any, starting_agent: Any, input: Any, **options: Any
) -> Any:
    return await _drive(starting_agent, input, options, partial(original, runner, starting_agent, input))


async def _start_streaming(original: _Async, /, **options: Any) -> None:
    """The task behind `run_streamed`. What it raises, `stream_events` raises."""
    result = options["streamed_result"]

    async def work(**options: Any) -> Any:
        await original(**options)
        run = _run.get()
        for checked in result.input_guardrail_results if run and run.root else ():
            if checked.output.tripwire_triggered:
                raise InputGuardrailTripwireTriggered(checked)
        return result

    given = options["run_state"] if options["is_resumed_state"] else options["starting_input"]
    await _drive(options["starting_agent"], given, options, work)


def _clone(original: Callable[..., Any], /, agent: Any, **changes: Any) -> Any:
    clone = original(agent, **changes)
    if watcher := SdkWatcher.find(agent):
        SdkWatcher(clone, watcher.setup)
    return clone


def _get_model(original: Callable[..., Any], /, agent: Any, run_config: Any) -> Any:
    model, run, agent = original(agent, run_config), _run.get(), get_public_agent(agent)
    if run is None or not run.watches(agent):
        return model
    # The SDK cleans up after each model once, by identity.
    return run.models.setdefault((id(model), id(agent)), WatchedModel(model, agent, run))


async def _invoke_function_tool(original: _Async, /, **given: Any) -> Any:
    run, tool, context = _run.get(), given["function_tool"], given["context"]
    if run is None or (loop := run.loop_of(context.agent)) is None:
        return await original(**given)
    at_work, outcomes = _ToolAtWork(loop, tool, context.tool_call_id), []

    async def work() -> Any:
        token = _tool.set(at_work)
        try:
            outcomes.append(outcome := await original(**given))
        finally:
            _tool.reset(token)
        if at_work.sub_run and at_work.sub_run.is_paused:
            raise AwaitsApproval
        if outcome.is_sdk_generated_error:
            _end_call(at_work, outcome.output, ok=False)
        return outcome.output

    run.requests.pop(at_work.id, None)
    run.awaited.pop(at_work.id, None)
    if not loop.knows(tool.qualified_name):
        # An approved call comes before any model call.
        loop.describe(tools=[spec_of(tool)])
    try:
        output = await loop.call_tool_async(
            tool.qualified_name, arguments_of(given["arguments"]), at_work.id, work
        )
    except AwaitsApproval:
        return outcomes[0]
    except Halt as halt:
        if not run.answers_after(halt):
            raise
        output = outcomes[0].output if outcomes else notes.missing_result(str(halt))
    if outcomes and output is outcomes[0].output:
        return outcomes[0]
    # loudly's own words, which need not fit the tool's output schema.
    return sdk_tool._FunctionToolInvocationResult(output, is_sdk_generated_error=True)


async def _handle_tool_error(original: _Async, /, **given: Any) -> Any:
    """Before the tool's error function turns the exception into words for the model."""
    at_work = _tool.get()
    if at_work and at_work.tool is given["function_tool"] and (call := at_work.loop.open_call(at_work.id)):
        with suppress(Halt):
            call.raised(given["error"])
    return await original(**given)


async def _read_mcp_result(original: _Async, /, **given: Any) -> Any:
    """The SDK hands on only the text of a result that the server marked as an error."""
    if (at_work := _tool.get()) and at_work.tool._mcp_tool_binding is not None:
        result, output = given["result"], given["tool_output"]
        # Version 2 of the MCP SDK renamed it, and the old name may warn.
        failed = result.is_error if hasattr(result, "is_error") else getattr(result, "isError", None)
        _end_call(
            at_work, text_of([output] if isinstance(output, dict) else output), False if failed else None
        )
    return await original(**given)


async def _run_built_in_tool(original: _Async, /, **given: Any) -> Any:
    """A shell, a computer, a patch or a custom tool that runs in this process."""
    if (run := _run.get()) is None or (loop := run.loop_of(given["agent"])) is None:
        return await original(**given)
    [asked] = read_items([(given.get("call") or given["action"]).tool_call]).requests
    run.awaited.pop(asked.id, None)
    call = loop.begin_tool(asked.name, arguments_of(asked.arguments), asked.id, writes=asked.writes)
    item = await call.attempt_async(lambda: original(**given))
    if isinstance(item, ToolApprovalItem):
        call.raised(AwaitsApproval())
    else:
        [result] = read_items([item.raw_item]).results
        call.ended(text_of(result.content), result.ok, result.exit_code)
    return item


def _end_call(at_work: _ToolAtWork, result: Any, ok: bool | None) -> None:
    if call := at_work.loop.open_call(at_work.id):
        call.ended(result, ok)


# Each function of the SDK, its wrapper, and the arguments that the wrapper reads by name.
_WRAPPERS: list[tuple[str, Callable[..., Any], str]] = [
    ("agents:Agent.clone", _clone, ""),
    ("agents.run:AgentRunner.run", _runner_run, "starting_agent input"),
    (
        "agents.run:start_streaming",
        _start_streaming,
        "streamed_result starting_agent starting_input run_state is_resumed_state error_handlers",
    ),
    ("agents.run_internal.run_loop:get_model", _get_model, "agent run_config"),
    (
        "agents.run_internal.tool_execution:_invoke_function_tool_with_metadata",
        _invoke_function_tool,
        "function_tool context arguments",
    ),
    (
        "agents.tool:maybe_invoke_function_tool_failure_error_function",
        _handle_tool_error,
        "function_tool error",
    ),
    ("agents.mcp.util:MCPUtil._extract_custom_data", _read_mcp_result, "result tool_output"),
    ("agents.run_internal.tool_actions:ComputerAction.execute", _run_built_in_tool, "agent action"),
    *(
        (f"agents.run_internal.tool_actions:{kind}Action.execute", _run_built_in_tool, "agent call")
        for kind in ("LocalShell", "Shell", "CustomTool", "ApplyPatch")
    ),
]


def install() -> None:
    """All or nothing, so that no run is half watched."""
    require_internal("agents.tool:_FunctionToolInvocationResult", "output", "is_sdk_generated_error")
    require_internal("agents:FunctionTool", "_agent_instance", "_mcp_tool_binding")
    if missing := {"_original_input", "_generated_items"} - RunState.__annotations__.keys():
        raise ImportError(f"its `RunState` has no `{min(missing)}`")
    for place, _, parameters in _WRAPPERS:
        require_internal(place, *parameters.split())
    for place, ours, _ in _WRAPPERS:
        owner, _, name = place.replace(":", ".").rpartition(".")
        setattr(resolve_name(owner), name, _wrapped(resolve_name(place), ours))


def _wrapped(original: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    """A function, and no `partial`, so that it binds as a method."""
    return wraps(original)(lambda *given, **named: ours(original, *given, **named))
