"""What is particular to LangChain and LangGraph: hand-built graphs, checkpoints and middleware."""

import asyncio
import operator
import runpy
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

pytest.importorskip("langchain")

from frameworks.drivers.langchain import DRIVER, ScriptedModel, asking
from frameworks.script import INPUT, OUTPUT, Script, Turn, call, run_async, together
from frameworks.shop import ANSWER, TASK, Shop, recorded
from langchain.agents import create_agent
from langchain.agents import middleware as mw
from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, ToolRuntime, create_react_agent, tools_condition
from langgraph.types import Command, RetryPolicy, interrupt

import loudly
from loudly.settings import SettingsError
from loudly.trace import events as ev

PRICE, PEARS = call("get_price", item="apples"), call("get_price", item="pears")
NOTE = call("save_note", text="milk")
THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, *given: graph.invoke(*given)
    return lambda graph, *given: run_async(graph.ainvoke(*given))


def model(*turns):
    return ScriptedModel(script=Script(turns))


def react(chat, tools, **compiled):
    """The usual hand-built loop. `tools` is its node."""
    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [chat.invoke(state["messages"])]})
    graph.add_node("tools", tools, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return graph.compile(**compiled)


def line(schema, *nodes, **compiled):
    graph = StateGraph(schema).add_sequence([(f"node{at}", node) for at, node in enumerate(nodes)])
    return graph.add_edge(START, "node0").compile(**compiled)


def tools_node(kind, function):
    def node(state):
        [request] = state["messages"][-1].tool_calls
        if kind == "whole request":
            return {"messages": [tool(function).invoke(request)]}
        result = (
            tool(function).invoke(request["args"]) if kind == "arguments" else function(**request["args"])
        )
        return {"messages": [ToolMessage(result, tool_call_id=request["id"])]}

    return ToolNode([function], handle_tool_errors=True) if kind == "ToolNode" else node


def summary(graph):
    report = loudly.last_run(graph)
    assert loudly.check(report.path) == [report]
    return report.outcome, report.tool_calls, [finding.rule for finding in report.findings]


def unanswered(messages):
    asked = [request["id"] for each in messages for request in getattr(each, "tool_calls", ())]
    return sorted(asked) != sorted(each.tool_call_id for each in messages if each.type == "tool")


KINDS = ["ToolNode", "whole request", "arguments", "plain function"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_hand_built_loop_is_recorded_stopped_and_nudged(kind, invoke):
    def build(*turns, **options):
        shop = Shop()
        return loudly.watch(react(model(*turns), tools_node(kind, shop.tools[0])), **options), shop

    graph, _ = build(PRICE, ANSWER)
    invoke(graph, asking(TASK))
    assert summary(graph) == ("success", 1, [])
    assert [each.result for each in recorded(graph, ev.ToolResult)] == ["apples cost 3 euros"]
    graph, shop = build(PRICE)
    with pytest.raises(loudly.Tripped, match="no-progress-loop"):
        invoke(graph, asking(TASK))
    assert len(shop.calls) == 3
    graph, _ = build(PRICE, PRICE, PRICE, ANSWER, nudges=1)
    assert "[loudly]" in invoke(graph, asking(TASK))["messages"][-2].text


@dataclass
class Quiz:
    question: str
    answer: str = ""


def test_a_graph_without_messages(invoke):
    chat = model(ANSWER)
    graph = loudly.watch(line(Quiz, lambda state: {"answer": chat.invoke(state.question).text}))
    assert invoke(graph, {"question": TASK}) == {"question": TASK, "answer": ANSWER}
    run = recorded(graph)
    assert (run.start.task, run.answer.text, summary(graph)) == (TASK, ANSWER, ("success", 0, []))
    assert run.start.job != "LangGraph"
    with pytest.raises(SettingsError, match="has no `messages`"):
        loudly.watch(graph, on_stop="answer")


def test_a_graph_without_a_model(invoke):
    shop = Shop()
    builder = StateGraph(Quiz).add_node("ask", lambda state: {"answer": tool(shop.tools[0]).invoke("figs")})
    graph = loudly.watch(builder.add_edge(START, "ask").add_edge("ask", "ask").compile())
    with pytest.raises(loudly.Tripped, match="no-progress-loop"):
        invoke(graph, Quiz(TASK))
    assert shop.calls == ["figs"] * 3
    invoke(graph := loudly.watch(line(Quiz, lambda state: {"answer": "3"})), Quiz(TASK))
    assert summary(graph) == ("success", 0, [])


def test_a_node_that_hangs_is_left_behind(invoke, hang):
    graph = loudly.watch(line(Quiz, lambda state: hang() and None), max_seconds=0.1)
    with pytest.raises(loudly.Tripped, match="budget-burn"):
        invoke(graph, Quiz(TASK))


def test_parallel_models_are_all_counted(invoke):
    class Votes(TypedDict):
        votes: Annotated[list, operator.add]

    chat, builder = model(Turn("yes", before=threading.Barrier(4, timeout=20).wait)), StateGraph(Votes)
    for name in "abcd":
        builder.add_node(name, lambda state: {"votes": [chat.invoke("Well?").text]}).add_edge(START, name)
    assert invoke(graph := loudly.watch(builder.compile()), {"votes": []}) == {"votes": ["yes"] * 4}
    assert [(each.reply, each.error) for each in recorded(graph, ev.ModelCall)] == [("yes", None)] * 4
    assert summary(graph) == ("success", 0, [])


def test_a_tools_own_model_call_is_paid_for_and_is_no_step(invoke):
    def get_price(item: str) -> str:
        """Asks a model."""
        return model("3 euros").invoke(item).text

    invoke(graph := loudly.watch(create_agent(model(PRICE, ANSWER), [get_price])), asking(TASK))
    assert [each.purpose for each in recorded(graph, ev.ModelCall)] == ["step", "aside", "step"]
    assert (loudly.last_run(graph).steps, loudly.last_run(graph).tokens) == (2, 3 * (INPUT + OUTPUT))


def test_a_retriever_counts_as_a_tool(invoke):
    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("3 euros")]

    graph = loudly.watch(line(Quiz, lambda state: {"answer": Shelf().invoke("apples")[0].page_content}))
    invoke(graph, Quiz(TASK))
    assert [(each.tool, each.result) for each in recorded(graph, ev.ToolResult)] == [("Shelf", ["3 euros"])]


def test_the_functional_api(invoke):
    shop, chat = Shop(), model(PRICE)
    think, act = (
        task(lambda: chat.invoke(TASK), name="think"),
        task(lambda ask: price.invoke(ask), name="act"),
    )
    price = tool(shop.tools[0])

    @entrypoint()
    def agent(question):
        while True:
            act(think().result().tool_calls[0]).result()

    with pytest.raises(loudly.Tripped, match="no-progress-loop"):
        invoke(loudly.watch(agent), TASK)
    assert (len(shop.calls), recorded(agent).start.task, recorded(agent, ev.AgentStart)) == (3, TASK, [])


@pytest.mark.parametrize("is_watched", [False, True])
def test_a_subgraph_is_a_sub_agent(invoke, is_watched, tmp_path):
    helper = create_agent(model(PRICE, ANSWER), Shop().tools, name="helper")
    graph = loudly.watch(line(MessagesState, loudly.watch(helper) if is_watched else helper))
    invoke(graph, asking(TASK))
    [start], [end], [made] = (recorded(graph, kind) for kind in (ev.AgentStart, ev.AgentEnd, ev.ToolCall))
    assert (start.name, start.task, end.report, made.agent) == ("helper", TASK, ANSWER, start.id)
    assert (summary(graph), len(list(tmp_path.rglob("*.jsonl")))) == (("success", 1, []), 1)


def test_a_supervisor_hands_off(invoke):
    def hand_off(runtime: ToolRuntime) -> Command:
        """Hands the task to the clerk."""
        done = ToolMessage("Handed off.", tool_call_id=runtime.tool_call_id)
        return Command(
            goto="clerk", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], done]}
        )

    builder = StateGraph(MessagesState).add_edge(START, "boss").add_edge("clerk", "boss")
    boss = create_agent(model(call("hand_off"), ANSWER), [hand_off], name="boss")
    builder.add_node(boss, destinations=("clerk", END))
    builder.add_node(create_agent(model(PRICE, "3 euros"), Shop().tools, name="clerk"))
    invoke(graph := loudly.watch(builder.compile()), asking(TASK))
    assert [each.name for each in recorded(graph, ev.AgentStart)] == ["boss", "clerk", "boss"]
    assert [each.error for each in recorded(graph, ev.AgentEnd)] == [None] * 3
    assert [each.result for each in recorded(graph, ev.ToolResult)] == ["Handed off.", "apples cost 3 euros"]
    assert summary(graph) == ("success", 2, [])


