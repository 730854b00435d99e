"""Sorts the blocks of a console log into runs and steps, with managed agents inside their parent's step."""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from loudly.importers.formats.smolagents.console.blocks import Block
from loudly.importers.formats.smolagents.console.step_outcome import is_ending, reply_length, with_brackets
from loudly.importers.formats.smolagents.console.wrapping import unwrap_code, unwrap_text
from loudly.importers.formats.smolagents.step_errors import (
    OUT_OF_STEPS,
)
from loudly.trace.printing import literal

_CALL = re.compile(r"Calling tool: '(.*?)' with arguments: ?(.*)")
_MANAGED = re.compile(r"You're a helpful agent named '([^']+)'")
_OUT_OF_STEPS_ROWS = tuple(f"{words}." for words in OUT_OF_STEPS)


@dataclass
class Call:
    name: str
    arguments: object
    result: str | None = None


@dataclass
class Step:
    is_closing: bool = False
    reply: str | None = None
    code: str | None = None
    actions: list["Call | Agent"] = field(default_factory=list)
    # Calls whose observation has not been printed yet, and how many observations they have had between them.
    waiting: list[Call] = field(default_factory=list)
    answered: int = 0
    observations: list[str] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    # The rest is known once the step has ended. Tokens are the agent's sums so far: input and output.
    count: int | None = None
    ms: float | None = None
    sums: tuple[int, int] | None = None


@dataclass
class Agent:
    name: str | None = None
    task: str = ""
    model: str | None = None
    has_banner: bool = False
    # Steps, and the texts of plans.
    turns: list[Step | str] = field(default_factory=list)
    open: Step | None = None
    made_up: str | None = None
    remarks: list[str] = field(default_factory=list)
    # The first release ended one of its replies too early.
    is_corrected: bool = False

    @property
    def steps(self) -> list[Step]:
        return [turn for turn in self.turns if isinstance(turn, Step)]

    @property
    def first_count(self) -> int:
        """The number in its first step's totals. 0 if that is unknown."""
        return next((step.count or 0 for step in self.steps), 0)


def runs_in(blocks: list[Block], *, keeps_spaces: bool, for_id: bool = False) -> list[Agent]:
    """`for_id` ends replies where the first release did, since the ids of stored runs hash that reading."""
    sorter = _Sorter(keeps_spaces, for_id)
    for block, step_ends_later in zip(blocks, _unmatched_totals(blocks), strict=True):
        sorter.take(block, step_ends_later)
    return [run for run in sorter.runs if run.has_banner or run.turns]


def _closes(block: Block) -> bool:
    """Early versions print the made-up answer between these words and the totals."""
    return any(
        row.strip() in _OUT_OF_STEPS_ROWS and following.startswith("Final answer:")
        for row, following in pairwise([*block.rows, "Final answer:"])
    )


def _unmatched_totals(blocks: list[Block]) -> list[bool]:
    """For each block, whether a step that began before it ends after it. That of a killed run never does."""
    surplus, found = 0, []
    for block in reversed(blocks):
        surplus = max(0, surplus + (block.kind == "totals") - (block.kind == "step" or _closes(block)))
        found.append(surplus > 0)
    return found[::-1]


