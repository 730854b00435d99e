"""Live runs that were nudged or stopped, driven as an adapter drives them."""

from contextlib import suppress

from loudly import Tripped
from loudly.recorder.calls import Reply
from loudly.recorder.live_agent import begin_run
from loudly.recorder.setup import make_setup
from loudly.recorder.stop import Halt, StepCut
from loudly.store.opening import open_store
from loudly.trace.builder import Briefing


def steered(*steps, failure="Error: disk full", **options):
    """A step is "save", which fails, or else an answer. A run whose steps end with no answer crashes."""
    options = {"nudges": 1, "writes": ["save"], **options}
    agent = begin_run(make_setup("notes", **options), Briefing(task="Save the note."))
    with suppress(Tripped, EOFError), agent.run:
        try:
            _take(agent, steps, failure)
        except Halt:
            if not agent.answers_after_stop:
                raise
            agent.closing_answer(Reply, lambda prompt: "The disk is full.")
    return open_store().read(agent.run.run_id)


def _take(agent, steps, failure):
    for step in steps:
        agent.next_step()
        agent.take_nudge()
        agent.begin_model(Reply).make(lambda step=step: step)
        if step == "save":
            with suppress(StepCut):
                agent.begin_tool("save", {"text": "milk"}).make(lambda: failure)
            continue
        agent.finish(step)
        if not agent.nudge:
            return
    raise EOFError


def heeded(**options):
    return steered(*["save"] * 3, "I could not save it.", **options)


def unheeded(**options):
    return steered(*["save"] * 9, **options)


def cut_off(**options):
    return steered(*["save"] * 3, **options)


def refused(**options):
    return steered("save", "I saved the note.", "I could not save it.", **options)


def answered_after_stop(**options):
    return unheeded(on_stop="answer", **options)
