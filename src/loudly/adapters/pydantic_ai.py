"""What `loudly.watch` does to a pydantic-ai agent: each run gets a capability that drives a `ToolLoop`.

Every way to run an agent goes through its `iter`, so that is the one method that is wrapped.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from itertools import takewhile
from types import MethodType
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_ai import (
    Agent,
    AgentRun,
    CallToolsNode,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRequestNode,
    RunContext,
    ToolDefinition,
    exceptions,
)
from pydantic_ai import messages as m
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.usage import RequestUsage
from pydantic_graph import End

from loudly.adapters.internals import require_internal
from loudly.adapters.loop_watcher import LoopWatcher, refuse_closing_answer
from loudly.adapters.reading import cut_short, tool_spec
from loudly.recorder.calls import OpenModelCall, Reply
from loudly.recorder.frameworks import Framework
from loudly.recorder.setup import Setup
from loudly.recorder.stop import Halt
from loudly.recorder.tool_loop import ToolLoop
from loudly.settings import SettingsError
from loudly.trace.builder import Briefing
from loudly.trace.events import ToolSpec
from loudly.trace.usage import read_usage
from loudly.wording.stop_line import stop_line

_Handler = Callable[[Any], Awaitable[Any]]
_Context = RunContext[Any]
_REJECTIONS = (ValidationError, exceptions.ModelRetry, exceptions.ToolRetryError)


def attach(agent: Agent[Any, Any], setup: Setup, sandbox: object) -> Agent[Any, Any]:
    _require_text_answer(setup, agent.output_type)
    if isinstance(agent.model, Model):
        setup.require_price(_model_name(agent.model))
    return _wrapped(agent, setup, sandbox)


def _wrapped(agent: Agent[Any, Any], setup: Setup, sandbox: object = False) -> Agent[Any, Any]:
    LoopWatcher(agent, PYDANTIC_AI, setup, sandbox)
    vars(agent).update(iter=MethodType(_iter, agent), __reduce_ex__=MethodType(_reduce, agent))
    # A `WrapperAgent` has its own `realtime`, whose sessions open through these two.
    for name in ("realtime", "_open_realtime_session", "_resolve_realtime_session"):
        vars(agent)[name] = _refuse_realtime
    return agent


def _refuse_realtime(*_: Any, **__: Any) -> NoReturn:
    raise SettingsError(
        "`realtime` cannot work for a watched agent: a realtime session has no model requests to record or "
        "stop. Open it from an agent that is not watched"
    )


def _reduce(agent: Agent[Any, Any], _protocol: int) -> tuple[Any, ...]:
    """For `copy`: a copy is wrapped anew, since our `iter` would run the original."""
    watcher = LoopWatcher.find(agent)
    assert watcher is not None
    ours = (watcher, agent.iter, agent.__reduce_ex__)
    state = {name: value for name, value in vars(agent).items() if all(value is not own for own in ours)}
    return lambda: _wrapped(object.__new__(type(agent)), watcher.setup), (), state


def _require_text_answer(setup: Setup, output_type: Any) -> None:
    kinds = output_type if isinstance(output_type, list | tuple) else [output_type]
    if str not in kinds:
        refuse_closing_answer(setup, PYDANTIC_AI)


def _iter(agent: Agent[Any, Any], user_prompt: Any = None, **given: Any) -> AbstractAsyncContextManager[Any]:
    if given.get("infer_name", True) and agent.name is None:
        # pydantic-ai names an agent after its caller's variable, which would now be one of ours.
        agent._infer_name(inspect.currentframe())
    return _watched_run(agent, user_prompt, given | {"infer_name": False})


@asynccontextmanager
async def _watched_run(
    agent: Agent[Any, Any], prompt: Any, given: dict[str, Any]
) -> AsyncIterator[AgentRun[Any, Any]]:
    watcher = LoopWatcher.find(agent)
    assert watcher is not None
    _require_text_answer(watcher.setup, given.get("output_type") or agent.output_type)
    history = given.get("message_history") or getattr(given.get("conversation"), "messages", ())
    conversation = given.get("conversation_id") or (history[-1].conversation_id if history else None)
    deferred = given.get("deferred_tool_results")
    briefing = Briefing(task=_text(prompt) or _latest_prompt(history))
    with watcher.new_loop(
        briefing, name=agent.name, conversation=conversation, has_history=bool(history)
    ) as loop:
        if deferred or prompt is None:
            loop.note_earlier_calls(_tools_used_for_task(history))
        # Last, and so nearest to the model and the tools.
        given["capabilities"] = [*(given.get("capabilities") or ()), _Recorder(loop, history, deferred)]
        async with type(agent).iter(agent, prompt, **given) as run:
            try:
                yield run
            finally:
                watcher.remember(run.conversation_id, loop)
        if run.result is None:
            return
        if isinstance(output := run.result.output, DeferredToolRequests):
            loop.pause("it waits for " + ("a person's approval" if output.approvals else "deferred calls"))
        elif not (loop.has_answered or loop.live.run.answered_stop):
            loop.answer(output)


class _Recorder(AbstractCapability[Any]):
    """Made for one run."""

    def __init__(
        self, loop: ToolLoop, history: Sequence[m.ModelMessage], deferred: DeferredToolResults | None
    ) -> None:
        self._loop = loop
        settled = {*deferred.calls, *deferred.approvals} if deferred else ()
        # By id, the requests that wait for a person or for the caller, and have not reached a tool.
        self._awaited = {
            call.tool_call_id: call
            for message in (history if settled else ())
            if isinstance(message, m.ModelResponse)
            for call in message.tool_calls
            if call.tool_call_id in settled
        }
        self._model_call: OpenModelCall | None = None
        self._note: str | None = None
        self._response: m.ModelResponse | None = None

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def wrap_model_request(
        self, ctx: _Context, *, request_context: ModelRequestContext, handler: _Handler
    ) -> m.ModelResponse:
        loop, request = self._loop, request_context
        self._describe(request)
        self._record_deferred(request.messages)
        self._model_call = self._response = None
        with loop.as_tripped():
            try:
                self._note = loop.take_note()
                self._model_call = loop.begin_model(_model_name(request.model))
                response: m.ModelResponse = await self._model_call.make_async(lambda: handler(request))
            except Halt:
                if not loop.live.answers_after_stop:
                    raise
                if self._response is not None:
                    # Its calls are refused, and the next request closes the run.
                    return self._response
                if request.streaming and self._model_call is not None:
                    raise
                return await self._closing_response(request)
        return response

    async def before_model_request(
        self, ctx: _Context, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if note := self._note:
            self._note = None
            ctx.enqueue(note)
        return request_context

    async def prepare_model_request(
        self, ctx: _Context, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Before each attempt, so that no retry starts after a stop."""
        self._loop.live.run.gate(self._loop.live.agent)
        return request_context

    async def after_model_request(
        self, ctx: _Context, *, request_context: ModelRequestContext, response: m.ModelResponse
    ) -> m.ModelResponse:
        """Here, since a hook of the user's may yet reject the response, whose tokens are spent."""
        assert self._model_call is not None
        self._response = response
        offered = request_context.model_request_parameters.function_tools
        deferred = {tool.name for tool in offered if tool.defer}
        self._awaited = {
            call.tool_call_id: call for call in response.tool_calls if call.tool_name in deferred
        }
        with suppress(Halt):
            self._model_call.returned(response)
        for call, result in response.native_tool_calls:
            self._loop.record_hosted_call(call.tool_name, _arguments(call), result.content)
        return response

    async def wrap_tool_validate(
        self, ctx: _Context, *, call: m.ToolCallPart, tool_def: ToolDefinition, args: Any, handler: _Handler
    ) -> Any:
        try:
            return await handler(args)
        except _REJECTIONS as error:
            self._awaited.pop(call.tool_call_id, None)
            self._loop.reject(call.tool_call_id, _own_error(error))
            raise

    async def wrap_tool_execute(
        self, ctx: _Context, *, call: m.ToolCallPart, tool_def: ToolDefinition, args: Any, handler: _Handler
    ) -> Any:
        loop = self._loop
        self._awaited.pop(call.tool_call_id, None)
        if not loop.knows(tool_def.name):
            # An approved call comes before any request.
            loop.describe(model=_model_name(ctx.model), tools=self._new_specs(ctx.tools.values()))
        with loop.as_tripped():
            return await loop.call_tool_async(
                call.tool_name, _arguments(call), call.tool_call_id, lambda: handler(args)
            )

    async def on_tool_execute_error(
        self, ctx: _Context, *, call: m.ToolCallPart, tool_def: ToolDefinition, args: Any, error: Exception
    ) -> Any:
        """Before a hook of the user's can turn it into a result."""
        if open_call := self._loop.open_call(call.tool_call_id):
            with suppress(Halt):
                open_call.raised(error)
        raise error

    async def wrap_output_validate(
        self, ctx: _Context, *, output_context: Any, output: Any, handler: _Handler
    ) -> Any:
        with self._noting_rejection(ctx):
            return await handler(output)

    async def wrap_output_process(
        self, ctx: _Context, *, output_context: Any, output: Any, handler: _Handler
    ) -> Any:
        with self._noting_rejection(ctx):
            return await handler(output)

    async def after_node_run(self, ctx: _Context, *, node: Any, result: Any) -> Any:
        """Judges an answer while the run can still go on. Under `run_stream` the caller has it already."""
        if not (isinstance(node, CallToolsNode) and isinstance(result, End)):
            return result
        loop, run, output = self._loop, self._loop.live.run, result.data.output
        if not loop.is_steered or run.answered_stop or isinstance(output, DeferredToolRequests):
            return result
        with loop.as_tripped():
            try:
                note = None if loop.answer(output) else loop.take_note()
            except Halt:
                if run.trip is None or not loop.live.answers_after_stop:
                    raise
                note = stop_line(run.trip.rule)
        return ModelRequestNode[Any, Any](m.ModelRequest.user_text_prompt(note)) if note else result

    @contextmanager
    def _noting_rejection(self, ctx: _Context) -> Iterator[None]:
        try:
            yield
        except _REJECTIONS as error:
            if not ctx.partial_output:
                self._loop.reject_answer(_own_error(error))
            raise

    def _describe(self, request: ModelRequestContext) -> None:
        offered = request.model_request_parameters
        self._loop.describe(
            model=_model_name(request.model),
            prompt=_system_prompt(request) if self._model_call is None else "",
            tools=self._new_specs(offered.function_tools),
            answer_tools=[tool.name for tool in offered.output_tools],
        )

    def _record_deferred(self, messages: Sequence[m.ModelMessage]) -> None:
        """No hook tells of a call that a person denied or the caller made, but the model is shown both."""
        loop, awaited, self._awaited = self._loop, self._awaited, {}
        latest = takewhile(lambda message: isinstance(message, m.ModelRequest), reversed(messages))
        for part in (part for message in latest for part in message.parts) if awaited else ():
            if not isinstance(part, m.ToolReturnPart | m.RetryPromptPart):
                continue
            if (call := awaited.get(part.tool_call_id)) is None or not loop.knows(call.tool_name):
                continue
            outcome = part.outcome if isinstance(part, m.ToolReturnPart) else "failed"
            if outcome == "denied":
                loop.record_rejection(call.tool_name, _arguments(call), str(part.content))
            else:
                ok = None if outcome == "success" else False
                loop.record_hosted_call(call.tool_name, _arguments(call), part.content, ok)

    def _new_specs(self, tools: Iterable[ToolDefinition]) -> list[ToolSpec]:
        return [_spec(tool) for tool in tools if tool.kind != "output" and not self._loop.knows(tool.name)]

    async def _closing_response(self, request: ModelRequestContext) -> m.ModelResponse:
        usage = RequestUsage()

        async def ask(prompt: str) -> m.ModelResponse:
            messages = [*request.messages, m.ModelRequest.user_text_prompt(prompt)]
            response = await model_request(request.model, messages, model_settings=request.model_settings)
            if response.usage.cost is None:
                # As an agent's own requests are priced. It raises for a model that it has no price for.
                with suppress(Exception):
                    response.usage.cost = response.cost().total_price
            usage.incr(response.usage)
            return response

        loop = self._loop
        text = await loop.live.closing_answer_async(loop.read_closing_reply, ask, _model_name(request.model))
        return m.ModelResponse([m.TextPart(text)], usage=usage, model_name=request.model.model_name)


