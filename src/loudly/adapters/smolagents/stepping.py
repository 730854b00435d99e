"""The run of an agent that its user drives with `agent.step()`, one step at a time."""

import weakref
from collections.abc import Callable
from typing import Any

from smolagents import AgentError, AgentGenerationError
from smolagents.agents import ActionOutput

from loudly.adapters.smolagents.steering import StepSteering, answer_after_stop, answer_stands
from loudly.adapters.smolagents.steps import end_step, latest_task
from loudly.recorder.live_agent import LiveAgent
from loudly.recorder.stop import Halt


class SteppedRun:
    """The steps of one task. It ends at an answer, a stop or the next task, or when the agent is gone."""

    def __init__(self, agent: Any, live: LiveAgent) -> None:
        self.live = live
        self._task = latest_task(agent)
        self.close = weakref.finalize(self, live.run.close)

    def covers_next_step(self, agent: Any) -> bool:
        """A stop holds until there is a new task, so a loop that catches it gets no further."""
        run = self.live.run
        return latest_task(agent) is self._task and (run.trip is not None or not run.closed)

    def take_step(self, steering: StepSteering, memory_step: Any, step: Callable[[Any], Any]) -> Any:
        live = self.live
        try:
            return self._record_step(steering, memory_step, step)
        except BaseException as error:
            # smolagents' own loop goes on after these, and so may the user's.
            if isinstance(error, AgentError) and not isinstance(error, AgentGenerationError):
                raise
            with live.run:
                if not (isinstance(error, Halt) and live.answers_after_stop) or live.run.closed:
                    raise
                return ActionOutput(answer_after_stop(steering.agent, live).output, is_final_answer=True)

    def _record_step(self, steering: StepSteering, memory_step: Any, step: Callable[[Any], Any]) -> Any:
        live = self.live
        try:
            output = step(memory_step)
        except AgentError as error:
            memory_step.error = error
            raise
        finally:
            if live.step is not None:
                end_step(live, memory_step, steering.cut)
            if not steering.was_interrupted:
                live.run.gate(live.agent)
        if output.is_final_answer:
            if not answer_stands(live, output.output):
                return ActionOutput(None, is_final_answer=False)
            live.run.close()
        return output
