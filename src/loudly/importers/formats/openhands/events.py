"""OpenHands' events as the turns of a conversation."""

from collections.abc import Iterable, Iterator
from typing import Any

from loudly.importers.chats.coding_tools import with_coding_tools
from loudly.importers.json_values import as_dict, as_text, decoded, first, seconds
from loudly.importers.messages import Message, Request, Result, SubAgent, read_response, read_tools, text_of
from loudly.trace.events import ToolSpec

Event = dict[str, Any]

# The tool behind each action, for events without `tool_call_metadata`.
_TOOLS = {
    "run": "execute_bash",
    "run_ipython": "execute_ipython_cell",
    "browse_interactive": "browser",
    **{name: name for name in ("read", "write", "edit", "browse", "think", "finish", "delegate", "reject")},
    **{name: name for name in ("call_tool_mcp", "task_tracking", "add_task", "modify_task")},
}
# Neither the model's work nor a result of it.
_BOOKKEEPING = {
    *("null", "change_agent_state", "recall", "condensation", "condense", "initialize", "start"),
    *("Condensation", "CondensationRequest", "CondensationSummaryEvent", "ConversationStateUpdateEvent"),
    *("PauseEvent", "TokenEvent", "LLMCompletionLogEvent", "HookExecutionEvent", "StreamingDeltaEvent"),
}
_NO_ARGUMENTS = (
    "thought",
    "blocking",
    "hidden",
    "confirmation_state",
    "is_confirmed",
    "security_risk",
    "kind",
)
_SDK_RESULTS = ("ObservationEvent", "AgentErrorEvent", "UserRejectObservation")


def is_event(value: Any) -> bool:
    event = as_dict(value)
    if "source" in event and event.get("kind") in ("SystemPromptEvent", "MessageEvent", "ActionEvent"):
        return True
    is_action = isinstance(event.get("action"), str) and isinstance(event.get("args"), dict)
    is_observation = isinstance(event.get("observation"), str) and "extras" in event
    return (is_action or is_observation) and ("source" in event or "message" in event)


