"""What only the OpenAI Agents SDK has: hand-offs, guardrails, sessions, `RunConfig` and the Responses API."""

import asyncio
import copy
import pickle
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from frameworks.openai_server import message_item, serving
from frameworks.script import INPUT, MODEL, OUTPUT, Script, Turn, call, run_async
from frameworks.shop import ANSWER, TASK, Shop, recorded, stopped

import loudly
from loudly.settings import SettingsError
from loudly.trace import events as ev

# The driver's own tests fail in CI if the SDK is absent.
agents = pytest.importorskip("agents")
from frameworks.drivers.openai_agents import CONFIG, DRIVER, ScriptedModel  # noqa: E402

PRICE = call("get_price", item="apples")
NOTE = call("save_note", text="milk")
MAIL = call("send_mail", to="Ann")
FALSE_CLAIM = "I saved the note successfully."
build, run = DRIVER.build, DRIVER.run


@pytest.fixture(params=["run", "run_streamed"])
def how(request):
    return request.param


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/openai_agents_agent.py"))
    assert "Stopped by no-progress-loop after 3 calls." in capsys.readouterr().out


def desk(first, second, **given):
    """A triage agent and a clerk, each of which can hand off to the other."""
    tools = Shop().tools
    triage = build(Script(first), tools, name="triage")
    clerk = build(Script(second), tools, name="clerk", **given)
    # The SDK refuses a call's id that was used before.
    clerk.model.script.call_id = triage.model.script.call_id
    triage.handoffs, clerk.handoffs = [clerk], [triage]
    return triage, clerk


TO_CLERK, TO_TRIAGE = call("transfer_to_clerk"), call("transfer_to_triage")


def test_a_hand_off_is_a_sub_agent_whose_answer_is_the_runs(how, tmp_path):
    triage, clerk = desk([TO_CLERK], [PRICE, ANSWER])
    result = DRIVER.result(loudly.watch(triage), TASK, how)
    assert (result.final_output, result.last_agent is clerk) == (ANSWER, True)
    [start], [end] = recorded(triage, ev.AgentStart), recorded(triage, ev.AgentEnd)
    assert (start.name, start.task, end.report) == ("clerk", TASK, ANSWER)
    assert [(made.tool, made.agent) for made in recorded(triage, ev.ToolCall)] == [
        ("get_price", start.id),
    ]
    report = loudly.last_run(triage)
    assert (report.outcome, report.tokens, report.findings) == ("success", 3 * (INPUT + OUTPUT), [])
    assert run(clerk, TASK, how) == ANSWER
    assert list(tmp_path.rglob("*.jsonl")) == [report.path]


def test_a_run_is_recorded_from_its_first_watched_agent_on(how):
    triage, clerk = desk([TO_CLERK], [PRICE])
    loudly.watch(clerk)
    assert stopped(DRIVER, triage, how).run_id == loudly.last_run(clerk).id


def test_agents_that_only_hand_off_to_each_other_are_stopped(how):
    triage, _ = desk([TO_CLERK], [TO_TRIAGE])
    assert stopped(DRIVER, loudly.watch(triage), how).rule == "no-progress-loop"
    assert len(triage.model.script.seen) <= 4


def test_a_nudge_for_handing_off_in_circles_reaches_the_model(how):
    triage, _ = desk(lambda texts: ANSWER if "[loudly]" in "".join(texts) else TO_CLERK, [TO_TRIAGE])
    assert run(loudly.watch(triage, nudges=1), TASK, how) == ANSWER


def test_hand_offs_with_work_between_them_are_no_loop():
    work = [turn for item in "abcd" for turn in (call("get_price", item=item), TO_TRIAGE)]
    triage, _ = desk([TO_CLERK] * 4 + [ANSWER], work)
    assert run(loudly.watch(triage), TASK) == ANSWER
    assert (len(recorded(triage, ev.AgentEnd)), loudly.last_run(triage).findings) == (4, [])


@pytest.mark.parametrize("scope", ["run", "agent"])
def test_a_loop_after_a_hand_off_stops_the_run(how, scope):
    triage, clerk = desk([TO_CLERK], [PRICE])
    assert stopped(DRIVER, loudly.watch(triage, stop_scope=scope), how).rule == "no-progress-loop"
    assert len(clerk.model.script.seen) == 3


def test_the_own_budget_of_an_agent_that_is_handed_off_to_holds():
    triage, clerk = desk([TO_CLERK], [PRICE])
    loudly.watch(clerk, max_tokens=1)
    assert stopped(DRIVER, loudly.watch(triage)).run_id == loudly.last_run(clerk).id
    assert len(clerk.model.script.seen) == 1