# A hook that this version of pydantic-ai does not know would never be called.
for _hook in filter(inspect.iscoroutinefunction, vars(_Recorder).values()):
    if not _hook.__name__.startswith("_"):
        require_internal(f"pydantic_ai.capabilities:AbstractCapability.{_hook.__name__}")
require_internal("pydantic_ai:Agent.iter", "capabilities")
require_internal("pydantic_ai:Agent._infer_name")


def _spec(tool: ToolDefinition) -> ToolSpec:
    returns = (tool.return_schema or {}).get("type")
    return tool_spec(
        tool.name,
        tool.description,
        tool.parameters_json_schema,
        output_type=returns if isinstance(returns, str) else None,
        # As `MCPToolset` marks its tools. It cannot be imported without the MCP packages.
        is_mcp={"meta", "annotations"} <= (tool.metadata or {}).keys(),
    )


def _model_name(model: Any) -> str | None:
    """None where only the response tells."""
    return None if isinstance(model, FallbackModel) else str(model.model_name)


def _text(content: Any) -> str:
    parts = [content] if isinstance(content, str) else content or ()
    texts = (part.content if isinstance(part, m.TextContent) else part for part in parts)
    return "\n".join(text for text in texts if isinstance(text, str))


def _latest_prompt(history: Sequence[m.ModelMessage]) -> str:
    parts = (part for message in reversed(history) for part in reversed(message.parts))
    return next((_text(part.content) for part in parts if isinstance(part, m.UserPromptPart)), "")


