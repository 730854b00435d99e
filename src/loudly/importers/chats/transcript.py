"""What the importers of coding agents share: a session's turns, what was not understood, and how it ended."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.conversation import briefing, play
from loudly.importers.messages import Message, read_message, text_of
from loudly.importers.source import Source
from loudly.trace.errors import NotATrace
from loudly.trace.events import Lack
from loudly.trace.run import Run
from loudly.trace.usage import Usage

ACTIONS: tuple[Lack, ...] = ("tool-calls", "tool-results")


@dataclass
class Transcript:
    turns: list[Message] = field(default_factory=list)
    # What was not understood or is missing, and the figures that it could affect.
    unread: dict[str, tuple[Lack, ...]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    # Why the program says that it failed, or that it met a limit of its own.
    crashed: str = ""
    gave_up: str = ""
    interrupted: bool = False
    # It ends in the middle of a turn, so that its last words are no answer.
    cut_off: bool = False
    # In dollars: what the program says that all the turns so far cost.
    cost: float | None = None

    @property
    def replies(self) -> list[Message]:
        return [turn for turn in self.turns if turn.role == "assistant"]

    def add(self, turn: Message) -> Message:
        """A further reply shows that an earlier failure or interruption was not the end."""
        self.turns.append(turn)
        if turn.role == "assistant":
            self.crashed, self.gave_up, self.interrupted = turn.error or "", "", False
            self.cost = None
        return turn

    def skip(self, what: str, kind: Any) -> None:
        """Something of an unknown kind, which may have held actions."""
        self.unread[f"{what} {str(kind)[:40]!r}"] = (*ACTIONS, "tokens")

    def read(self, value: Any, time: float | None = None) -> Message:
        """One message, with all its content as text. What is wrong with it is accounted for here."""
        message = read_message(value)
        for what in message.unread + [fault.replace("message 1", "a message") for fault in message.faults]:
            self.unread[what] = ACTIONS
        message.unread, message.faults, message.remarks, message.time = [], [], [], time
        message.parts = [text_of(message.parts)] if message.parts else []
        for result in message.results:
            if result.content is not None:
                result.content = text_of(result.content)
        return message

    def add_total(self, total: Usage, since: int = 0) -> None:
        """Give the last reply what `total` has beyond the replies from turn number `since` on."""
        replies = [turn for turn in self.turns[since:] if turn.role == "assistant"]
        counted = sum((reply.usage for reply in replies), Usage())
        if replies and (beyond := (total.tokens or 0) - (counted.tokens or 0)) > 0:
            parts = ("input", "output", "cached", "cache_written", "reasoning")
            rest = {part: max(getattr(total, part) - getattr(counted, part), 0) for part in parts}
            replies[-1].usage += replace(Usage(total=beyond), **rest)
            for reply in replies:
                reply.is_in_total = True
            if len(replies) > 1:
                self.remarks.append("tokens that are given only as a total are counted with the last reply")

    def run(self, source: Source, origin: str, *, run_id: str = "", continues: str | None = None) -> Run:
        spoken = [turn for turn in self.turns if turn.role in ("user", "assistant")]
        if not (spoken or self.unread or self.crashed or self.gave_up):
            raise NotATrace(source.name, f"a {origin} session in which nothing was asked")
        run = RunBuilder(source, origin, run_id=run_id, continues=continues, **briefing(self.turns))
        run.at(next((turn.time for turn in self.turns if turn.time), None))
        ended_early = self.crashed or self.gave_up or self.interrupted or self.cut_off
        # A prompt that nobody answered leaves the reply before it an answer to something else.
        play(run, self.turns, answers=bool(spoken) and spoken[-1].role == "assistant" and not ended_early)
        run.total_cost(self.cost)
        for what, affects in self.unread.items():
            run.unread(what, *affects)
        for remark in self.remarks:
            run.remark(remark)
        if self.gave_up:
            run.give_up(self.gave_up)
        elif self.interrupted:
            run.remark("the user interrupted the last turn")
        elif self.crashed:
            run.crash(self.crashed)
        elif self.cut_off:
            run.remark("the file ends before the last turn did")
        return run.finish()