def test_an_unwatched_agent_in_a_tool_can_be_stopped_alone_but_a_node_cannot(invoke):
    helper = create_agent(model(PRICE), Shop().tools)
    boss = create_agent(model(call("ask_helper", task=TASK), "I do not know."), [DRIVER.as_tool(helper)])
    state = invoke(loudly.watch(boss, stop_scope="agent"), asking(TASK))
    assert "no-progress-loop" in state["messages"][-2].text
    with pytest.raises(loudly.Tripped, match="no-progress-loop"):
        invoke(loudly.watch(line(MessagesState, helper), stop_scope="agent"), asking(TASK))


@pytest.mark.parametrize("build", [create_agent, lambda chat, tools, **c: react(chat, ToolNode(tools), **c)])
@pytest.mark.parametrize("options", [{}, {"max_tokens": 1}, {"on_stop": "answer"}], ids=str)
def test_a_stopped_thread_can_be_continued(invoke, build, options):
    chat = model(together(PRICE, PEARS))
    graph = loudly.watch(build(chat, Shop().tools, checkpointer=InMemorySaver()), **options)
    if "on_stop" in options:
        last = invoke(graph, asking(TASK), THREAD)["messages"][-1]
        assert (graph.get_state(THREAD).values["messages"][-1], graph.get_state(THREAD).next) == (last, ())
    else:
        with pytest.raises(loudly.Tripped):
            invoke(graph, asking(TASK), THREAD)
    assert not unanswered(graph.get_state(THREAD).values["messages"])
    first, chat.script.turns = loudly.last_run(graph).id, [ANSWER]
    state = invoke(loudly.watch(graph), asking("Just answer.") if "on_stop" in options else None, THREAD)
    assert (state["messages"][-1].text, unanswered(state["messages"])) == (ANSWER, False)
    assert recorded(graph).start.continues in (first, "unknown")