class Conversation:
    def __init__(self, events: Iterable[Any]) -> None:
        self.turns: list[Message] = []
        self.tools: list[ToolSpec] = []
        # Why the agent stopped, unless it went on afterwards.
        self.error = ""
        # The tokens used so far, as the latest event gives them.
        self.total: dict[str, Any] = {}
        self._reply = Message("assistant")
        self._response_id = ""
        # The ids of the requests that have no result yet.
        self._waiting: set[str] = set()
        # Actions that are not the agent's, such as a command that the user ran.
        self._not_asked: set[str] = set()
        # In dollars, so far.
        self.cost: Any = None
        # What follows a delegation is the delegate's, up to the observation of its result.
        self._events: Iterator[Event] = map(as_dict, events)
        for event in self._events:
            self._read(event)

    def _read(self, event: Event) -> None:
        kind = as_text(event.get("kind") or event.get("action") or event.get("observation"))
        self.total = as_dict(as_dict(event.get("llm_metrics")).get("accumulated_token_usage")) or self.total
        self.cost = as_dict(event.get("llm_metrics")).get("accumulated_cost") or self.cost
        if kind in _BOOKKEEPING:
            return
        if "kind" in event:
            self._sdk_event(kind, event)
        elif kind and "action" in event:
            self._action(kind, event)
        elif kind:
            self._observation(kind, event)
        else:
            self._unread("an event of no kind")

    def _unread(self, what: str) -> None:
        self.turns.append(Message("unknown", unread=[what]))

    def _add(self, event: Event, turn: Message) -> None:
        turn.time = seconds(event.get("timestamp"))
        self.turns.append(turn)

    def _say(self, event: Event, text: str) -> None:
        if event.get("source") == "agent":
            self.error = ""
        self._add(event, Message("assistant" if event.get("source") == "agent" else "user", [text]))

    def _ask(self, event: Event, request: Request, reply: Message, response_id: str) -> None:
        """The calls of one response are one reply, though each is an event."""
        if not response_id or response_id != self._response_id:
            self._reply, self._response_id = reply, response_id
            self._add(event, reply)
        self._reply.requests.append(request)
        self._waiting.add(request.id)
        self.error = ""

    def _add_result(self, event: Event, result: Result) -> None:
        self._waiting.discard(result.id)
        self._add(event, Message("tool", results=[result]))

    def _action(self, kind: str, event: Event) -> None:
        given, metadata = as_dict(event.get("args")), as_dict(event.get("tool_call_metadata"))
        event_id = str(event.get("id", ""))
        if kind == "system":
            self.tools = read_tools(given.get("tools"))
            self._add(event, Message("system", [text_of(given.get("content"))]))
        elif kind == "message":
            self._say(event, text_of(given.get("content", event.get("message"))))
        elif event.get("source") in ("user", "environment"):
            self._not_asked.add(event_id)
        elif name := as_text(metadata.get("function_name")) or _TOOLS.get(kind):
            response = as_dict(metadata.get("model_response"))
            reply = read_response(response) or Message("assistant", [text_of(given.get("thought"))])
            made = next((r for r in reply.requests if r.id == metadata.get("tool_call_id")), None)
            arguments = made.arguments if made else _arguments(given)
            if kind == "finish":
                name, arguments = kind, {"message": _final_words(given, as_dict(arguments))}
            writes = kind in ("write", "edit") and as_dict(arguments).get("command") != "view"
            reply.requests = []
            request = Request(name, arguments, event_id, writes)
            self._ask(event, request, reply, as_text(response.get("id")))
            if kind == "delegate":
                self._delegate(request, as_text(given.get("agent")) or kind)
        else:
            self._unread(f"the action {kind[:40]!r}")

    def _delegate(self, request: Request, name: str) -> None:
        inner: list[Event] = []
        depth = 1
        for event in self._events:
            depth += (event.get("action") == "delegate") - (event.get("observation") == "delegate")
            inner.append(event)
            if not depth:
                break
        result = None if depth else inner.pop()
        delegate = Conversation(inner)
        if any(turn.role == "assistant" for turn in delegate.turns):
            request.sub_agent = SubAgent(name, with_coding_tools(delegate.turns), tools=delegate.tools)
        else:
            self._unread("a delegate's steps, which the history leaves out")
        if result:
            self._add_result(result, Result(text_of(result.get("content")), request.id))
        else:
            self.error = delegate.error

    def _observation(self, kind: str, event: Event) -> None:
        extras, text = as_dict(event.get("extras")), text_of(event.get("content"))
        cause = str(event.get("cause", ""))
        if kind == "agent_state_changed":
            if extras.get("agent_state") == "error":
                self.error = as_text(extras.get("reason")) or "the agent ended in the state `error`"
        elif kind == "error" and not cause and not self._waiting:
            # The reply that could not be parsed is not kept as an event.
            self._add(event, Message("assistant"))
            self._add(event, Message("rejection", [text]))
        elif cause not in self._not_asked:
            cause = cause or (self._reply.requests[-1].id if self._reply.requests else "")
            failed = kind in ("error", "user_rejected") or extras.get("error") is True
            self._add_result(
                event, Result(text, cause, ok=False if failed else None, exit_code=_exit_code(extras))
            )

    def _sdk_event(self, kind: str, event: Event) -> None:
        call_id = as_text(event.get("tool_call_id"))
        if kind == "SystemPromptEvent":
            self._add(event, Message("system", [text_of([event.get("system_prompt") or ""])]))
        elif kind == "MessageEvent" and "llm_message" in event:
            self._say(event, text_of(as_dict(event["llm_message"]).get("content") or ""))
        elif kind == "ActionEvent" and (name := as_text(event.get("tool_name"))):
            call = as_dict(event.get("tool_call"))
            # `action` is the call without the model's note on it, and is missing if the call was invalid.
            arguments = decoded(as_dict(call.get("function", call)).get("arguments"))
            if isinstance(event.get("action"), dict):
                arguments = event["action"] if name == "think" else _arguments(event["action"])
            reply = Message("assistant", [text_of(event.get("thought") or "")])
            self._ask(event, Request(name, arguments, call_id), reply, as_text(event.get("llm_response_id")))
        elif kind in _SDK_RESULTS:
            seen = as_dict(event.get("observation"))
            shown = (
                first(seen, "content", "output", "message")
                if seen
                else first(event, "error", "rejection_reason")
            )
            code = _exit_code(seen)
            failed = kind != "ObservationEvent" or seen.get("is_error") is True or seen.get("error")
            text = text_of((seen or None) if shown is None else shown or "")
            self._add_result(event, Result(text, call_id, ok=False if failed else None, exit_code=code))
        elif kind == "ConversationErrorEvent":
            self.error = f"{text_of(event.get('code'))}: {text_of(event.get('detail'))}"
        else:
            self._unread(f"the event {kind[:40]!r}")


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    arguments = {key: value for key, value in given.items() if key not in _NO_ARGUMENTS and value is not None}
    return arguments or {key: given[key] for key in ("thought",) if given.get(key)}


def _final_words(given: dict[str, Any], arguments: dict[str, Any]) -> Any:
    outputs = as_dict(given.get("outputs"))
    return arguments.get("message") or given.get("final_thought") or outputs.get("content") or outputs


def _exit_code(fields: dict[str, Any]) -> int | None:
    code = fields.get("exit_code", as_dict(fields.get("metadata")).get("exit_code"))
    return code if isinstance(code, int) else None
