"""A loop that one step's code spells out is its intent. One that the model makes across steps is stopped."""

import itertools
import random
import time
from contextlib import suppress

import pytest
from agent_makers import calling_agent, code_agent, make_tool
from scripted import tool_call
from story import Story

import loudly
from loudly.rules.analysis.endless_loops import endlessly_used_names

LOOP, ERRORS = "no-progress-loop", "repeated-error"
DONE = "final_answer('Done.')"
IMPORTS = ["itertools", "functools", "concurrent.futures"]


def play(steps, look=lambda: "same", **options):
    """The outcome, the number of calls and the loop rules' findings, on which `check` must agree."""
    tool = make_tool(look, "look")
    return finish(code_agent([*steps, DONE], [tool], additional_authorized_imports=IMPORTS), tool, **options)


def finish(agent, tool, **options):
    with suppress(loudly.Tripped):
        loudly.watch(agent, **options).run("Go.")
    run = loudly.last_run(agent)
    (later,) = loudly.check(run.path)
    assert later.findings == run.findings
    return (
        run.outcome,
        len(tool.calls),
        [(f.rule, f.severity) for f in run.findings if f.rule in (LOOP, ERRORS)],
    )


FINITE = {
    "for": ["for _ in range(120): look()"],
    "comprehension": ["x = [look() for _ in range(120)]"],
    "map": ["x = list(map(lambda _: look(), range(120)))"],
    "an earlier helper": ["def many():\n    for _ in range(120): look()", "many()"],
    "beside a while": ["n = 0\nwhile n < 3: n += 1\nfor _ in range(120): look()"],
    "written out": ["look()\n" * 120],
}
ENDLESS = {
    "while": ["while look() == 'same': pass"],
    "count": ["import itertools\nfor n in itertools.count(): look()"],
    "a helper in a while": ["def busy(): return look() == 'same'", "while busy(): pass"],
    "a while in an earlier helper": ["def poll():\n    while look(): pass", "poll()"],
}


@pytest.mark.parametrize("hashes_only", [False, True])
@pytest.mark.parametrize("name", FINITE)
def test_a_loop_that_must_end_runs_to_its_end(name, hashes_only):
    assert play(FINITE[name], hashes_only=hashes_only) == ("success", 120, [])


@pytest.mark.parametrize("hashes_only", [False, True])
@pytest.mark.parametrize("name", ENDLESS)
def test_a_loop_that_may_not_end_stops_at_the_hundredth(name, hashes_only):
    assert play(ENDLESS[name], hashes_only=hashes_only) == ("stopped", 100, [(LOOP, "error")])


def test_in_the_sandbox(confinable):
    threads = (
        "from concurrent.futures import ThreadPoolExecutor as T\nlist(T(4).map(lambda _: look(), range(120)))"
    )
    tool = make_tool(lambda: "same", "look")
    agent = code_agent([threads, DONE], [tool], executor=loudly.Sandbox(imports=IMPORTS))
    assert finish(agent, tool) == ("success", 120, [])
    assert play(ENDLESS["while"], sandbox=True) == ("stopped", 100, [(LOOP, "error")])


@pytest.mark.parametrize(
    ("code", "is_endless"),
    [
        ("def poll():\n    if look(): poll()\npoll()", True),
        ("def total(rows): return look() + total(rows[1:]) if rows else 0\ntotal(rows)", False),
        ("def walk(node):\n    look()\n    for child in node: walk(child)\nwalk(tree)", False),
        ("def until(test):\n    while not test(): pass\nuntil(lambda: look())", True),
        ("def digits(n):\n    while n: n //= 10\n[digits(look()) for _ in rows]", False),
        ("def unused():\n    while look(): pass\nfor _ in rows: look()", False),
        ("for state in iter(look, 'done'): pass", True),
        ("tries = count(1)\nfor n, _ in enumerate(tries): look()", True),
        ("for n, row in zip(count(), rows): look()", False),
        ("for _ in islice(cycle(rows), 500): look()", False),
        ("for _ in repeat(None, 500): look()", False),
        ("for _ in table.count(): look()", False),
        ("next(n for n in count() if look())", True),
        ("def ticks():\n    while True: yield\nfor _ in ticks(): look()", True),
        ("ask = look\nwhile ask(): pass", True),
        ("rows = [look() for _ in range(200)]\nwhile rows: rows.pop()", False),
        ("class Job:\n    def busy(self): return look()\njob = Job()\nwhile job.busy(): pass", True),
        ("table.apply(lambda row: look(), axis=1)", False),
        ("while look(", False),
    ],
)
def test_which_loops_may_never_end(code, is_endless):
    assert ("look" in endlessly_used_names(code)) is is_endless


@pytest.mark.parametrize("loop", ["for _ in range(50)", "while True"])
def test_one_failure_stops_at_the_tenth(loop):
    assert play([f"{loop}: look()"], lambda: "Error: disk full") == ("stopped", 10, [(LOOP, "error")])


def test_fewer_failures_are_one_warning():
    assert play(["for _ in range(9): look()"], lambda: "Error: disk full")[1:] == (9, [(LOOP, "warning")])


def test_a_call_that_fails_now_and_then_is_not_stopped():
    results = itertools.cycle(["Error: busy", "fine"])
    assert play(["for _ in range(60): look()"], lambda: next(results)) == ("success", 60, [])


