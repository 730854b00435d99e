"""The events that a conversation stands for. Each reply is one step."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.unknown_notation import seems_to_act, shows_results
from loudly.importers.json_values import as_dict
from loudly.importers.messages import Message, Request, Result, SubAgent
from loudly.trace.builder import UNKNOWN
from loudly.trace.events import ErrorKind, ToolCall
from loudly.trace.usage import Usage


def briefing(turns: Sequence[Message], model: str | None = None) -> dict[str, Any]:
    """The task, prompt and model, as `RunBuilder` takes them. `model` stands in if no turn names one."""
    opening = turns[: _first_reply(turns)]
    return {
        "task": "\n\n".join(turn.text for turn in opening if turn.role == "user"),
        # A message of unknown role adds only a blank line, which is part of stored runs' ids.
        "prompt": "\n\n".join(turn.text for turn in opening if turn.role in ("system", "unknown")),
        "model": next((turn.model for turn in turns if turn.model), model or None),
    }


def add_total(replies: Sequence[Message], total: Usage) -> None:
    """Give the last reply the tokens that `total` has beyond the replies' own counts."""
    counted = sum((reply.usage for reply in replies), Usage())
    if replies and (beyond := (total.tokens or 0) - (counted.tokens or 0)) > 0:
        parts = ("input", "output", "cached", "cache_written", "reasoning")
        rest = {part: max(getattr(total, part) - getattr(counted, part), 0) for part in parts}
        replies[-1].usage += replace(Usage(total=beyond), **rest)
        for reply in replies:
            reply.is_in_total = True
        if len(replies) > 1:
            replies[-1].remarks.append(
                "tokens that are given only as a total are counted with the last reply"
            )


def play(run: RunBuilder, turns: Sequence[Message], *, answers: bool = True, for_id: bool = False) -> None:
    """Add the turns to a run. With `answers`, a last reply that waits for no tool is the answer.

    A request's `sub_agent` is played between that call and its result.
    `for_id` reads answers as the first release did, since the ids of stored runs hash that reading.
    """
    _play(_Player(run, for_id), run, turns, answers)


def _play(player: "_Player", run: RunBuilder, turns: Sequence[Message], answers: bool) -> None:
    first = _first_reply(turns)
    # A reply that was rejected is no answer.
    last = max((at for at, turn in enumerate(turns) if turn.role in ("assistant", "rejection")), default=None)
    reminders = _reminders(turns)
    for at, turn in enumerate(turns):
        for remark in turn.remarks:
            run.remark(remark)
        for what in turn.unread:
            run.unread(what, *turn.unread_affects)
        if turn.aside:
            player.hand_over(turn.aside)
        if turn.role == "assistant":
            following = turns[at + 1] if at + 1 < len(turns) else None
            # Without `answers` the format itself says how the run ended, so a last reply hides nothing.
            if acts := bool(answers or following) and seems_to_act(turn, following):
                run.unread("a reply that seems to act in an unknown notation", "tool-calls", "tool-results")
            elif shows_results(turn):
                run.unread("the actions and results inside a reply", "tool-calls", "tool-results")
            is_last_word = at == last and not (acts or turn.unread or _is_acted_on(turn, following))
            player.reply(turn, may_answer=answers and is_last_word)
        elif turn.role == "tool":
            player.add_results(turn)
        elif turn.role == "rejection" or at in reminders:
            player.end_step(turn.text, "parsing")
        elif turn.role == "user" and at > first:
            player.end_step()
            player.date(turn)
            run.message(turn.text)
    if not player.step_is_waiting:
        player.end_step()
    elif not player.has_results and player.steps_with_calls > 1:
        run.lack("tool-results")


def _is_acted_on(reply: Message, following: Message | None) -> bool:
    """Whether something other than a person responds to a reply in which no call was found."""
    if reply.requests or following is None:
        return False
    return (following.role == "unknown" and bool(following.unread)) or following.role == "tool"


def _only_relays_calls(reply: Message) -> bool:
    """Code that runs on Anthropic's server asks for the client's tools in replies that cost nothing."""
    usage = as_dict(reply.written_usage)
    is_free = usage.get("input_tokens") == usage.get("output_tokens") == 0
    return is_free and bool(reply.requests) and not reply.parts


def _reminders(turns: Sequence[Message]) -> set[int]:
    """The places where a harness, in the user's role, meets empty replies with the same words again.

    A person's turn would be news to the agent. A reminder is the error of the step before it.
    """
    after_empty = {
        at: turn.text
        for at, (reply, turn) in enumerate(pairwise(turns), 1)
        if (reply.role, turn.role) == ("assistant", "user")
        and not (reply.text.strip() or reply.requests or reply.results or reply.unread or reply.error)
    }
    times = Counter(after_empty.values())
    return {at for at, text in after_empty.items() if text and times[text] > 1}


