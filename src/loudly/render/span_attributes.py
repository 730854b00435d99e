"""What each event adds to its span for any back end to show: OpenInference and GenAI attributes."""

import json
from typing import Any

import msgspec

from loudly.importers.spans.attributes import usage_attributes
from loudly.render.providers import provider_of
from loudly.trace import events as ev
from loudly.trace.findings import Finding
from loudly.trace.report import NudgeReport
from loudly.trace.usage import Usage

Attributes = dict[str, str | int | float | bool]

_KIND = "openinference.span.kind"
_OPERATION = "gen_ai.operation.name"
_PROVIDER = "gen_ai.provider.name"
_REPLY = "llm.output_messages.0.message"
# Of a status message or a span event's text. The whole is in `loudly.events`.
_GIST = 2000


def to_json(data: Any) -> str:
    return encodable(json.dumps(data, ensure_ascii=False, separators=(",", ":")))


def encodable(text: str) -> str:
    """With lone surrogates spelled out, which protobuf refuses."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def gist(text: str) -> str:
    return encodable(text if len(text) <= _GIST else f"{text[:_GIST]}…")


def span_name(event: ev.Event, model: str | None) -> str:
    match event:
        case ev.RunStart():
            return f"{event.agent_type or event.job}.run"
        case ev.AgentStart():
            return f"{event.name}.run"
        case ev.ToolCall():
            return event.tool
        case ev.ModelCall():
            model = event.model or model
            return f"chat {model}" if model else "chat"
    return f"Step {event.step}"


def attributes_of(event: ev.Event, model: str | None) -> Attributes:
    """`model` is that of the event's agent. Only model spans have tokens, so no sum counts them twice."""
    return known(_attributes(event, model))


def failure_of(event: ev.Event) -> str | None:
    """The status message, if this event ends its span in failure."""
    match event:
        case ev.StepEnd(error=ev.StepError() as error):
            return error.message or f"{error.kind} error"
        case ev.ToolResult(ok=False):
            said = event.result if isinstance(event.result, str) else to_json(event.result)
            return f"{event.raised}: {said}" if event.raised else said
        case ev.ModelCall() | ev.AgentEnd():
            return event.error
    return None


def span_event_of(event: ev.Event) -> tuple[str, Attributes] | None:
    """The name and attributes of a span event, for what has no span or attribute of its own."""
    match event:
        case ev.Trip():
            return "trip", finding_attributes(event.finding)
        case ev.Nudge():
            return "nudge", finding_attributes(event.finding) | known({"text": gist(event.text)})
        case ev.AgentStop():
            return "agent_stop", finding_attributes(event.finding)
        case ev.Answer(after_stop=True):
            return "closing_answer", known({"text": gist(event.text)})
        case ev.Plan():
            return "plan", known({"text": gist(event.text or "\n".join(event.steps))})
        case ev.Message():
            return "message", known({"text": gist(event.text)})
        case ev.FileChange():
            return "file", known({"path": event.path, "change": event.change})
        case ev.Note():
            return "note", known({"name": event.name, "data": gist(to_json(event.data))})
        case ev.Deadline():
            return "deadline", {"seconds": event.seconds}
        case ev.Abandoned():
            return "abandoned", known({"what": event.what, "tool": event.tool})
    return None


def finding_attributes(finding: Finding) -> Attributes:
    fields = msgspec.structs.asdict(finding)
    return known(
        {key: fields[key] for key in ("rule", "severity", "message", "help", "step", "line", "tool")}
    )


def nudge_attributes(nudge: NudgeReport) -> Attributes:
    return known({"rule": nudge.finding.rule, "step": nudge.finding.step, "heeded": nudge.heeded})


def known(attributes: dict[str, Any]) -> Attributes:
    """Without what is unknown or empty, and without integers that OTLP cannot hold."""
    return {
        key: encodable(value) if isinstance(value, str) else value
        for key, value in attributes.items()
        if value is not None and value != "" and not (isinstance(value, int) and abs(value) >= 2**63)
    }


def _attributes(event: ev.Event, model: str | None) -> dict[str, Any]:
    match event:
        case ev.RunStart():
            return _agent(event, event.job)
        case ev.AgentStart():
            return _agent(event, event.name)
        case ev.AgentEnd():
            return _content("output", event.report)
        case ev.Answer():
            return _content("output", event.text)
        case ev.StepStart():
            return {_KIND: "CHAIN"}
        case ev.Code():
            return _content("input", event.code)
        case ev.StepEnd():
            return _content("output", event.output) | {"error.type": event.error and event.error.type}
        case ev.ModelCall():
            return _model(event, model)
        case ev.ToolCall():
            names = {"tool.name": event.tool, "gen_ai.tool.name": event.tool, "gen_ai.tool.call.id": event.id}
            given = None if "omitted" in event.marks else event.arguments
            return {_KIND: "TOOL", _OPERATION: "execute_tool"} | names | _content("input", given)
        case ev.ToolResult():
            return _content("output", event.result) | {"error.type": event.raised}
    return {}


def _agent(start: ev.AgentEvent, name: str) -> dict[str, Any]:
    named = {_KIND: "AGENT", _OPERATION: "invoke_agent", "agent.name": name, "gen_ai.agent.name": name}
    return named | {_PROVIDER: provider_of(start.model)} | _content("input", start.task)


def _model(call: ev.ModelCall, model: str | None) -> dict[str, Any]:
    written = call.output_tokens or 0
    usage = Usage(
        total=call.tokens or 0,
        input=max((call.tokens or 0) - written, 0) if written else 0,
        output=written,
        cached=call.cached_tokens,
        cache_written=call.cache_written_tokens,
        reasoning=call.reasoning_tokens,
    )
    model = call.model or model
    attributes = {
        _KIND: "LLM",
        _OPERATION: "chat",
        "llm.model_name": model,
        "gen_ai.request.model": model,
        _PROVIDER: provider_of(model),
        **usage_attributes(usage),
        f"{_REPLY}.role": "assistant",
        f"{_REPLY}.content": call.reply,
    }
    for index, request in enumerate(call.requests):
        prefix = f"{_REPLY}.tool_calls.{index}.tool_call"
        attributes[f"{prefix}.id"] = str(request.get("id") or "")
        attributes[f"{prefix}.function.name"] = str(request.get("name") or "")
        attributes[f"{prefix}.function.arguments"] = to_json(request.get("arguments", {}))
    return attributes


def _content(side: str, data: Any) -> dict[str, Any]:
    if data is None or data == "":
        return {}
    text, mime = (data, "text/plain") if isinstance(data, str) else (to_json(data), "application/json")
    return {f"{side}.value": text, f"{side}.mime_type": mime}