def _tools_used_for_task(history: Sequence[m.ModelMessage]) -> Iterator[str]:
    parts = (part for message in reversed(history) for part in reversed(message.parts))
    for part in takewhile(lambda part: not isinstance(part, m.UserPromptPart), parts):
        if isinstance(part, m.ToolReturnPart) and part.outcome == "success":
            yield part.tool_name


def _system_prompt(request: ModelRequestContext) -> str:
    first = request.messages[0].parts if request.messages else ()
    texts = [part.content for part in first if isinstance(part, m.SystemPromptPart)]
    texts += [part.content for part in request.model_request_parameters.instruction_parts or ()]
    return "\n\n".join(texts)


def _arguments(call: m.BaseToolCallPart) -> dict[str, Any]:
    try:
        return call.args_as_dict(raise_if_invalid=True)
    except (ValueError, AssertionError):
        return {"0": call.args}


def _read_reply(response: m.ModelResponse) -> Reply:
    requests = [
        {"id": call.tool_call_id, "name": call.tool_name, "arguments": _arguments(call)}
        for call in response.tool_calls
    ]
    ending = cut_short(finish_reason=response.finish_reason)
    return Reply(response.text, requests, read_usage(response.usage), ending, response.model_name)


def _own_error(error: BaseException) -> BaseException:
    wrappers = (exceptions.ToolRetryError, exceptions.ToolFailedError, exceptions.ToolRetriesExceeded)
    return error.__cause__ or error if isinstance(error, wrappers) else error


def _is_step_limit(error: BaseException) -> bool:
    """Only its words tell these from the limits on tokens and cost."""
    is_limit = isinstance(error, exceptions.UsageLimitExceeded)
    return is_limit and ("request_limit" in str(error) or "tool_calls_limit" in str(error))


PYDANTIC_AI = Framework(
    name="pydantic-ai",
    read_reply=_read_reply,
    own_result=lambda result: result.return_value if isinstance(result, m.ToolReturn) else result,
    own_error=_own_error,
    is_pause=lambda error: isinstance(error, exceptions.ApprovalRequired | exceptions.CallDeferred),
    is_step_limit=_is_step_limit,
)
