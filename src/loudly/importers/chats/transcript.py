"""What the importers of coding agents share: a session's turns, what was not understood, and how it ended."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from loudly.importers.builder import RunBuilder
from loudly.importers.chats.conversation import add_total, briefing, play
from loudly.importers.chats.turns import with_text_content
from loudly.importers.messages import Message, read_message
from loudly.importers.missing_data import CALLS_AND_RESULTS
from loudly.importers.source import Source
from loudly.trace.errors import NotATrace
from loudly.trace.events import Lack
from loudly.trace.run import Run
from loudly.trace.usage import Usage

T = TypeVar("T")

COMPACTED = "the context was compacted, and the steps before and after are one run"
STEPS_NOT_PRINTED = "the steps, which only `--output-format stream-json` prints"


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

    def add_unknown(self, what: str, kind: Any) -> None:
        """Something of an unknown kind, which may have held actions."""
        self.unread[f"{what} {str(kind)[:40]!r}"] = (*CALLS_AND_RESULTS, "tokens")

    def read(self, value: Any, time: float | None = None) -> Message:
        """One message, with all its content as text. What is wrong with it is accounted for here."""
        message = read_message(value)
        for what in message.unread + [fault.replace("message 1", "a message") for fault in message.faults]:
            self.unread[what] = CALLS_AND_RESULTS
        message.unread, message.faults, message.remarks, message.time = [], [], [], time
        return with_text_content(message)

    def add_total(self, total: Usage, since: int = 0) -> None:
        """The tokens of all the replies from turn number `since` on."""
        add_total([turn for turn in self.turns[since:] if turn.role == "assistant"], total)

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


def runs_of(sessions: Iterable[T], make_run: Callable[[T], Run]) -> Iterator[Run]:
    """A file may hold several sessions, as after `cat`. One that is no run is reported only if all are so."""
    refusal, found = None, False
    for session in sessions:
        try:
            run = make_run(session)
        except NotATrace as error:
            refusal = error
        else:
            found = True
            yield run
    if refusal and not found:
        raise refusal
