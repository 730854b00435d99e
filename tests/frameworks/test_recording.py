import asyncio
import subprocess
import sys
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
from frameworks.openai_server import serving
from frameworks.script import CACHED, INPUT, MODEL, OUTPUT, Script, Turn, call, together
from frameworks.shop import ANSWER, TASK, Shop, recorded

import loudly
from loudly.trace import events as ev

PRICE = call("get_price", item="apples")
NOTE = call("save_note", text="milk")


def test_a_good_run_is_recorded(driver, way):
    agent = loudly.watch(driver.build(Script([PRICE, ANSWER]), Shop().tools), job="prices")
    with loudly.tagged(user="u-17"):
        assert driver.run(agent, TASK, way) == ANSWER
    report, run = loudly.last_run(agent), recorded(agent)
    assert (report.outcome, report.steps, report.tool_calls, report.findings) == ("success", 2, 1, [])
    assert (report.job, report.tags, report.tokens) == ("prices", {"user": "u-17"}, 2 * (INPUT + OUTPUT))
    assert report.cost == pytest.approx(2 * ((INPUT - CACHED) * 2.5 + CACHED * 1.25 + OUTPUT * 10) / 1e6)
    assert (run.start.task, run.start.model, run.start.agent_type) == (TASK, MODEL, driver.agent_type)
    assert run.start.prompt_hash
    [spec] = [tool for tool in run.start.tools if tool.name == "get_price"]
    assert (spec.description, spec.inputs["item"]["type"]) == ("Gives the price of an item.", "string")
    [made], [result] = recorded(agent, ev.ToolCall), recorded(agent, ev.ToolResult)
    assert (made.step, made.arguments, result.result) == (1, {"item": "apples"}, "apples cost 3 euros")
    assert [answer.text for answer in recorded(agent, ev.Answer)] == [ANSWER]
    assert loudly.check(report.path) == [report]


@pytest.mark.parametrize("options", [{}, {"max_seconds": 60, "nudges": 1, "on_stop": "answer"}], ids=len)
def test_watching_changes_nothing(driver, way, options):
    def outcome(prepare):
        script, shop = Script([PRICE, NOTE, call("no_such_tool"), ANSWER]), Shop()
        if "unknown tools" in driver.lacks:
            del script.turns[2]
        return driver.run(prepare(driver.build(script, shop.tools)), TASK, way), shop.calls, script.seen

    assert outcome(lambda agent: loudly.watch(agent, **options)) == outcome(lambda agent: agent)


def test_a_tools_real_exception_is_recorded(driver, way):
    agent = loudly.watch(driver.build(Script([NOTE, "I could not save it."]), Shop().tools))
    driver.run(agent, TASK, way)
    [result] = recorded(agent, ev.ToolResult)
    assert (result.ok, result.raised, result.result) == (False, "OSError", "the disk is full")


def test_a_models_exception_reaches_the_caller(driver, way):
    def fail():
        raise ConnectionError("no route")

    agent = loudly.watch(driver.build(Script([Turn(before=fail)])))
    with pytest.raises(Exception, match="no route"):
        driver.run(agent, TASK, way)
    assert loudly.last_run(agent).outcome == "crashed"
    assert recorded(agent, ev.ModelCall)[0].error == "ConnectionError: no route"


def test_parallel_calls_share_a_step_and_still_overlap(driver, way):
    both = threading.Barrier(2, timeout=20)

    def get_price(item: str) -> str:
        """Gives the price of an item."""
        both.wait()
        return f"{item} cost 3 euros"

    script = Script([together(PRICE, call("get_price", item="pears")), ANSWER])
    driver.run(agent := loudly.watch(driver.build(script, [get_price])), TASK, way)
    items = {made.id: made.arguments["item"] for made in recorded(agent, ev.ToolCall)}
    results = {(items[each.id], each.result, each.step) for each in recorded(agent, ev.ToolResult)}
    assert results == {("apples", "apples cost 3 euros", 1), ("pears", "pears cost 3 euros", 1)}


@pytest.mark.needs("async tools")
def test_an_async_tool_is_recorded(driver):
    async def get_price(item: str) -> str:
        """Gives the price of an item."""
        await asyncio.sleep(0)
        return "3 euros"

    driver.run_many(agent := loudly.watch(driver.build(Script([PRICE, ANSWER]), [get_price])), [TASK])
    assert [result.result for result in recorded(agent, ev.ToolResult)] == ["3 euros"]