class _Sorter:
    def __init__(self, keeps_spaces: bool, for_id: bool) -> None:
        self.runs = [Agent()]
        self._stack = self.runs[:]
        self._keeps_spaces = keeps_spaces
        self._for_id = for_id
        self._previous = Block("text")
        self._last_number = -1

    def take(self, block: Block, step_ends_later: bool) -> None:
        if block.kind == "run":
            self._run(block, step_ends_later)
        elif block.kind == "step":
            self._step(int(block.fields[0] or 0))
        elif block.kind == "text":
            self._text(block)
        elif block.kind == "totals":
            count, _, *sums = (int(f.replace(",", "").split(".")[0]) if f else None for f in block.fields)
            step = self._open_step()
            step.count, step.ms = count, round(float(block.fields[1] or 0) * 1000, 1)
            step.sums = None if sums[0] is None else (sums[0], sums[1] or 0)
            self._stack[-1].open = None
        elif block.kind == "code":
            self._open_step().code = block.text
            self._open_step().printed.clear()
            if block.is_cut:
                self._remark("the log may have cut some code short")
        elif block.kind == "call" and (said := _CALL.match(block.text)):
            arguments = literal(said[2])
            call, step = (
                Call(said[1], arguments if isinstance(arguments, dict) else said[2]),
                self._open_step(),
            )
            step.actions.append(call)
            step.waiting.append(call)
        self._previous = block

    def _remark(self, text: str) -> None:
        self._stack[0].remarks.append(text)

    def _return_to_manager(self) -> Agent:
        while len(self._stack) > 1 and self._stack[-1].open is None:
            self._stack.pop()
        return self._stack[-1]

    def _open_step(self) -> Step:
        agent = self._return_to_manager()
        if agent.open is None:
            agent.open = Step()
            agent.turns.append(agent.open)
        return agent.open

    def _begin(self, agent: Agent) -> None:
        self.runs.append(agent)
        self._stack = [agent]

    def _run(self, block: Block, step_ends_later: bool) -> None:
        name, subtitle = block.fields
        managed = _MANAGED.match(block.text)
        kind, _, model = (subtitle or "").partition(" -")
        agent = Agent(managed[1] if managed else name, block.text, model.strip() or kind or None, True)
        step = self._return_to_manager().open
        self._last_number = -1
        if step and (managed or step_ends_later) and len(self._stack) < 50:
            step.actions.append(agent)
            self._stack.append(agent)
        else:
            self._begin(agent)

    def _step(self, number: int) -> None:
        if len(self._stack) == 1 and number <= min(1, self._last_number):
            self._begin(Agent())
        if len(self._stack) == 1:
            self._last_number = number
        agent = self._stack[-1]
        if agent.open:
            self._remark("a step does not end before the next begins: agents that print at once get mixed up")
        agent.open = Step()
        agent.turns.append(agent.open)

    def _text(self, block: Block) -> None:
        agent, rows, after = self._stack[-1], block.rows, self._previous.kind
        if after == "reply":
            first_ending = next((at for at, row in enumerate(rows) if is_ending(row)), len(rows))
            end = first_ending if self._for_id else reply_length(rows, block.width)
            self._stack[0].is_corrected |= end != first_ending
            self._open_step().reply = unwrap_code(rows[:end], block.width)
            rows = rows[end:]
        text = unwrap_text(rows, block.width, keeps_spaces=self._keeps_spaces)
        if after == "plan":
            agent.turns.append(text.strip())
        elif _closes(block) and agent.open is None:
            agent.open = Step(is_closing=True)
            agent.turns.append(agent.open)
            agent.made_up = text.partition("\nFinal answer:")[2].strip() or None
        elif after == "totals" and text.startswith("Final answer:") and self._lacks_made_up_answer(agent):
            agent.made_up = text.removeprefix("Final answer:").strip()
        elif (rows and (agent.open or len(self._stack) > 1)) or (
            rows and not (agent.turns or agent.has_banner) and any(map(is_ending, rows))
        ):
            self._printed(self._open_step(), text)

    def _lacks_made_up_answer(self, agent: Agent) -> bool:
        last = agent.turns[-1] if agent.turns else None
        return len(self._stack) == 1 and isinstance(last, Step) and last.is_closing

    def _printed(self, step: Step, text: str) -> None:
        if not step.waiting:
            step.printed.append(text)
            return
        before, *observed = re.split(r"^Observations:(?: |$)", text, flags=re.M)
        if observed:
            lines = observed[-1].split("\n")
            may_end = len(step.waiting) > len(observed) or any(c.name == "final_answer" for c in step.waiting)
            end = next(
                (at for at, line in enumerate(lines) if at and may_end and is_ending(line)), len(lines)
            )
            observed[-1], before = "\n".join(lines[:end]), "\n".join(lines[end:])
        for observation in observed:
            step.observations.append(with_brackets(observation.strip()))
            # Calls made in parallel print their results in any order.
            if len(step.waiting) == 1:
                step.waiting[0].result = step.observations[-1]
            step.answered += 1
            if step.answered >= len(step.waiting):
                step.waiting, step.answered = [], 0
        if before:
            step.printed.append(before)