def test_a_hand_off_to_a_more_private_agent_is_refused(how):
    triage, clerk = desk([TO_CLERK], [ANSWER])
    loudly.watch(clerk, hashes_only=True)
    with pytest.raises(SettingsError, match="watch both with the same"):
        run(loudly.watch(triage), TASK, how)
    assert (clerk.model.script.seen, loudly.last_run(triage).outcome) == ([], "crashed")


def test_a_false_answer_after_a_hand_off_is_stopped_or_mended(how):
    def team(**options):
        triage, _ = desk([TO_CLERK], [NOTE, FALSE_CLAIM, "I could not save it."])
        return loudly.watch(triage, writes=["save_note"], **options)

    stop = stopped(DRIVER, team(), how, "Save a note.")
    assert (stop.rule, stop.answer) == ("silent-success", FALSE_CLAIM)
    assert run(team(nudges=1), "Save a note.", how) == "I could not save it."
    assert "silent-success" in run(team(on_stop="answer"), "Save a note.", how)


def test_a_run_that_is_stopped_after_a_hand_off_can_give_its_best_answer(how):
    triage, _ = desk([TO_CLERK], [PRICE, PRICE, PRICE, ANSWER])
    answer = run(loudly.watch(triage, on_stop="answer"), TASK, how)
    assert ("no-progress-loop" in answer, answer.endswith(ANSWER)) == (True, True)


def test_the_step_limit_after_a_hand_off_is_out_of_steps(how):
    triage, _ = desk([TO_CLERK], [PRICE])
    with pytest.raises(agents.MaxTurnsExceeded):
        run(loudly.watch(triage), TASK, how, max_steps=2)
    report = loudly.last_run(triage)
    assert (report.outcome, [finding.rule for finding in report.findings]) == ("gave-up", ["out-of-steps"])


@pytest.mark.parametrize("options", [{}, {"max_seconds": 60}], ids=len)
@pytest.mark.parametrize("link", ["hand-off", "as_tool"])
def test_a_sub_agents_call_waits_for_approval_also_in_a_saved_state(how, link, options):
    first = [TO_CLERK] if link == "hand-off" else [call("ask", input="Mail Ann."), "I sent the mail."]
    triage, clerk = desk(first, [MAIL, "I sent the mail."], needs_approval=["send_mail"])
    triage.tools.append(clerk.as_tool("ask", "Asks the clerk."))
    paused = run(loudly.watch(triage, writes=["send_mail"], expect_write=True, **options), "Mail Ann.", how)
    before = loudly.last_run(triage)
    assert (before.outcome, before.findings) == ("interrupted", [])
    state = run_async(agents.RunState.from_json(triage, paused.to_state().to_json()))
    state.approve(*state.get_interruptions())
    assert run(triage, state, how) == "I sent the mail."
    report = loudly.last_run(triage)
    assert (report.outcome, report.findings, recorded(triage).start.continues) == ("success", [], before.id)


def manager_of(turns, **given):
    helper = build(Script(turns), Shop().tools, name="helper")
    manager = build(Script([call("ask", input="Price the apples."), ANSWER]))
    manager.tools = [helper.as_tool("ask", "Asks the helper.", **given)]
    return manager


@pytest.mark.parametrize("given", [{}, {"on_stream": lambda event: None}], ids=["plain", "streamed"])
def test_an_agent_as_a_tool_needs_no_watch_of_its_own(how, given):
    manager = loudly.watch(manager_of([PRICE, "3 euros"], **given))
    assert run(manager, TASK, how) == ANSWER
    [start], [end] = recorded(manager, ev.AgentStart), recorded(manager, ev.AgentEnd)
    assert (start.name, start.task, end.report) == ("helper", "Price the apples.", "3 euros")
    assert loudly.last_run(manager).tokens == 4 * (INPUT + OUTPUT)

    stopped(DRIVER, manager := loudly.watch(manager_of([PRICE], **given)), how)
    assert len(manager.model.script.seen) == 1

    manager = loudly.watch(manager_of([PRICE], **given), stop_scope="agent")
    assert run(manager, TASK, how) == ANSWER
    assert manager.model.script.was_shown("stopped by the rule `no-progress-loop`")


