"""The `sandbox-rejection` rule."""

import ast
from collections import defaultdict

from msgspec import Struct

from loudly.rules.base import MAX_CITED_EVENTS, Rule
from loudly.rules.facts import Facts
from loudly.rules.preview import Preview
from loudly.rules.sandbox_rejection.refusals import Complaint, Refusal, compiled, definitions
from loudly.trace.events import AgentEnd, Answer, Code, ModelCall, StepEnd, StepStart
from loudly.trace.findings import NotChecked

_MOST_UNREAD = 256
_MOST_NAMED = 5


class _Agent(Struct):
    code: Code | None = None
    tokens: int | None = None
    # Earlier code is parsed only once an error makes it matter.
    unread: list[str] = []
    defined: dict[str, ast.stmt] = {}

    def catch_up(self) -> None:
        for tree in filter(None, map(compiled, self.unread)):
            self.defined |= definitions(tree)
        self.unread.clear()


class _Tally(Struct):
    step: int | None
    line: int | None
    events: list[str]
    retries: int = 0
    # The tokens that the retries used. None if any retry's count is unknown.
    tokens: int | None = 0


class SandboxRejection(Rule):
    """The executor refused valid Python. The fault is the executor's, not the model's.

    ### What it finds

    Valid Python that failed because smolagents' own interpreter lacks something: syntax such as `:=`,
    `match` or `yield`, a harmless builtin such as `repr`, a variable named `sum`, or an `except KeyError`
    that it skips. Also an answer that names a file in the sandbox's scratch folder, which is thrown away.

    The finding counts the later steps that are refused for the same reason, and their tokens. The code is
    compiled, never run.

    ### Why it matters

    The message blames the code. The model sees nothing wrong with it, and often sends it again.

    ### Example

    `first, *rest = [1, 2, 3]` fails with "Cannot unpack tuple of wrong size".

    ### Not this

    A syntax error, a real bug, a passed limit, a forbidden import, or a function that is forbidden for a
    reason, such as `open` or `eval`. Nor a refusal that only running the code could tell from a bug, or code
    that the executor ran wrongly without an error.

    ### Remedy

    Run the code on real Python: `loudly.watch(agent, sandbox=True)`. Do not add rules to the prompt. To keep
    the files that it writes, name a `workspace`.
    """

    name = "sandbox-rejection"
    explains_stops = True

    @staticmethod
    def may_apply(run: Preview) -> bool:
        return any(end.error for end in run.of(StepEnd)) or any(each.scratch_files for each in run.of(Answer))

    def __init__(self, run: Facts) -> None:
        super().__init__(run)
        self._agents: defaultdict[str, _Agent] = defaultdict(_Agent)
        self._tallies: dict[str, _Tally] = {}
        self._unjudged = 0

    def on_step(self, event: StepStart) -> None:
        agent = self._agents[event.agent]
        agent.code = agent.tokens = None

    def on_model(self, event: ModelCall) -> None:
        if event.purpose == "step" and event.tokens is not None:
            agent = self._agents[event.agent]
            agent.tokens = (agent.tokens or 0) + event.tokens

    def on_code(self, event: Code) -> None:
        agent = self._agents[event.agent]
        agent.code = event
        if "def" in event.code or "class" in event.code:
            agent.unread.append(event.code)
            if len(agent.unread) > _MOST_UNREAD:
                agent.catch_up()

    def on_agent_end(self, event: AgentEnd) -> None:
        if event.id:
            self._agents.pop(event.id, None)

    def on_step_end(self, event: StepEnd) -> None:
        agent, error = self._agents[event.agent], event.error
        if error is None or agent.code is None or error.kind not in ("runtime", "policy", "sandbox"):
            return
        complaint = Complaint(error)
        if "omitted" in agent.code.marks or ("cut" in agent.code.marks and complaint.may_be_refusal()):
            self._unjudged += 1
        elif complaint.may_be_refusal():
            agent.catch_up()
            if refusal := complaint.refusal(agent.code.code, agent.defined, self.run.tools):
                self._count(refusal._replace(line=refusal.line or error.line), event, agent.tokens)

    def on_answer(self, event: Answer) -> None:
        if event.scratch_files and not event.after_stop:
            named = ", ".join(f"`{name}`" for name in event.scratch_files[:_MOST_NAMED] if name) or "a file"
            more = " and more" if len(event.scratch_files) > _MOST_NAMED else ""
            self.report(
                ("scratch", event.agent),
                f"the answer speaks of {named}{more}, which the sandbox throws away with its scratch folder",
                help='Name a folder that lasts: `loudly.watch(agent, sandbox=True, workspace="work")`.',
                events=event.id,
                step=event.step,
            )

    def _count(self, refusal: Refusal, event: StepEnd, tokens: int | None) -> None:
        self.run.refused_steps.add(event.id)
        if tally := self._tallies.get(refusal.what):
            tally.retries += 1
            tally.tokens = None if tokens is None or tally.tokens is None else tally.tokens + tokens
        else:
            tally = self._tallies[refusal.what] = _Tally(event.step, refusal.line, [])
        if len(tally.events) < MAX_CITED_EVENTS:
            tally.events.append(event.id)
        message = f"the code was valid Python, and the executor refused it: it cannot run {refusal.what}"
        if tally.retries:
            cost = f", {tally.tokens:,} tokens" if tally.tokens else ""
            message += f" ({tally.retries} silent {'retry' if tally.retries == 1 else 'retries'}{cost})"
        self.report(
            refusal.what,
            message,
            help="The fault is the executor's, not the model's. Run the code on real Python with "
            "`loudly.watch(agent, sandbox=True)`.",
            events=tally.events,
            step=tally.step,
            line=tally.line,
        )

    def not_checked(self) -> NotChecked | None:
        if not self._unjudged:
            return None
        return NotChecked(self.name, "the code of a failed step was not stored whole")