@pytest.mark.needs("rejected requests")
@pytest.mark.parametrize("request_", [call("get_prize", item="apples"), call("get_price", fruit="apples")])
def test_a_request_that_reaches_no_tool_is_a_failed_call(driver, request_):
    shop, [(name, arguments)] = Shop(), request_.calls
    agent = loudly.watch(driver.build(Script([request_, "I do not know."]), shop.tools))
    is_fatal = name == "get_prize" and "unknown tools" in driver.lacks
    with pytest.raises(Exception, match=name) if is_fatal else nullcontext():
        driver.run(agent, TASK)
    [made], [result] = recorded(agent, ev.ToolCall), recorded(agent, ev.ToolResult)
    assert (made.tool, made.arguments, made.step, result.ok, shop.calls) == (name, arguments, 1, False, [])


@pytest.mark.needs("cut replies")
@pytest.mark.parametrize(("reason", "mark"), [("length", "length"), ("content_filter", "refused")])
def test_a_reply_that_was_cut_off_is_marked(driver, reason, mark):
    with serving(script := Script([Turn("Apples co", finish_reason=reason)])) as url:
        agent = loudly.watch(driver.build(script, url=url))
        # Some frameworks raise for it.
        driver.run_many(agent, [TASK])
    assert recorded(agent, ev.ModelCall)[0].cut_short == mark


@pytest.mark.needs("output types")
def test_a_structured_answer_keeps_its_fields(driver, way):
    from pydantic import BaseModel

    class Price(BaseModel):
        euros: int

    script = Script([PRICE, Turn(fields={"euros": 3})])
    agent = loudly.watch(driver.build(script, Shop().tools, output_type=Price))
    assert driver.run(agent, TASK, way) == Price(euros=3)
    report = loudly.last_run(agent)
    assert (report.outcome, report.tool_calls, report.findings) == ("success", 1, [])
    assert "'euros': 3" in repr(recorded(agent).answer.value)


def test_the_frameworks_step_limit_is_out_of_steps(driver, way):
    script = Script([call("get_price", item=f"item {number}") for number in "abcdef"])
    agent = loudly.watch(driver.build(script, Shop().tools))
    with pytest.raises(driver.step_limit_error) if driver.step_limit_error else nullcontext():
        driver.run(agent, TASK, way, max_steps=2)
    report = loudly.last_run(agent)
    assert (report.outcome, [finding.rule for finding in report.findings]) == ("gave-up", ["out-of-steps"])
    assert ("made up" in report.findings[0].message) == (driver.step_limit_error is None)
    assert loudly.check(report.path) == [report]


@pytest.mark.needs("approval")
def test_a_pause_is_no_failure_and_the_approved_call_no_repeat(driver):
    script, shop = Script([call("send_mail", to="Ann"), "I sent the mail."]), Shop()
    agent = driver.build(script, shop.tools, needs_approval=["send_mail"])
    agent = loudly.watch(agent, repeats=2, writes=["send_mail"], expect_write=True)
    paused = driver.run(agent, "Mail Ann.")
    first = loudly.last_run(agent)
    assert (first.outcome, first.findings, shop.calls) == ("interrupted", [], [])
    assert all(result.ok for result in recorded(agent, ev.ToolResult))
    assert driver.approve(agent, paused) == "I sent the mail."
    second, start = loudly.last_run(agent), recorded(agent).start
    assert (second.outcome, second.findings, second.tool_calls, shop.calls) == ("success", [], 1, ["Ann"])
    assert (start.continues, start.task) == (first.id, "Mail Ann.")


@pytest.mark.needs("approval")
@pytest.mark.parametrize("options", [{}, {"expect_write": True}, {"hashes_only": True}], ids=str)
def test_the_answer_may_speak_of_a_write_before_the_pause(driver, options):
    script = Script([call("send_mail", to="Ann"), PRICE, "I sent the mail."])
    agent = driver.build(script, Shop().tools, needs_approval=["get_price"])
    paused = driver.run(agent := loudly.watch(agent, writes=["send_mail"], **options), "Send Ann a mail.")
    assert driver.approve(agent, paused) == "I sent the mail."
    [report] = loudly.check(loudly.last_run(agent).path)
    assert (report.outcome, report.findings) == ("success", [])


@pytest.mark.needs("approval")
def test_a_rejected_call_is_recorded(driver):
    script, shop = Script([call("send_mail", to="Ann"), "You declined, so I sent no mail."]), Shop()
    agent = loudly.watch(driver.build(script, shop.tools, needs_approval=["send_mail"]), writes=["send_mail"])
    assert driver.reject(agent, driver.run(agent, "Mail Ann."), "Not today.") == script.turns[-1]
    [asked], [result] = recorded(agent, ev.ToolCall), recorded(agent, ev.ToolResult)
    assert (asked.tool, asked.arguments, shop.calls) == ("send_mail", {"to": "Ann"}, [])
    assert (result.ok, result.raised, "Not today." in result.result) == (False, "CallRejected", True)


