"""Records an agent's model calls, and starts none after a stop."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from smolagents.models import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCallStreamDelta,
    agglomerate_stream_deltas,
)

from loudly.adapters.reading import cut_short, field
from loudly.adapters.smolagents.describe import model_name
from loudly.adapters.smolagents.proxy import Proxy
from loudly.adapters.smolagents.retries import with_gated_retries
from loudly.recorder.calls import Reply, ms_since
from loudly.recorder.live_agent import LiveAgent
from loudly.trace.builder import Purpose
from loudly.trace.events import CutShort
from loudly.trace.printing import safe_str
from loudly.trace.usage import Usage, estimate_tokens, read_usage, with_cost


class StepModel(Proxy):
    _purpose: ClassVar[Purpose] = "step"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.generate(*args, **kwargs)

    def generate(self, messages: Any, *args: Any, **kwargs: Any) -> Any:
        live = self._find_live()
        if live is None:
            return self._real.generate(messages, *args, **kwargs)
        live.run.gate(live.agent)
        started = time.perf_counter()
        try:
            reply = self._ask(live, lambda: self._real.generate(messages, *args, **kwargs))
        except Exception as error:
            self._record_failure(live, error, started)
            raise
        self._record(live, messages, reply, started)
        return reply

    def generate_stream(self, messages: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        live = self._find_live()
        if live is None:
            yield from self._real.generate_stream(messages, *args, **kwargs)
            return
        live.run.gate(live.agent)
        started = time.perf_counter()
        deltas = []
        try:
            stream = self._ask(live, lambda: iter(self._real.generate_stream(messages, *args, **kwargs)))
            while (delta := self._ask(live, lambda: next(stream, None))) is not None:
                deltas.append(delta)
                yield delta
        except Exception as error:
            self._record_failure(live, error, started)
            raise
        self._record(live, messages, agglomerate_stream_deltas(deltas), started)

    def _ask(self, live: LiveAgent, ask: Callable[[], Any]) -> Any:
        gate = partial(live.run.gate, live.agent)
        return live.wait_for("model", lambda: with_gated_retries(gate, self._real, ask))

    def _record(self, live: LiveAgent, messages: Any, reply: Any, started: float) -> None:
        read = read_reply(reply, messages)
        live.model(
            read.text,
            read.requests,
            usage=read.usage,
            model=model_name(self._real),
            cut_short=read.cut_short,
            purpose=self._purpose,
            textless=bool(read.requests) and reply.content is None,
            ms=ms_since(started),
        )

    def _record_failure(self, live: LiveAgent, error: Exception, started: float) -> None:
        live.model(
            None, model=model_name(self._real), purpose=self._purpose, error=error, ms=ms_since(started)
        )


class PlanModel(StepModel):
    _purpose = "plan"


class ClosingModel(StepModel):
    _purpose = "closing"


def answering_with(reply: ChatMessage) -> type[Proxy]:
    """A model proxy that gives a reply from the record. It asks no model, so it records nothing."""

    class RecordedModel(Proxy):
        def generate(self, *_args: Any, **_kwargs: Any) -> ChatMessage:
            return reply

        def generate_stream(self, *_args: Any, **_kwargs: Any) -> Iterator[ChatMessageStreamDelta]:
            yield ChatMessageStreamDelta(content=reply.content)
            for index, call in enumerate(reply.tool_calls or ()):
                given = call.function.arguments
                function = replace(
                    call.function, arguments=given if isinstance(given, str) else json.dumps(given)
                )
                delta = ChatMessageToolCallStreamDelta(index, call.id, call.type, function)
                yield ChatMessageStreamDelta(tool_calls=[delta])

    return RecordedModel


def read_reply(reply: Any, messages: Any) -> Reply:
    text = content_text(getattr(reply, "content", None))
    requests = [
        {"id": request.id, "name": request.function.name, "arguments": request.function.arguments}
        for request in getattr(reply, "tool_calls", None) or ()
    ]
    provider_usage, ending = _read_response(getattr(reply, "raw", None))
    return Reply(text, requests, _usage_of(reply, provider_usage, messages, text, requests), ending)


def content_text(content: Any) -> str:
    """The text of a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return "" if content is None else safe_str(content)


def _usage_of(reply: Any, raw: Usage, messages: Any, text: str, requests: list[dict[str, Any]]) -> Usage:
    """smolagents keeps two counts. The provider's response adds the cached and the reasoning tokens."""
    counted = getattr(reply, "token_usage", None)
    # The larger, since Bedrock's input count, as smolagents takes it, leaves out the cached tokens.
    read = max(int(getattr(counted, "input_tokens", 0) or 0), raw.input)
    written = max(int(getattr(counted, "output_tokens", 0) or 0), raw.output)
    # smolagents writes 0 where a provider reports nothing.
    estimated = not read or (not written and bool(text or requests))
    if estimated:
        read = read or estimate_tokens(
            sum(len(content_text(field(message, "content"))) for message in messages)
        )
        written = written or estimate_tokens(len(text) + sum(len(safe_str(r)) for r in requests))
    return Usage(
        input=read,
        output=written,
        cached=raw.cached,
        cache_written=raw.cache_written,
        reasoning=raw.reasoning,
        estimated=estimated,
        cost=raw.cost,
    )


def _read_response(response: Any) -> tuple[Usage, CutShort | None]:
    """The provider's own, which smolagents keeps only of a reply that was not streamed."""
    try:
        usage = read_usage(field(response, "usage"), field(response, "usage_metadata"))
        # LiteLLM keeps the cost beside the usage.
        cost = field(field(response, "_hidden_params"), "response_cost")
        choice = next(iter(field(response, "choices") or ()), None)
        ending = cut_short(
            finish_reason=field(choice, "finish_reason"),
            refusal=field(field(choice, "message"), "refusal"),
            # Bedrock's name for it, and Anthropic's.
            stop_reason=field(response, "stopReason") or field(response, "stop_reason"),
        )
        return with_cost(usage, usage.cost, cost), ending
    except Exception:
        # `raw` is whatever the user's model put there, and must never end the run.
        return Usage(), None