def test_a_result_that_came_before_the_deadline_is_kept(invoke, hang):
    def get_price(item: str) -> str:
        """Hangs on pears."""
        return "3 euros" if item == "apples" else hang()

    graph = create_agent(model(together(PRICE, PEARS)), [get_price], checkpointer=InMemorySaver())
    with pytest.raises(loudly.Tripped):
        invoke(loudly.watch(graph, max_seconds=2), asking(TASK), THREAD)
    results = [each.text for each in graph.get_state(THREAD).values["messages"][2:]]
    assert results == ["3 euros", "No result: budget-burn stopped the run."]


@pytest.mark.parametrize("where", ["tool", "subgraph", "before"])
def test_a_pause(invoke, where):
    def get_price(item: str) -> str:
        """Asks a person."""
        return "3 euros" if where == "before" else interrupt(item)

    saver, chat = InMemorySaver(), model(PRICE, ANSWER)
    if where == "subgraph":
        graph = line(MessagesState, create_agent(chat, [get_price]), checkpointer=saver)
    else:
        before = ["tools"] if where == "before" else None
        graph = create_agent(chat, [get_price], checkpointer=saver, interrupt_before=before)
    invoke(loudly.watch(graph, repeats=2), asking(TASK), THREAD)
    first = loudly.last_run(graph)
    assert (first.outcome, first.findings) == ("interrupted", [])
    invoke(graph, None if where == "before" else Command(resume="3 euros"), THREAD)
    start = recorded(graph).start
    assert (summary(graph), start.continues, start.task) == (("success", 1, []), first.id, TASK)


def test_a_refused_answer_on_a_thread(invoke):
    chat = model(NOTE, "I saved the note successfully.", "I could not save it.")
    graph = react(chat, tools_node("ToolNode", Shop().tools[1]), checkpointer=InMemorySaver())
    state = invoke(loudly.watch(graph, writes=["save_note"], nudges=1), asking("Save a note."), THREAD)
    assert [each.type for each in state["messages"]] == ["human", "ai", "tool", "ai", "human", "ai"]