@pytest.mark.parametrize("handler", [None, lambda context, error: "Try later."], ids=["raises", "own words"])
def test_the_real_exception_is_recorded_whatever_the_error_function(how, handler):
    agent = loudly.watch(build(script := Script([NOTE, "I could not."])))
    agent.tools = [agents.function_tool(Shop().tools[1], failure_error_function=handler)]
    if handler:
        run(agent, TASK, how)
        assert script.was_shown("Try later.")
    else:
        with pytest.raises(agents.UserError, match="the disk is full"):
            run(agent, TASK, how)
        assert loudly.last_run(agent).outcome == "crashed"
    assert [result.raised for result in recorded(agent, ev.ToolResult)] == ["OSError"]


def test_a_tools_own_timeout_is_a_failed_call():
    async def get_price(item: str) -> str:
        await asyncio.sleep(60)

    agent = loudly.watch(build(Script([PRICE, "I do not know."])))
    agent.tools = [agents.function_tool(get_price, timeout=0.01)]
    run(agent, TASK)
    [result] = recorded(agent, ev.ToolResult)
    assert (result.ok, "timed out" in result.result) == (False, True)


def test_an_unknown_tool_ends_the_run_by_default(how):
    agent = loudly.watch(build(Script([call("get_prize")]), Shop().tools))
    with pytest.raises(agents.ModelBehaviorError):
        run(agent, TASK, how, run_config=None)
    assert loudly.last_run(agent).outcome == "crashed"
    assert [result.ok for result in recorded(agent, ev.ToolResult)] == [False]


def test_a_tools_result_can_be_the_answer(how):
    agent = build(Script([call("look")]))
    agent.tools = [agents.function_tool(lambda: "3 euros", name_override="look")]
    agent.tool_use_behavior = "stop_on_first_tool"
    assert run(loudly.watch(agent), TASK, how) == "3 euros"
    assert (loudly.last_run(agent).outcome, len(recorded(agent, ev.Answer))) == ("success", 1)


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_guardrail_ends_the_run_with_its_own_error_and_its_agent_is_not_seen(how, side):
    judge = build(Script(["Too rude."]))

    async def check(context, agent, given):
        return agents.GuardrailFunctionOutput(await agents.Runner.run(judge, "Is it safe?"), True)

    agent = loudly.watch(build(Script([ANSWER])))
    setattr(agent, f"{side}_guardrails", [getattr(agents, f"{side}_guardrail")(check)])
    with pytest.raises(getattr(agents, name := f"{side.title()}GuardrailTripwireTriggered")):
        run(agent, TASK, how)
    assert (loudly.last_run(agent).outcome, name in recorded(agent, ev.RunEnd)[0].reason) == ("crashed", True)
    assert b"Too rude" not in loudly.last_run(agent).path.read_bytes()


def test_a_loop_of_calls_that_a_guardrail_rejects_is_stopped(how):
    refuse = agents.tool_input_guardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("No."))
    agent = loudly.watch(build(script := Script([PRICE]), Shop().tools))
    agent.tools[0].tool_input_guardrails = [refuse]
    stopped(DRIVER, agent, how)
    assert (len(script.seen), recorded(agent, ev.ToolResult)[0].result) == (3, "No.")


def test_a_rejected_call_to_a_tool_in_a_namespace_is_recorded(how):
    refuse = agents.tool_input_guardrail(lambda _: agents.ToolGuardrailFunctionOutput.reject_content("No."))
    asked = agents.testing.function_call("get_price", {"item": "apples"}, call_id="1", namespace="shop")
    agent = loudly.watch(build(Script([[asked], "I could not."]), Shop().tools))
    agent.tools[0].tool_input_guardrails = [refuse]
    agent.tools = agents.tool_namespace(name="shop", description="Prices.", tools=agent.tools)
    run(agent, TASK, how)
    assert [(end.tool, end.result) for end in recorded(agent, ev.ToolResult)] == [("shop.get_price", "No.")]


def test_a_session_holds_the_same_items_and_links_its_runs(how):
    def talk(prepare):
        agent, session = prepare(build(Script([PRICE, ANSWER]), Shop().tools)), agents.SQLiteSession("s")
        for task in (TASK, "Again?"):
            run(agent, task, how, session=session)
        return agent, run_async(session.get_items())

    agent, items = talk(loudly.watch)
    assert items == talk(lambda agent: agent)[1]
    start = recorded(agent).start
    assert (start.task, len(start.continues) > len("unknown")) == ("Again?", True)


def test_an_answer_may_rest_on_the_history_that_is_given():
    agent = build(Script([PRICE, ANSWER]), Shop().tools)
    history = [*DRIVER.result(agent, TASK).to_input_list(), {"role": "user", "content": "Again?"}]
    run(loudly.watch(agent), history)
    assert (recorded(agent).start.task, recorded(agent).start.continues) == ("Again?", "unknown")


