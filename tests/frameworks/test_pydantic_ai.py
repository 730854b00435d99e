"""What only pydantic-ai has."""

import copy
import runpy
from pathlib import Path

import pytest
from frameworks.script import INPUT, OUTPUT, Script, Turn, call, run_async
from frameworks.shop import ANSWER, TASK, Shop, recorded

import loudly
from loudly.settings import SettingsError
from loudly.trace import events as ev

PRICE = call("get_price", item="apples")


@pytest.fixture
def pai(driver_named):
    driver_named("pydantic_ai")
    import pydantic_ai

    return pydantic_ai


@pytest.fixture
def build(pai):
    from frameworks.drivers.pydantic_ai import ScriptedModel

    return lambda turns, **given: pai.Agent(ScriptedModel(Script(turns)), **{"tools": Shop().tools} | given)


def test_the_example(pai, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/pydantic_ai_agent.py"))
    assert "Stopped by no-progress-loop after 3 calls." in capsys.readouterr().out


def test_the_users_capabilities_and_instrumentation_go_on(build):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from pydantic_ai.capabilities import AbstractCapability, Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings

    def observed(prepare):
        seen, spans, provider = [], InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(spans))

        class Mine(AbstractCapability):
            async def after_tool_execute(self, ctx, *, result, **_):
                seen.append(result)
                return result

        tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
        agent = prepare(build([PRICE, ANSWER], capabilities=[tracing]))
        agent.run_sync(TASK, capabilities=[Mine()])
        names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
        return seen, [(s.name, s.parent and names[s.parent.span_id]) for s in spans.get_finished_spans()]

    seen, spans = observed(lambda agent: loudly.watch(agent, max_seconds=60))
    assert (seen, len(spans)) == (["apples cost 3 euros"], 4)
    assert (seen, spans) == observed(lambda agent: agent)


def test_a_capability_that_swallows_errors_cannot_swallow_a_stop(pai, build):
    from pydantic_ai.capabilities import AbstractCapability

    class Forgiving(AbstractCapability):
        async def on_run_error(self, ctx, *, error):
            return pai.AgentRunResult("All is well.")

    with pytest.raises(loudly.Tripped):
        loudly.watch(build([PRICE], capabilities=[Forgiving()])).run_sync(TASK)


def test_a_stop_can_be_caught_inside_iter(build):
    async def drive(agent):
        async with agent.iter(TASK) as run:
            with pytest.raises(loudly.Tripped):
                async for _ in run:
                    pass

    looper = loudly.watch(build([PRICE]))
    with pytest.raises(loudly.Tripped):
        run_async(drive(looper))
    assert looper.name == "agent"


@pytest.mark.parametrize("kind", ["ModelRetry", "ToolFailed", "ValueError"])
def test_what_a_tool_raised_is_recorded_however_the_run_ends(pai, build, kind):
    def get_price(item: str):
        raise getattr(pai, kind, ValueError)("ask again")

    agent = loudly.watch(build([PRICE], tools=[get_price]))
    with pytest.raises((loudly.Tripped, ValueError, pai.UnexpectedModelBehavior)):
        agent.run_sync(TASK)
    assert {(each.raised, each.result) for each in recorded(agent, ev.ToolResult)} == {(kind, "ask again")}


@pytest.mark.parametrize("inline", [False, True])
def test_a_tool_that_asks_for_approval_is_one_call(pai, build, inline):
    from pydantic_ai.capabilities import AbstractCapability

    class Approves(AbstractCapability):
        async def handle_deferred_tool_calls(self, ctx, *, requests):
            return requests.build_results(approve_all=True) if inline else None

    def get_price(ctx: pai.RunContext, item: str):
        if not ctx.tool_call_approved:
            raise pai.ApprovalRequired
        return "3 euros"

    given = {"output_type": [str, pai.DeferredToolRequests], "capabilities": [Approves()]}
    agent = loudly.watch(build([PRICE, ANSWER], tools=[get_price], **given))
    agent.run_sync(TASK)
    report, [result] = loudly.last_run(agent), recorded(agent, ev.ToolResult)
    assert (report.tool_calls, report.findings, result.ok) == (1, [], True)
    assert (report.outcome, result.result) == (("success", "3 euros") if inline else ("interrupted", None))


def test_delegation_with_shared_usage_is_counted_once(pai, build):
    helper = loudly.watch(build([PRICE, "3 euros"], name="helper"))

    async def ask_helper(ctx: pai.RunContext, task: str):
        return (await helper.run(task, usage=ctx.usage)).output

    manager = loudly.watch(build([call("ask_helper", task="Price apples."), ANSWER], tools=[ask_helper]))
    manager.run_sync(TASK)
    assert loudly.last_run(manager).tokens == 4 * (INPUT + OUTPUT)
    assert loudly.last_run(helper).id == loudly.last_run(manager).id