def test_retry_middleware_cannot_swallow_a_stop(invoke):
    chat, shop = model(PRICE), Shop()
    retries = [mw.ModelRetryMiddleware(initial_delay=0), mw.ToolRetryMiddleware(initial_delay=0)]
    with pytest.raises(loudly.Tripped):
        invoke(loudly.watch(create_agent(chat, shop.tools, middleware=retries)), asking(TASK))
    assert (len(chat.script.seen), len(shop.calls)) == (3, 3)
    chat.model_name = "unheard-of"
    with pytest.raises(SettingsError, match="max_cost"):
        invoke(loudly.watch(create_agent(chat, middleware=retries), max_cost=1), asking(TASK))


def test_the_frameworks_own_retries_are_no_loop(invoke):
    def flaky(failures):
        left = iter(range(failures))

        def attempt():
            if next(left, None) is not None:
                raise ConnectionError("try again")

        return attempt

    def get_price(item: str) -> str:
        """Fails four times."""
        return tool_attempt() or "3 euros"

    tool_attempt, retry = flaky(4), {"max_retries": 5, "initial_delay": 0}
    chat = ScriptedModel(script=Script(lambda texts: ANSWER if len(texts) > 1 else first))
    first = Turn(calls=PRICE.calls, before=flaky(4))
    retries = [mw.ModelRetryMiddleware(**retry), mw.ToolRetryMiddleware(**retry)]
    invoke(graph := loudly.watch(create_agent(chat, [get_price], middleware=retries)), asking(TASK))
    assert summary(graph) == ("success", 1, [])
    assert [each.error for each in recorded(graph, ev.Note)] == ["ConnectionError: try again"] * 4


def test_a_model_that_never_answered_is_no_success(invoke):
    def fail():
        raise ConnectionError("no route")

    retry = mw.ModelRetryMiddleware(initial_delay=0, on_failure="continue")
    invoke(graph := loudly.watch(create_agent(model(Turn(before=fail)), middleware=[retry])), asking(TASK))
    assert loudly.last_run(graph).outcome == "crashed"


@pytest.mark.parametrize("limit", [mw.ModelCallLimitMiddleware, mw.ToolCallLimitMiddleware])
@pytest.mark.parametrize("behaviour", ["end", "error"])
def test_a_call_limit_is_out_of_steps(limit, behaviour):
    limits = [limit(run_limit=1, exit_behavior=behaviour)]
    graph = loudly.watch(create_agent(model(PRICE, PEARS, ANSWER), Shop().tools, middleware=limits))
    [result] = graph.batch([asking(TASK)], return_exceptions=True)
    assert isinstance(result, Exception) == (behaviour == "error")
    assert summary(graph)[::2] == ("gave-up", ["out-of-steps"])


@pytest.mark.parametrize("as_manager", [False, True])
def test_the_users_callbacks_and_tracing_go_on(invoke, as_manager):
    class Counter(BaseCallbackHandler):
        results = 0

        def on_tool_end(self, output, **_):
            self.results += 1

    def walk(run):
        return [run, *(each for child in run.child_runs for each in walk(child))]

    counter, tracer = Counter(), RunCollectorCallbackHandler()
    graph = loudly.watch(create_agent(model(PRICE), Shop().tools)).with_config(callbacks=[counter])
    callbacks = CallbackManager([tracer], [tracer]) if as_manager else [tracer]
    with pytest.raises(loudly.Tripped):
        invoke(graph, asking(TASK), {"callbacks": callbacks})
    [root] = tracer.traced_runs
    assert (counter.results, all(run.end_time for run in walk(root))) == (3, True)
    assert (callbacks.handlers if as_manager else callbacks) == [tracer]


def test_a_note_does_not_stay_in_a_prompt_of_the_users(invoke):
    prompt, chat, price = HumanMessage(TASK), model(PRICE, PRICE, PRICE, ANSWER), tool(Shop().tools[0])

    def work(state):
        while (reply := chat.invoke([prompt])).tool_calls:
            price.invoke(reply.tool_calls[0])
        return {"answer": reply.text}

    invoke(loudly.watch(line(Quiz, work), nudges=1), Quiz(TASK))
    assert (chat.script.was_shown("[loudly]"), prompt.content) == (True, TASK)


def test_a_call_after_a_nudge_is_withheld():
    shop = Shop()
    graph = create_agent(model(PRICE, PRICE, together(PRICE, PEARS), ANSWER), shop.tools)
    state = loudly.watch(graph, nudges=1).invoke(asking(TASK), {"max_concurrency": 1})
    assert (shop.calls, state["messages"][-2].text[:10]) == (["apples"] * 3, "Not called")