def _first_reply(turns: Sequence[Message]) -> int:
    return next((at for at, turn in enumerate(turns) if turn.role == "assistant"), len(turns))


class _Player:
    def __init__(self, run: RunBuilder, for_id: bool, *, is_sub_agent: bool = False) -> None:
        self._for_id = for_id
        self._is_sub_agent = is_sub_agent
        # A sub-agent's answer, which is not the run's.
        self.report: Any = None
        self._was_cut_short = False
        self.has_results = False
        self.steps_with_calls = 0
        self._run = run
        self._shown: list[str] = []
        # The open step's calls that have no result yet, by the id of their event.
        self._open: dict[str, ToolCall] = {}
        # Calls without a result by the source's id, which may be empty or used many times.
        self._waiting: dict[str, deque[ToolCall]] = defaultdict(deque)
        self._answer_ids: set[str] = set()
        # An answer that was handed in beside other calls, and stands once they have ended.
        self._answer: Request | None = None

    @property
    def step_is_waiting(self) -> bool:
        return bool(self._open)

    def date(self, turn: Message) -> None:
        if turn.time is not None:
            self._run.at(turn.time)

    def end_step(self, error: str | None = None, kind: ErrorKind | None = None) -> None:
        self._run.end_step("\n".join(self._shown), error=error, kind=kind)
        self._shown, self._open, self._answer = [], {}, None

    def reply(self, turn: Message, *, may_answer: bool) -> None:
        self.end_step()
        self.date(turn)
        self._run.start_step()
        self._was_cut_short = turn.cut_short is not None
        self._run.model(
            turn.text,
            requests=turn.asked,
            usage=turn.usage,
            model=turn.model,
            cut_short=turn.cut_short,
            error=turn.error,
        )
        if (turn.is_in_total and not turn.usage) or _only_relays_calls(turn):
            self._run.model_used_no_tokens()
        # An older call that never got its result must not take the result of a new one with its id.
        for request in turn.requests:
            self._waiting.pop(request.id, None)
        final, sub_agents = None, []
        for request in turn.requests:
            if request.name == "final_answer" if self._for_id else request.is_answer:
                final = request
                # Its result may name no call.
                self._answer_ids.update((request.id, ""))
                continue
            arguments = UNKNOWN if request.arguments is None else request.arguments
            call = self._run.tool_call(request.name, arguments, writes=request.writes, id=request.id)
            if request.sub_agent:
                sub_agents.append(request.sub_agent)
            self._open[call.id] = call
            self._waiting[request.id].append(call)
        for sub_agent in sub_agents:
            self.hand_over(sub_agent)
        self.steps_with_calls += bool(self._open)
        self.add_results(turn)
        if turn.error:
            self.end_step(turn.error, "model")
        elif may_answer and not self._open and (final or turn.text.strip()):
            self._give_answer(final.answer if final else turn.text)
        elif may_answer and not self._for_id:
            self._answer = final

    def add_results(self, turn: Message) -> None:
        self.date(turn)
        for result in turn.results:
            call = self._call_of(result)
            if call is None:
                if result.id not in self._answer_ids:
                    self._run.unread("the call that a tool result belongs to", "tool-calls")
                continue
            self._open.pop(call.id, None)
            self.has_results = True
            if result.content is None:
                self._run.tool_result_unknown(call)
            else:
                self._run.tool_result(call, result.content, ok=result.ok, exit_code=result.exit_code)
                self._shown.append(result.content)
        if (final := self._answer) and not self._open:
            self._give_answer(final.answer)

    def _give_answer(self, answer: Any) -> None:
        self.end_step()
        if self._is_sub_agent:
            self.report = None if self._was_cut_short else answer
        else:
            self._run.answer(answer)

    def hand_over(self, agent: SubAgent) -> None:
        self._run.start_agent(agent.name, tools=agent.tools, **briefing(agent.turns))
        player = _Player(self._run, self._for_id, is_sub_agent=True)
        _play(player, self._run, agent.turns, answers=True)
        self._run.end_agent(player.report)

    def _call_of(self, result: Result) -> ToolCall | None:
        if result.id and self._waiting.get(result.id):
            return self._waiting[result.id].popleft()
        # Where one side has no id, the tool's name and the order decide.
        calls = self._waiting[""] if result.id else self._open.values()
        return next((c for c in calls if c.id in self._open and result.name in ("", c.tool)), None)
