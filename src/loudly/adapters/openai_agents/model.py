"""A model as a watched run calls it: recorded, held to the deadline, and told of nudges."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from agents import Agent, ItemHelpers, Model, ModelBehaviorError, ModelResponse, ModelSettings, Usage
from agents.models._run_context import defer_model_dispatch, take_model_dispatch
from agents.testing import ModelStep, ScriptedModel, assistant_message

from loudly.adapters.openai_agents.reading import (
    UnfinishedReply,
    arguments_of,
    model_name,
    name_of,
    read_items,
    spec_of,
    tool_asked,
)
from loudly.adapters.openai_agents.run import SdkRun
from loudly.adapters.timed_streams import closing_async, until_deadline_async
from loudly.importers.messages import results_by_id, text_of
from loudly.recorder.calls import OpenModelCall
from loudly.recorder.loop_calls import CallRejected
from loudly.recorder.stop import Halt
from loudly.recorder.tool_loop import ToolLoop


@dataclass
class _Request:
    """The arguments of a model call, in the order and with the names of `Model.get_response`."""

    system_instructions: str | None
    input: Any
    model_settings: ModelSettings
    tools: list[Any]
    output_schema: Any
    handoffs: list[Any]
    tracing: Any
    previous_response_id: str | None = None
    conversation_id: str | None = None
    prompt: Any = None

    async def get(self, model: Model) -> ModelResponse:
        return await model.get_response(**vars(self))

    def stream(self, model: Model) -> Any:
        """By position, as the SDK passes them: a user's model may have other names for these."""
        values, names = list(vars(self).values()), list(vars(self))
        return model.stream_response(*values[:7], **dict(zip(names[7:], values[7:], strict=True)))


class WatchedModel:
    """Stands in for a model, also to `isinstance`, by which the SDK picks what it sends."""

    def __init__(self, model: Model, agent: Agent[Any], run: SdkRun) -> None:
        self._model, self._agent, self._run = model, agent, run

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._model.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def get_response(self, *given: Any, **named: Any) -> ModelResponse:
        request = _Request(*given, **named)

        async def ask() -> ModelResponse:
            try:
                return await request.get(self._model)
            except ModelBehaviorError as error:
                _record_unfinished_reply(call, error)
                raise

        try:
            loop, call = self._begin(request)
            response = await call.attempt_async(ask)
        except Halt as halt:
            return await request.get(await self._closing_model(halt, request))
        return replace(response, end_turn=False) if self._goes_on(loop, call, request, response) else response

    async def stream_response(self, *given: Any, **named: Any) -> AsyncIterator[Any]:
        request, call, items = _Request(*given, **named), None, []
        try:
            loop, call = self._begin(request)
            events = request.stream(self._model)
            if loop.live.run.abandons_calls:
                events = until_deadline_async(loop, events)
            async with closing_async(events):
                async for event in events:
                    if event.type == "response.output_item.done":
                        items.append(event.item)
                    elif event.type in ("response.completed", "response.incomplete"):
                        response = _whole_response(event.response, items)
                        if event.type == "response.incomplete":
                            details = event.response.incomplete_details
                            call.returned(UnfinishedReply(response, details.reason if details else None))
                        elif self._goes_on(loop, call, request, response):
                            event = Model.with_turn_decision(event, end_turn=False)
                    yield event
        except Halt as halt:
            async for event in request.stream(await self._closing_model(halt, request)):
                yield event
        except Exception as error:
            if call is not None:
                _record_unfinished_reply(call, error)
                call.raised(error)
            raise

    def _begin(self, request: _Request) -> tuple[ToolLoop, OpenModelCall]:
        run, name = self._run, model_name(self._model)
        # Before a hand-off, so that the next agent is told what the last one no longer can be.
        last = run.loop if run.loop and run.loop.has_started else None
        notes = [self._end_turn(last, request)] if last else []
        loop = run.loop_of(self._agent)
        assert loop is not None
        if not loop.has_started and _has_replies(request.input):
            loop.note_history()
        loop.describe(
            model=name,
            prompt=request.system_instructions or "",
            tools=[spec_of(tool) for tool in request.tools if not loop.knows(name_of(tool))],
            answer_tools=[hand_off.tool_name for hand_off in request.handoffs],
        )
        if self._record_rejections(loop, request) or loop is not last:
            notes.append(loop.take_note())
        at = len(request.input)
        run.notes += [(at, request.input[at - 1 : at], note) for note in notes if note]
        request.input = self._with_notes(request.input)
        run.requests = {}
        call = loop.begin_model(name)
        # A model reports that it has sent a request by its own identity, which the SDK did not see.
        if on_dispatch := take_model_dispatch(self):
            defer_model_dispatch(self._model, on_dispatch)
        return loop, call

    def _end_turn(self, loop: ToolLoop, request: _Request) -> str | None:
        """Records the requests that reached no tool, and gives the note that the turn has earned."""
        run = self._run
        # No hook tells of a call that a guardrail turned down, but the model is shown why.
        unreached = [id for id, tool in run.requests.items() if loop.knows(tool)]
        results = results_by_id(request.input) if unreached else {}
        for id in unreached:
            if id in results:
                loop.reject(id, CallRejected(text_of(results[id].content)))
        return loop.take_note()

    def _record_rejections(self, loop: ToolLoop, request: _Request) -> bool:
        """Those of a person, during the pause that this run goes on from. Gives whether there were any."""
        awaited, self._run.awaited = self._run.awaited, {}
        results = results_by_id(request.input) if awaited else {}
        rejected = [
            (name, arguments_of(item.arguments), text_of(results[id].content))
            for id, item in awaited.items()
            if id and id in results and (name := item.qualified_name) and loop.knows(name)
        ]
        for each in rejected:
            loop.record_rejection(*each)
        return bool(rejected)

    def _with_notes(self, items: list[Any]) -> list[Any]:
        """The SDK builds the input anew each turn. A note whose place a filter has removed is left out."""
        notes = self._run.notes
        notes[:] = [(at, before, note) for at, before, note in notes if items[at - 1 : at] == before]
        for at, _, note in reversed(notes):
            items = [*items[:at], {"role": "user", "content": note}, *items[at:]]
        notes[:] = [each for each in notes if each[0]]
        return items

    def _goes_on(self, loop: ToolLoop, call: OpenModelCall, request: _Request, reply: ModelResponse) -> bool:
        """Records the reply. True if it must not end the run: its answer is refused, or there is a stop."""
        run = self._run
        run.requests = {
            each.call_id: tool_asked(each) for each in reply.output if each.type == "function_call"
        }
        try:
            call.returned(reply)
            if _record_hosted_calls(loop, reply) or not loop.is_steered:
                return False
            return any(not run.answer(value) for value in _answer_in(reply, request.output_schema))
        except Halt as halt:
            if not run.answers_after(halt):
                raise
            return True

    async def _closing_model(self, halt: Halt, request: _Request) -> Model:
        """One that gives the closing answer of `on_stop="answer"`. Without that option, raises the halt."""
        run, usage = self._run, Usage()
        wants_text = request.output_schema is None or request.output_schema.is_plain_text()
        if not (run.root and run.answers_after(halt) and wants_text):
            raise halt

        async def ask(prompt: str) -> Any:
            settings = replace(request.model_settings, tool_choice=None, parallel_tool_calls=None)
            items = [*request.input, {"role": "user", "content": prompt}]
            closing = replace(request, input=items, model_settings=settings, tools=[], handoffs=[])
            response = await closing.get(self._model)
            usage.add(response.usage)
            return response

        with suppress(Halt):
            run.end_hand_off(halt)
        text = await run.root.live.closing_answer_async(
            run.root.read_closing_reply, ask, model_name(self._model)
        )
        return ScriptedModel([ModelStep([assistant_message(text)], usage, response_id=None)])


