"""What a model says, in no framework's terms, and the interface of a driver."""

import asyncio
import itertools
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field

# What every scripted reply reports.
INPUT, CACHED, OUTPUT = 100, 40, 10
MODEL = "gpt-4o"


@dataclass
class Turn:
    text: str | None = None
    # Pairs of a tool's name and its arguments.
    calls: list = field(default_factory=list)
    # The fields of a structured answer.
    fields: dict | None = None
    finish_reason: str | None = None
    # Called first, in the model call. It may block or raise.
    before: object = None


def call(tool, **arguments):
    return Turn(calls=[(tool, arguments)])


def together(*turns):
    return Turn(calls=[each for turn in turns for each in turn.calls])


class Script:
    """Gives its turns in order, then the last for ever. A string is an answer.

    `turns` may also be a function of the texts that the model is shown, which returns one turn.
    """

    def __init__(self, turns):
        self.turns = turns
        # For each model call, the texts of its messages: prompts, replies and tools' results.
        self.seen = []
        # The bodies that a server of the Responses API was sent.
        self.requests = []
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    def next(self, texts):
        """May block, so an async model calls it in a thread."""
        with self._lock:
            at = len(self.seen)
            self.seen.append(list(texts))
        turn = self.turns(texts) if callable(self.turns) else self.turns[min(at, len(self.turns) - 1)]
        turn = Turn(turn) if isinstance(turn, str) else turn
        if getattr(turn, "before", None):
            turn.before()
        return turn

    def call_id(self):
        return f"call_{next(self._ids)}"

    def was_shown(self, text):
        return any(text in each for each in self.seen[-1])


class Driver:
    """Builds and runs the real agents of one framework. Each file of `drivers/` has one, named `DRIVER`."""

    # The ways to run an agent. The first is the plain, synchronous one.
    ways = ()
    # The `agent_type` of its runs.
    agent_type = ""
    # What it cannot do, with the reason. A test that `needs` one of these is skipped.
    lacks = {}  # noqa: RUF012
    # What it raises at its limit on steps, if anything.
    step_limit_error = None

    def build(self, script, tools=(), *, name=None, output_type=None, needs_approval=(), url=None, mcp=None):
        """An unwatched agent whose model is told of a tool's exception, and goes on.

        `tools` are plain functions, sync or async. `output_type` is a pydantic model, and `needs_approval`
        names tools. With `url`, the model is the framework's OpenAI client, for chat completions there.
        `mcp` is the command of a server, as a list, whose tools the agent gets.
        """
        raise NotImplementedError

    def run(self, agent, task, way=None, *, max_steps=None):
        """The answer. After a pause, whatever `approve` needs."""
        raise NotImplementedError

    def run_many(self, agent, tasks):
        """All at once. Each gives its answer or its exception."""
        raise NotImplementedError

    def approve(self, agent, paused):
        """Goes on, and gives the answer."""
        raise NotImplementedError

    def reject(self, agent, paused, reason):
        """Goes on without the call, and gives the answer."""
        raise NotImplementedError

    def as_tool(self, agent):
        """A plain function `ask_helper(task)` that runs the agent, for an agent of any framework."""

        def ask_helper(task: str) -> str:
            """Hands a task to the helper."""
            return str(self.run(agent, task))

        return ask_helper


def in_daemon_thread(function):
    """A model that hangs must not keep the event loop from closing."""
    future = Future()
    future.set_running_or_notify_cancel()

    def work():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(future)


def run_async(coroutine):
    """As `asyncio.run`, but it does not wait for the thread of a tool that hangs."""
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        for task in (left := asyncio.all_tasks(loop)):
            task.cancel()
        if left:
            loop.run_until_complete(asyncio.wait(left, timeout=0.1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