@pytest.mark.parametrize("reply", ["yes", call("Grade", is_relevant=True)], ids=["text", "structured"])
def test_the_same_verdict_on_different_texts_is_no_loop(reply):
    class Grade(TypedDict):
        """Grades a text."""

        is_relevant: bool

    chat = model(reply)
    grader = chat if reply == "yes" else chat.with_structured_output(Grade)
    nodes = [lambda state, at=at: grader.invoke(f"Text {at}") and {"answer": "all"} for at in range(8)]
    (graph := loudly.watch(line(Quiz, *nodes))).invoke(Quiz(TASK))
    assert summary(graph) == ("success", 0, [])


def test_a_model_call_that_a_node_gave_up_on_holds_up_no_step(hang):
    chat = model(Turn(ANSWER, before=lambda: began.set() or hang()), ANSWER)
    began = threading.Event()

    async def impatient(state):
        first = asyncio.ensure_future(chat.ainvoke(TASK))
        await asyncio.to_thread(began.wait, 20)
        first.cancel()
        await asyncio.wait([first])

    graph = loudly.watch(line(Quiz, impatient, lambda state: {"answer": chat.invoke(TASK).text}))
    run_async(graph.ainvoke(Quiz(TASK)))
    assert [(each.step, bool(each.error)) for each in recorded(graph, ev.ModelCall)] == [
        (1, True),
        (2, False),
    ]


def test_a_supervisor_may_hand_off_to_one_worker_again_and_again():
    def hand_off(runtime: ToolRuntime) -> Command:
        """Hands the task to the clerk."""
        done = ToolMessage("Handed off.", tool_call_id=runtime.tool_call_id)
        return Command(
            goto="clerk", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], done]}
        )

    items = ["figs", "kiwis", "limes", "plums", "pears"]
    work = [turn for item in items for turn in (call("get_price", item=item), f"{item} cost 3 euros")]
    builder = StateGraph(MessagesState).add_edge(START, "boss").add_edge("clerk", "boss")
    boss = create_agent(model(*[call("hand_off")] * 5, "All cost 3 euros."), [hand_off], name="boss")
    builder.add_node(boss, destinations=("clerk", END))
    builder.add_node(create_agent(model(*work), Shop().tools, name="clerk"))
    (graph := loudly.watch(builder.compile())).invoke(asking(TASK))
    assert summary(graph) == ("success", 10, [])


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_the_older_prebuilt_agent_runs_out_of_steps():
    graph = loudly.watch(create_react_agent(model(PRICE, PEARS, NOTE), Shop().tools))
    graph.invoke(asking(TASK), {"recursion_limit": 4})
    assert summary(graph)[::2] == ("gave-up", ["out-of-steps"])


def test_a_closing_answer_has_the_type_of_the_state():
    @dataclass
    class Chat:
        messages: Annotated[list, add_messages]

    chat = model(PRICE)
    graph = loudly.watch(
        line(Chat, lambda state: {"messages": [chat.invoke(TASK)]}), max_tokens=1, on_stop="answer"
    )
    state = graph.invoke(asking(TASK), version="v2").value
    assert ("budget-burn" in state.messages[-1].text, unanswered(state.messages)) == (True, False)


def test_with_retry_does_not_run_a_stopped_graph_again(invoke):
    script = Script([PRICE])
    agent = loudly.watch(DRIVER.build(script, Shop().tools)).with_retry(wait_exponential_jitter=False)
    for calls in (3, 6):
        with pytest.raises(loudly.Tripped, match="no-progress-loop"):
            invoke(agent, asking(TASK))
        assert len(script.seen) == calls


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/langchain_agent.py"))
    assert "after 3 calls." in capsys.readouterr().out


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("options", [{}, {"max_seconds": 60}], ids=len)
def test_a_stream_that_is_dropped_ends_its_run_and_calls_no_more(options, is_async):
    async def drop(chunks):
        await anext(chunks)
        await asyncio.sleep(0.05)
        await chunks.aclose()

    chat = model(PRICE, ANSWER)
    graph = loudly.watch(create_agent(chat, Shop().tools), **options)
    if is_async:
        run_async(drop(graph.astream(asking(TASK))))
    else:
        next(chunks := graph.stream(asking(TASK)))
        chunks.close()
    assert (loudly.last_run(graph).outcome, len(chat.script.seen)) == ("unknown", 1)
    assert recorded(graph, ev.RunEnd)
