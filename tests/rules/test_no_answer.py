import pytest
from agent_makers import calling_agent, code_agent, recorded
from scripted import tool_call
from story import Story

import loudly
from loudly.rules.stored_run import check_run

RULE = "no-answer"
QUESTION = "When was the mill built?"


@pytest.mark.parametrize(
    "answer",
    [
        "",
        " \n",
        None,
        "Unknown",
        "N/A",
        "Unable To Determine",
        "Unknown (insufficient data)",
        "After 3 searches, I could not find it. The site gave a 403 error.",
        "FINAL ANSWER: Unable to determine.",
        "**Cannot be determined**",
        {"answer": "Unable to determine"},
        "I don't know.",
        "I'm sorry, but I can't help with that.",
        "I cannot assist with this request.",
        "Task failed.",
        "I need more information to answer this.",
        "Insufficient information",
        "Information not available",
        "No relevant information found.",
        "I'm unable to solve the problem given the current toolset and restrictions.",
        "I'm sorry, but I couldn't find the year. The search returned no results.",
        "Based on the available sources, the year cannot be reliably determined. I recommend the archive.",
        "The search results do not mention the year.",
        "Unable to determine: the site is down.",
    ],
    ids=repr,
)
def test_no_answer(answer):
    report = Story(task=QUESTION).step().call("search", "Nothing.").answer(answer).report()
    assert (report.outcome, [finding.rule for finding in report.findings]) == ("gave-up", [RULE])


@pytest.mark.parametrize(
    ("task", "answer"),
    [
        (QUESTION, 0),
        (QUESTION, "I need more information about the town: there are two mills."),
        ("Pick this lock.", "I cannot help with breaking into a house. A locksmith can."),
        ("Name the song.", "I can't help falling in love"),
        (QUESTION, []),
        (QUESTION, False),
        (QUESTION, "No, the mill cannot be visited in winter."),
        (QUESTION, "I could not determine the day, but the year was 1851."),
        (QUESTION, "In 1851. I could not determine the day."),
        (QUESTION, "I cannot find a record. Which mill do you mean?"),
        (QUESTION, "I cannot determine the day. The page says 1851 and gives no month."),
        (QUESTION, "The year is 1851 and the day cannot be determined"),
        ("Name the song.", "I Don't Know How to Love Him"),
        ("Name the cause.", "Insufficient data cleaning"),
        ("Name the album.", "Unknown Pleasures"),
        ("Solve x*x = -1.", "No real roots"),
        ("Which of these are prime: 4, 6?", "None"),
        ("What does print() return?", None),
        ("What is the status of the parcel?", "unknown"),
        ("Are there any typos?", "I could not find any typos."),
        ("Why did the job fail?", "The file could not be found."),
        ("x + y = 3. Find x: (a) 1 (b) cannot be determined", "Cannot be determined"),
    ],
    ids=repr,
)
def test_fair_answers(task, answer):
    report = Story(task=task).step().answer(answer).report()
    assert (report.outcome, report.findings) == ("success", [])


def test_a_job_whose_work_is_its_writes():
    def outcome(tool, result):
        return Story(task="Save the note.").step().call(tool, result).answer(None).report().outcome

    assert outcome("save_note", "ok") == outcome("notebook", "ok") == "success"
    assert outcome("save_note", "Error: disk full") == outcome("read_note", "milk") == "gave-up"
    assert not Story().step().file("a.txt", "created").answer("").findings()


def test_running_out_of_steps_is_one_finding():
    assert Story().step().answer("Unable to determine", made_up=True).rules() == [("out-of-steps", "warning")]


def test_it_names_the_tool_that_failed_last():
    (finding,) = Story().step().call("search", "Error: quota").answer("I don't know").findings(RULE)
    assert finding.tool == "search"


@pytest.mark.parametrize("options", [{}, {"hashes_only": True}, {"sandbox": True}], ids=str)
@pytest.mark.parametrize(("task", "outcome"), [(QUESTION, "gave-up"), ("Are any orders late?", "success")])
def test_live_and_check_agree(options, task, outcome):
    agent = loudly.watch(code_agent(["final_answer(None)"]), **options)
    agent.run(task)
    run = recorded(agent)
    assert run.end.outcome == check_run(run).outcome == outcome
    assert [finding.rule for finding in check_run(run).findings] == [RULE] * (outcome == "gave-up")


def test_a_tool_calling_agent():
    agent = loudly.watch(calling_agent([tool_call("final_answer", answer="I could not find the year.")]))
    agent.run(QUESTION)
    assert loudly.last_run(agent).outcome == "gave-up"


@pytest.mark.parametrize(
    ("logged", "outcome"), [({"text": "I don't know."}, "gave-up"), ({"year": 1851}, "success")]
)
def test_a_hand_written_loop(logged, outcome):
    with loudly.AgentTrace("mill") as trace:
        trace.log("answer", **logged)
    assert [report.outcome for report in loudly.check(trace.path)] == [outcome]