def test_a_handler_does_not_hide_the_step_limit(how):
    agent = loudly.watch(build(Script([PRICE]), Shop().tools))
    assert run(agent, TASK, how, max_steps=1, error_handlers={"max_turns": lambda _: "Sorry."}) == "Sorry."
    assert [finding.rule for finding in loudly.last_run(agent).findings] == ["out-of-steps"]


@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
def test_a_cancelled_stream_is_interrupted(mode):
    agent = loudly.watch(build(Script([call("get_price", item=item) for item in "abcdef"]), Shop().tools))

    async def cancel():
        result = agents.Runner.run_streamed(agent, TASK)
        async for event in result.stream_events():
            if event.type == "run_item_stream_event":
                result.cancel(mode)
        await asyncio.wait([result.run_loop_task])

    run_async(cancel())
    assert loudly.last_run(agent).outcome == "interrupted"


def test_the_users_hooks_and_spans_see_the_same(how):
    def observe(prepare):
        seen, agent = [], build(Script([PRICE, NOTE, ANSWER]), Shop().tools)

        class Hooks(agents.RunHooks):
            async def on_tool_end(self, context, by, tool, result):
                seen.append((by is agent, any(tool is own for own in agent.tools), result))

        class OwnHooks(agents.AgentHooks):
            async def on_end(self, context, by, output):
                seen.append((by is agent, output))

        class Spans(agents.TracingProcessor):
            on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None

            def on_span_end(self, span):
                seen.append((span.span_data.type, span.error, span.parent_id is None))

        agent.hooks = OwnHooks()
        # A provider without the default processor, which would upload the spans.
        provider, usual = agents.tracing.provider.DefaultTraceProvider(), agents.tracing.get_trace_provider()
        provider.set_processors([Spans()])
        provider.set_disabled(False)
        agents.set_trace_provider(provider)
        try:
            run(prepare(agent), TASK, how, hooks=Hooks(), run_config=None)
        finally:
            agents.set_trace_provider(usual)
        return seen

    unwatched = observe(lambda agent: agent)
    assert ("function", None, False) in unwatched
    assert observe(loudly.watch) == observe(lambda agent: loudly.watch(agent, max_seconds=60)) == unwatched


def test_the_model_of_the_run_config_is_the_one_watched(how):
    agent = loudly.watch(agents.Agent("a", model="gpt-4.1"), max_tokens=1)
    with pytest.raises(loudly.Tripped):
        run(agent, TASK, how, run_config=replace(CONFIG, model=ScriptedModel(Script([ANSWER]))))
    assert recorded(agent).start.model == MODEL


@pytest.mark.parametrize(
    "copied",
    [copy.deepcopy, lambda agent: agent.clone(name="b"), lambda agent: pickle.loads(pickle.dumps(agent))],
    ids=["deepcopy", "clone", "pickle"],
)
def test_a_copy_is_watched_too(copied):
    original = loudly.watch(agents.Agent("a"), max_tokens=1, alerts=["logging"])
    with pytest.raises(loudly.Tripped):
        DRIVER.run(original, TASK, run_config=replace(CONFIG, model=ScriptedModel(Script([ANSWER]))))
    agent, first = copied(original), loudly.last_run(original).id
    agent.model = ScriptedModel(Script([ANSWER]))
    assert stopped(DRIVER, agent).run_id == loudly.last_run(agent).id
    assert loudly.last_run(original).id == first
    with pytest.raises(LookupError, match="not watched"):
        loudly.last_run(copied(agents.Agent("other")))


def test_no_retry_of_a_model_call_starts_after_the_deadline(how, hang):
    agent = loudly.watch(build(script := Script([Turn(ANSWER, before=hang)])), max_seconds=0.2)
    agent.model_settings = agents.ModelSettings(retry=agents.ModelRetrySettings(5, policy=lambda _: True))
    assert (stopped(DRIVER, agent, how).rule, len(script.seen) <= 1) == ("budget-burn", True)


def test_a_closing_answer_is_refused_for_structured_output():
    with pytest.raises(SettingsError, match="`on_stop='answer'` cannot work for OpenAI Agents"):
        loudly.watch(build(Script([]), output_type=int), on_stop="answer")


