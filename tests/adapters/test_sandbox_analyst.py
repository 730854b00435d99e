"""What a watched agent makes of the sandbox's files and of calls that overlap."""

import io
import runpy
import threading
from importlib.util import find_spec
from pathlib import Path

import pytest
from agent_makers import events, recorded
from scripted import ScriptedModel, code
from smolagents import CodeAgent, tool

import loudly
from loudly.trace.events import Answer
from loudly.values import decode

pytestmark = pytest.mark.usefixtures("confinable")

SAVE = "with open('report.csv', 'w') as file: file.write('a')\n"
POOL = "from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(4)\n"


def agent_of(*steps, function=str, team=(), **options):
    @tool
    def work(x: str) -> str:
        """Works.

        Args:
            x: The input.
        """
        return function(x)

    model = ScriptedModel([code(step) for step in steps])
    agent = CodeAgent([work], model, managed_agents=list(team), verbosity_level=-1)
    return loudly.watch(agent, sandbox=loudly.Sandbox(["*"]), **options)


def rejections(agent):
    agent.run("Save a report.")
    agent.cleanup()
    return [finding for finding in loudly.last_run(agent).findings if finding.rule == "sandbox-rejection"]


def test_a_file_that_goes_with_the_scratch_folder_is_a_finding():
    [finding] = rejections(agent_of(f"{SAVE}final_answer('I saved it to report.csv.')"))
    assert "`report.csv`" in finding.message
    assert "workspace" in finding.help
    [hidden] = rejections(agent_of(f"{SAVE}final_answer('See report.csv')", hashes_only=True))
    assert "report" not in hidden.message


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        ("final_answer('See report.csv')", {"workspace": "work"}),
        ("final_answer('See old_report.csv and report.csv.gz')", {}),
        ("import os\nwork(os.path.abspath('report.csv'))\nfinal_answer('I sent report.csv')", {}),
    ],
)
def test_a_file_that_is_kept_sent_or_unnamed_is_none(rest, options):
    assert rejections(agent_of(SAVE + rest, **options)) == []


@pytest.mark.parametrize("options", [{}, {"workspace": "work"}])
def test_the_model_is_told_its_folder(options):
    agent = agent_of("import os\nfinal_answer(os.getcwd())", **options)
    folder = agent.run("Where?")
    system, task = (message.content[0]["text"] for message in agent.model.calls[0])
    assert task.startswith(f"New task:\nWhere?\n\nYour code's working folder is {folder}.")
    # The same in every sandbox, so that providers can cache it.
    assert system == agent.system_prompt
    assert folder not in system


def test_a_chart_as_the_answer_is_recorded_whole(absent, recwarn):
    if not find_spec("matplotlib"):
        absent("matplotlib is not installed")
    agent = agent_of("import matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\nfinal_answer(plt)")
    image = agent.run("Draw.").to_raw()
    [answer] = events(recorded(agent), Answer)
    assert decode(answer.value).tobytes() == image.tobytes()
    assert image.size == (640, 480)
    assert not [warning for warning in recwarn if "larger than" in str(warning.message)]


@pytest.mark.parametrize("options", [{}, {"max_seconds": 100}])
def test_calls_that_overlap_are_all_recorded(options):
    everyone = threading.Barrier(4, timeout=30)
    step = f"{POOL}final_answer(''.join(pool.map(work, 'abcdefgh')))"
    agent = agent_of(step, function=lambda x: (everyone.wait(), x.upper())[1], **options)
    assert agent.run("Work.") == "ABCDEFGH"
    run = loudly.last_run(agent)
    assert (run.outcome, run.tool_calls) == ("success", 8)


def test_a_loop_in_threads_is_stopped_or_nudged():
    steps = f"{POOL}def spin(x):\n    while True: work(x)\nlist(pool.map(spin, 'aaaa'))", "final_answer('no')"
    with pytest.raises(loudly.Tripped):
        agent_of(*steps, function=lambda x: "Error: down").run("Work.")
    assert agent_of(*steps, function=lambda x: "Error: down", nudges=1).run("Work.") == "no"


def test_the_deadline_ends_a_run_whose_threads_hang_in_tools():
    over = threading.Event()
    agent = agent_of(f"{POOL}list(pool.map(work, 'ab'))", function=lambda x: over.wait(60), max_seconds=1)
    with pytest.raises(loudly.Tripped):
        agent.run("Work.")
    over.set()


def test_a_managed_agent_takes_tasks_from_threads_in_turn():
    model = ScriptedModel([code("import time\ntime.sleep(0.1)\nfinal_answer('done')")])
    helper = CodeAgent([], model, name="helper", description="Helps.", verbosity_level=-1)
    agent = agent_of(f"{POOL}final_answer(sum('done' in r for r in pool.map(helper, 'abc')))", team=[helper])
    assert agent.run("Work.") == 3
    assert len(model.calls) == 3


def test_the_example_analyst_runs_the_same_with_and_without_the_sandbox(absent, monkeypatch):
    if not (find_spec("pandas") and find_spec("matplotlib")):
        absent("pandas or matplotlib is not installed")
    from PIL import Image

    monkeypatch.setenv("MPLBACKEND", "Agg")
    analyse = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "analyst.py"))["analyse"]
    (inside, image), (outside, figure) = analyse("a"), analyse("b", sandbox=False)
    seen = [
        [(step.observations, step.error) for step in agent.memory.steps[1:]] for agent in (inside, outside)
    ]
    assert seen[0][:-1] == seen[1][:-1]
    assert "{'north': 150.5, 'south': 325.25}" in seen[0][2][0]
    figure.savefig(drawn := io.BytesIO(), format="png")
    assert image.to_raw().tobytes() == Image.open(drawn).tobytes()
    assert not loudly.last_run(inside).findings