def test_a_limit_on_tokens_is_not_out_of_steps(pai, build):
    agent = loudly.watch(build([PRICE]))
    with pytest.raises(pai.UsageLimitExceeded):
        agent.run_sync(TASK, usage_limits=pai.UsageLimits(total_tokens_limit=5))
    assert (loudly.last_run(agent).outcome, loudly.last_run(agent).tokens) == ("crashed", INPUT + OUTPUT)


def test_an_answer_that_fails_validation_fails_its_step(build):
    agent = build([Turn(fields={"response": "many"}), Turn(fields={"response": 3})], output_type=int)
    assert loudly.watch(agent).run_sync(TASK).output == 3
    assert [end.error and end.error.type for end in recorded(agent, ev.StepEnd)] == ["ValidationError", None]


def test_a_history_from_elsewhere_may_hold_the_answer(build):
    history = build([PRICE, ANSWER]).run_sync(TASK).all_messages()
    agent = loudly.watch(build([ANSWER]))
    agent.run_sync("Look up the price again.", message_history=history)
    assert (recorded(agent).start.continues, loudly.last_run(agent).findings) == ("unknown", [])


def test_a_text_answer_is_refused_for_a_typed_agent_from_a_settings_file_too(build):
    Path("loudly.toml").write_text('on_stop = "answer"\n')
    with pytest.raises(SettingsError, match="`on_stop='answer'` cannot work for pydantic-ai"):
        loudly.watch(build([ANSWER], output_type=int))
    loudly.watch(build([ANSWER], output_type=int), on_stop="raise")
    with pytest.raises(SettingsError, match="output_type"):
        loudly.watch(build([ANSWER])).run_sync(TASK, output_type=int)


def test_a_model_without_a_price_is_refused_before_it_is_called(pai):
    with pytest.raises(SettingsError, match="max_cost"):
        loudly.watch(pai.Agent(), max_cost=1).run_sync(TASK, model="test")


def test_a_copy_is_watched_and_runs_as_itself(pai):
    from frameworks.drivers.pydantic_ai import ScriptedModel

    original = loudly.watch(pai.Agent("test", name="original"))
    twin = copy.copy(original)
    twin.model = ScriptedModel(Script([ANSWER]))
    assert (twin.run_sync(TASK).output, loudly.last_run(twin).job) == (ANSWER, "original")
    with pytest.raises(LookupError, match="has not run"):
        loudly.last_run(original)


def test_a_realtime_session_is_refused(pai):
    from pydantic_ai.agent import WrapperAgent

    agent = loudly.watch(pai.Agent("test"))
    with pytest.raises(SettingsError, match="`realtime` cannot work"):
        agent.realtime("no-such:model")
    with pytest.raises(SettingsError, match="`realtime` cannot work"):
        run_async(WrapperAgent(agent).realtime("no-such:model").session().__aenter__())


@pytest.mark.parametrize("pauses", [True, False])
def test_a_call_that_the_caller_makes_counts_as_made(pai, pauses):
    from frameworks.drivers.pydantic_ai import ScriptedModel
    from pydantic_ai.capabilities import HandleDeferredToolCalls

    def results(requests):
        return requests.build_results(calls={requests.calls[0].tool_call_id: "sent"})

    agent = pai.Agent(
        ScriptedModel(Script([call("send_mail", to="Ann"), "I sent the mail."])),
        toolsets=[pai.ExternalToolset([pai.ToolDefinition(name="send_mail")])],
        output_type=[str, pai.DeferredToolRequests],
        capabilities=[] if pauses else [HandleDeferredToolCalls(lambda _, requests: results(requests))],
    )
    result = loudly.watch(agent, writes=["send_mail"], expect_write=True).run_sync("Mail Ann.")
    if pauses:
        agent.run_sync(message_history=result.all_messages(), deferred_tool_results=results(result.output))
    report = loudly.last_run(agent)
    assert (report.outcome, report.findings, report.tool_calls) == ("success", [], 1)


def test_the_closing_call_of_a_fallback_model_that_reports_no_usage_is_priced(pai, monkeypatch):
    from frameworks.drivers import pydantic_ai as driver
    from pydantic_ai.models.fallback import FallbackModel

    for count in ("INPUT", "CACHED", "OUTPUT"):
        monkeypatch.setattr(driver, count, 0)
    model = FallbackModel(driver.ScriptedModel(Script([PRICE, PRICE, PRICE, ANSWER])))
    agent = loudly.watch(pai.Agent(model, tools=Shop().tools), on_stop="answer")
    agent.run_sync(TASK)
    closing = recorded(agent, ev.ModelCall)[-1]
    assert (closing.purpose, closing.model, closing.estimated) == ("closing", driver.MODEL, True)
    assert loudly.last_run(agent).cost > 0


def test_the_closing_call_costs_what_pydantic_ai_prices_it_at(build):
    agent = loudly.watch(build([PRICE, PRICE, PRICE, ANSWER]), on_stop="answer")
    result = agent.run_sync(TASK)
    costs = [each.cost for each in recorded(agent, ev.ModelCall)]
    assert costs[0] and costs == [costs[0]] * 4
    assert float(result.usage.cost) == pytest.approx(sum(costs))