def test_one_failure_for_other_arguments_stops_only_a_while():
    full = lambda n: "Error: disk full"  # noqa: E731
    assert play(["n = 0\nwhile True:\n    n += 1\n    look(n)"], full) == ("stopped", 10, [(ERRORS, "error")])
    assert play(["for n in range(30): look(n)"], full)[1:] == (30, [(ERRORS, "warning")])


def test_stop_on_is_strict():
    assert play(FINITE["for"], stop_on=[LOOP]) == ("stopped", 3, [(LOOP, "error")])
    assert play(FINITE["for"], stop_on=[f"{LOOP}:send_*"]) == ("success", 120, [])


def test_a_looping_step_that_the_model_repeats_is_a_loop():
    assert play(["for _ in range(5): look()"] * 9) == ("stopped", 11, [(LOOP, "error")])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sides", [2, 6])
def test_dice_are_not_blamed(sides, seed):
    rng = random.Random(seed)
    steps = ["n = 0\nwhile n < 300:\n    n += 1\n    look()", *["print(max(look() for _ in range(20)))"] * 4]
    assert play(steps, lambda: rng.randint(1, sides)) == ("success", 380, [])


def test_results_that_go_round_are_no_dice():
    pages = itertools.cycle("abc")
    assert play(["while look(): pass"], lambda: next(pages)) == ("stopped", 300, [(LOOP, "error")])


def test_repeats_are_a_warning_only_where_they_cost_something():
    five = ["for _ in range(5): look()"]
    assert play(five) == ("success", 5, [])
    assert play(five, writes=["look"]) == ("success", 5, [(LOOP, "warning")])
    assert play(five, lambda: time.sleep(0.26) or "same") == ("success", 5, [(LOOP, "warning")])


def test_equal_calls_side_by_side_are_one_step():
    tool, reply = make_tool(lambda: "same", "look"), tool_call("look")
    reply.tool_calls += [tool_call("look").tool_calls[0] for _ in range(4)]
    assert finish(calling_agent([reply, tool_call("final_answer", answer="Done.")], [tool]), tool) == (
        "success",
        5,
        [],
    )


def test_an_action_is_not_to_be_cached():
    def helps(tool):
        story = Story(select=[LOOP])
        for n in range(4):
            story.step(f"{tool}(); print({n})").call(tool, "ok").end(str(n))
        return [finding.help for finding in story.findings()]

    assert helps("click") == []
    assert "cache" in helps("get_rate")[0]


def test_the_same_reminder_is_no_progress_but_a_request_to_look_again_is():
    harness, person = Story(), Story()
    for _ in range(6):
        harness.step(reply="Looking.").call("look", "same").end().message("Keep going.")
        person.step(reply="Looking.").call("look", "same").end()
        person.step(reply="No change.").end().message("Look again.")
    assert harness.trip().rule == LOOP
    assert person.trip() is None


def test_an_empty_reply_is_no_progress():
    silent, mixed = Story(), Story()
    for n in range(6):
        silent.step(reply="").end().message("Your reply was empty.")
        mixed.step(f"attempt({n})").end(error="ValueError: bad").step(reply="").end()
    assert silent.trip().rule == LOOP
    assert mixed.trip().rule == ERRORS


@pytest.mark.parametrize(("names", "stops"), [("aaaaa", True), ("abcde", False)])
def test_varied_commands_that_miss_one_file(names, stops):
    story = Story()
    wordings = [
        "cat: {}",
        "head: cannot open '{}' for reading",
        "ls: cannot access './{}'",
        "wc: {}",
        "sed: {}",
    ]
    for name, wording in zip(names, wordings, strict=True):
        result = {"exit_code": 1, "stderr": f"{wording.format(f'{name}.csv')}: No such file or directory"}
        story.step(reply="Reading.").call("bash", result, command=f"{wording[:3]} {name}.csv").end()
    assert (story.trip() is not None) is stops


def test_a_slip_that_is_mended_at_once_is_no_finding():
    def after(failure):
        story = Story()
        for day, result in enumerate([failure, failure, "Booked."]):
            story.step(f"book({day})").call("book", result, day=day).end()
        return story.findings(ERRORS)

    assert after("Error: invalid date") == []
    assert after("Error: rate limit exceeded") != []


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        ("Error: invalid", "say what is wrong"),
        ("Error: the gift card's balance is too low", "does not act on the error"),
        ("Error: not enough credits", "quota"),
    ],
)
def test_the_help_fits_the_failure(failure, advice):
    story = Story()
    for n in range(3):
        story.step(f"pay({n})").call("pay", failure, card=n).end()
    (finding,) = story.findings(ERRORS)
    assert advice in finding.help


@pytest.mark.parametrize(("calls_a_turn", "stops_at"), [(1, 3), (5, 11), (500, 100)])
def test_a_hand_written_loop_begins_a_step_with_each_reply(calls_a_turn, stops_at):
    calls = []
    with pytest.raises(loudly.Tripped), loudly.AgentTrace("job") as trace:
        look = trace.tool(lambda: calls.append(1) or "same")
        for turn in range(9):
            trace.log("model", text=f"Turn {turn}")
            for _ in range(calls_a_turn):
                look()
    assert len(calls) == stops_at


@pytest.mark.parametrize(
    ("result", "stops"),
    [("Error: <HTTPConnection object at 0x7f{}b0>: refused", True), ("<Image object at 0x7f{}b0>", False)],
)
def test_an_address_in_an_error_is_noise(result, stops):
    story = Story()
    for address in ("1a", "2c", "e3", "4f", "d5"):
        story.step().call("fetch", result.format(address), url="a").end()
    assert (story.trip() is not None) is stops