def test_a_refused_structured_answer_is_mended(how):
    script = Script(
        [NOTE, Turn(fields={"response": [FALSE_CLAIM]}), Turn(fields={"response": ["Not saved."]})]
    )
    agent = build(script, Shop().tools, output_type=list[str])
    assert run(
        loudly.watch(agent, writes=["save_note"], expect_write=True, stop=True, nudges=1), "Save a note.", how
    ) == ["Not saved."]


@pytest.fixture
def through_responses(how):
    """Runs an agent whose model is given by name, on the real client of the Responses API."""
    from openai import AsyncOpenAI

    def start(script, tools, options=(), prepare=loudly.watch, **given):
        start.agent = prepare(agents.Agent("a", model="gpt-5", tools=tools), **dict(options))
        with serving(script) as url:
            provider = agents.OpenAIProvider(openai_client=AsyncOpenAI(base_url=url, api_key="unused"))
            config = replace(CONFIG, model_provider=provider, group_id="g")
            return run(start.agent, TASK, how, run_config=config, **given)

    return start


def shop_tools():
    return list(map(agents.function_tool, Shop().tools))


def test_the_responses_api_is_sent_the_same_requests(through_responses):
    scripts = Script([PRICE, ANSWER]), Script([PRICE, ANSWER])
    through_responses(scripts[0], shop_tools(), prepare=lambda agent: agent)
    assert through_responses(scripts[1], shop_tools(), {"max_seconds": 60, "max_cost": 1}) == ANSWER
    assert scripts[0].requests == scripts[1].requests
    calls = recorded(through_responses.agent, ev.ModelCall)
    assert recorded(through_responses.agent).start.model == "gpt-5"
    assert [(made.tokens - made.output_tokens, made.cached_tokens) for made in calls] == [(INPUT, 40)] * 2


def test_a_conversation_on_the_server_is_told_of_a_nudge_once(through_responses):
    script = Script([PRICE, PRICE, PRICE, call("get_price", item="pears"), ANSWER])
    assert through_responses(script, shop_tools(), {"nudges": 1}, auto_previous_response_id=True) == ANSWER
    assert ["".join(texts).count("[loudly]") for texts in script.seen] == [0, 0, 0, 1, 0]


def test_a_response_that_was_cut_off_is_marked_and_paid_for(through_responses):
    with pytest.raises(agents.ModelBehaviorError):
        through_responses(Script([Turn("Apples co", finish_reason="max_output_tokens")]), [])
    [made] = recorded(through_responses.agent, ev.ModelCall)
    assert (made.cut_short, made.tokens - made.output_tokens) == ("length", INPUT)


def test_hosted_calls_are_recorded(through_responses):
    search = {"type": "web_search_call", "id": "ws", "status": "completed"}
    search["action"] = {"type": "search", "query": "apples"}
    stock = {"type": "mcp_call", "id": "m", "name": "count", "server_label": "s", "arguments": "{}"}
    script = Script([[search, stock | {"error": "it is down"}, message_item(ANSWER)]])
    assert through_responses(script, [agents.WebSearchTool()]) == ANSWER
    agent = through_responses.agent
    assert [(each.tool, each.ok) for each in recorded(agent, ev.ToolResult)] == [
        ("web_search", True),
        ("count", False),
    ]
    assert recorded(agent, ev.ToolCall)[0].arguments["query"] == "apples"


def shell_script():
    asked = {"type": "shell_call", "status": "completed", "action": {"commands": ["make"]}}
    return Script([[asked | {"id": f"sh_{at}", "call_id": f"call_{at}"}] for at in range(9)])


def test_a_loop_in_a_local_shell_is_stopped(through_responses):
    outcome = agents.ShellCallOutcome("exit", exit_code=2)
    result = agents.ShellResult([agents.ShellCommandOutput(stderr="no rule", outcome=outcome)])
    with pytest.raises(loudly.Tripped):
        through_responses(script := shell_script(), [agents.ShellTool(executor=lambda _: result)])
    first = recorded(through_responses.agent, ev.ToolResult)[0]
    assert (len(script.seen), first.tool, first.ok, first.exit_code) == (3, "shell", False, 2)


def test_a_local_shell_waits_for_approval_but_not_past_the_deadline(through_responses):
    def shell(**given):
        return [agents.ShellTool(executor=lambda _: asyncio.sleep(60), **given)]

    through_responses(shell_script(), shell(needs_approval=True))
    report = loudly.last_run(through_responses.agent)
    assert (report.outcome, report.findings) == ("interrupted", [])
    with pytest.raises(loudly.Tripped, match="budget-burn"):
        through_responses(shell_script(), shell(), {"max_seconds": 0.5})