@pytest.mark.needs("approval")
def test_a_claim_to_have_made_a_rejected_call_is_stopped(driver):
    script = Script([PRICE, call("send_mail", to="Ann"), "I sent the mail."])
    agent = driver.build(script, Shop().tools, needs_approval=["send_mail"])
    paused = driver.run(agent := loudly.watch(agent, writes=["send_mail"]), "Ann should know.")
    with pytest.raises(loudly.Tripped, match="silent-success"):
        driver.reject(agent, paused, "Not today.")


@pytest.mark.needs("many at once")
def test_many_runs_at_once_each_have_their_file(driver):
    items = ["figs", "kiwis", "limes", "plums"]
    all_begun = threading.Barrier(len(items), timeout=20)

    def reply(texts):
        [item] = [item for item in items if item in "".join(texts)]
        if not any("3 euros" in text for text in texts):
            all_begun.wait()
        elif item != "plums":
            return f"{item} cost 3 euros"
        return call("get_price", item=item)

    agent = loudly.watch(driver.build(Script(reply), Shop().tools))
    *answers, stop = driver.run_many(agent, [f"What do {item} cost?" for item in items])
    assert answers == [f"{item} cost 3 euros" for item in items[:3]]
    assert isinstance(stop, loudly.Tripped)
    reports = [report for path in stop.path.parent.glob("*.jsonl") for report in loudly.check(path)]
    found = sorted((report.outcome, report.tool_calls) for report in reports)
    assert found == [("stopped", 3), *[("success", 1)] * 3]


def test_other_agents_are_untouched(driver, tmp_path):
    loudly.watch(driver.build(Script([ANSWER])), max_tokens=1)
    other = driver.build(Script([PRICE, PRICE, PRICE, PRICE, ANSWER]), Shop().tools)
    assert driver.run(other, TASK) == ANSWER
    assert list(tmp_path.rglob("*.jsonl")) == []
    with pytest.raises(LookupError, match="not watched"):
        loudly.last_run(other)


def test_watching_again_replaces_the_options(driver, tmp_path):
    agent = loudly.watch(driver.build(Script([PRICE, ANSWER]), Shop().tools), max_tokens=1)
    agent = loudly.watch(agent, job="again")
    assert driver.run(agent, TASK) == ANSWER
    [path] = tmp_path.rglob("*.jsonl")
    [report] = loudly.check(path)
    assert (report.job, report.steps, report.tool_calls) == ("again", 2, 1)


def test_through_the_real_openai_client(driver, way):
    with serving(script := Script([PRICE, ANSWER])) as url:
        agent = loudly.watch(driver.build(script, Shop().tools, url=url))
        assert driver.run(agent, TASK, way) == ANSWER
    report = loudly.last_run(agent)
    assert (report.outcome, report.tool_calls, report.tokens) == ("success", 1, 2 * (INPUT + OUTPUT))
    assert report.cost
    assert script.was_shown("apples cost 3 euros")


@pytest.mark.needs("mcp")
def test_the_tools_of_a_real_mcp_server(driver):
    script = Script([call("count_stock", item="apples"), call("count_stock", item="figs"), "12 apples"])
    command = [sys.executable, "-P", str(Path(__file__).with_name("mcp_server.py"))]
    agent = loudly.watch(driver.build(script, mcp=command))
    assert driver.run(agent, "Count the apples and figs.") == "12 apples"
    [spec] = recorded(agent).start.tools
    assert (spec.description, spec.is_mcp) == ("Counts an item in the warehouse.", True)
    found, missing = recorded(agent, ev.ToolResult)
    assert (found.ok, "12 apples" in str(found.result), missing.ok) == (True, True, False)


@pytest.mark.needs("refusals")
def test_smolagents_is_not_imported(driver):
    program = (
        f"import sys; sys.path.append({str(Path(__file__).parent.parent)!r})\n"
        f"from {type(driver).__module__} import DRIVER\n"
        "import loudly; from frameworks.script import Script\n"
        "print(DRIVER.run(loudly.watch(DRIVER.build(Script(['Hello']))), 'Hi'), 'smolagents' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.stdout.split()[-2:] == ["Hello", "False"], done.stderr