def _record_unfinished_reply(call: OpenModelCall, error: Exception) -> None:
    """The SDK raises for a reply that was cut off, though its tokens are spent. Only its words say why."""
    usage = getattr(error, "_terminal_usage", None)
    if usage and (reason := re.search("max_output_tokens|length|content_filter", str(error))):
        call.returned(UnfinishedReply(ModelResponse([], usage, None), reason[0]))


def _whole_response(streamed: Any, items: list[Any]) -> ModelResponse:
    response = ModelResponse([], Usage(), streamed.id)
    # Set afterwards, to skip a validation that the SDK does not apply to streams either.
    response.output, response.usage = streamed.output or items, streamed.usage
    return response


def _has_replies(items: list[Any]) -> bool:
    return any(item.get("role") not in ("user", "system", "developer") for item in items)


def _record_hosted_calls(loop: ToolLoop, reply: ModelResponse) -> bool:
    """Gives whether the reply also asks for work from this process."""
    others = [item for item in reply.output if item.type not in ("message", "reasoning", "function_call")]
    waits = any(item.type in ("function_call", "mcp_approval_request") for item in reply.output)
    if others:
        said = read_items(others)
        results = {result.id: result for result in said.results}
        # Their names are those of the items' types, which need not be the tools'.
        loop.describe(answer_tools=[asked.name for asked in said.requests])
        for asked in said.requests:
            if result := results.get(asked.id):
                loop.record_hosted_call(asked.name, arguments_of(asked.arguments), result.content, result.ok)
            waits |= result is None
    return waits


def _answer_in(reply: ModelResponse, schema: Any) -> list[Any]:
    """The answer that the SDK is about to find in a reply that asks for no tool, or nothing."""
    messages = [item for item in reply.output if item.type == "message"]
    if not messages or reply.end_turn is False or ItemHelpers.extract_refusal(messages[-1]):
        return []
    text = ItemHelpers.extract_text(messages[-1]) or ""
    with suppress(ModelBehaviorError):
        return [text if schema is None or schema.is_plain_text() else schema.validate_json(text)]
    return []
