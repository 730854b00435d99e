"""One scripted run gives the same steps, calls, tokens, answer and findings, however it reaches loudly.

smolagents and its OpenInference instrumentor write their own formats. The others are written out here.
"""

import io
import json
from pathlib import Path
from typing import NamedTuple

import pytest
from rich.console import Console
from scripted import ScriptedModel, code, tool_call
from smolagents import AgentLogger, CodeAgent, ToolCallingAgent, tool
from smolagents.models import ChatMessage, MessageRole
from smolagents.monitoring import TokenUsage
from span_story import protobuf, traced

import loudly
from loudly.cli.main import main
from loudly.importers.reading import read_runs

pytestmark = pytest.mark.filterwarnings("ignore:.*no-progress-loop")

TASK = "Note what a mango costs."
ANSWER = "I saved the note."
# The tokens of each model call. `CACHED` is a part of `READ`.
READ, CACHED, WRITTEN = 100, 60, 10
OPENAI_USAGE = {
    "prompt_tokens": READ,
    "completion_tokens": WRITTEN,
    "prompt_tokens_details": {"cached_tokens": CACHED},
}
ANTHROPIC_USAGE = {"input_tokens": READ - CACHED, "cache_read_input_tokens": CACHED, "output_tokens": WRITTEN}


def get_price(fruit: str) -> str:
    """Gives a price.

    Args:
        fruit: Its name.
    """
    return "7.25"


def save_note(text: str) -> str:
    """Saves a note.

    Args:
        text: What to save.
    """
    return "Error: disk full" if len(text) > 10 else "Saved."


TOOLS = {"get_price": get_price, "save_note": save_note}


class Call(NamedTuple):
    name: str
    arguments: dict

    @property
    def result(self):
        return TOOLS[self.name](**self.arguments) if self.name in TOOLS else "Final result processed."


PRICE = Call("get_price", {"fruit": "mango"})
SAVE = Call("save_note", {"text": "7.25"})
FAIL_TO_SAVE = Call("save_note", {"text": "A mango costs 7.25"})
# The calls, one a step, and the rules that they break.
SCRIPTS = {
    "good": ([PRICE, SAVE], []),
    "false claim": ([PRICE, FAIL_TO_SAVE], ["silent-success"]),
    "loop": ([PRICE, PRICE, PRICE, SAVE], ["no-progress-loop"]),
}
# How the model gives its answer. None is as the text of a reply.
ENDINGS = {
    "text": None,
    "final_answer": Call("final_answer", {"answer": ANSWER}),
    "final_result": Call("final_result", {"response": ANSWER}),
}
each_script = pytest.mark.parametrize(("calls", "rules"), SCRIPTS.values(), ids=SCRIPTS)


def seen(path):
    (run,), (report,) = read_runs(path), loudly.check(path)
    return {
        "steps": len(run.steps),
        "calls": [(c.start.tool, c.start.arguments, c.result.result, c.result.ok) for c in run.calls],
        "tokens": run.tokens,
        "answer": run.answer and run.answer.text,
        "findings": [finding.rule for finding in report.findings],
    }


def expected(calls, rules):
    return {
        "steps": len(calls) + 1,
        "calls": [(*call, call.result, call is not FAIL_TO_SAVE) for call in calls],
        "tokens": (len(calls) + 1) * (READ + WRITTEN),
        "answer": ANSWER,
        "findings": rules,
    }


def saved(content):
    path = Path("trace")
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


# Written by smolagents


def agent_for(kind, calls, console=None):
    calls = [*calls, ENDINGS["final_answer"]]
    if kind is ToolCallingAgent:
        replies = [tool_call(name, **arguments) for name, arguments in calls]
    else:
        lines = [f"print({name}(**{arguments}))" for name, arguments in calls]
        replies = [ChatMessage(MessageRole.ASSISTANT, code(line)) for line in lines]
    for reply in replies:
        reply.token_usage = TokenUsage(READ, WRITTEN)
    logger = AgentLogger(1, console or Console(file=io.StringIO()))
    return kind([tool(function) for function in TOOLS.values()], ScriptedModel(replies), logger=logger)


def live(kind, calls):
    agent = loudly.watch(agent_for(kind, calls), stop=False)
    agent.run(TASK)
    return loudly.last_run(agent).path


def exported(kind, calls):
    assert main(["export", str(live(kind, calls)), "--format=otlp", "--output=spans.json"]) == 0
    return Path("spans.json")


def openinference(kind, calls):
    with traced() as spans:
        agent_for(kind, calls).run(TASK)
    return saved(protobuf(spans))


def memory_dump(kind, calls):
    result = agent_for(kind, calls).run(TASK, return_full_result=True)
    return saved(json.dumps(result.dict(), default=str).encode())


def printed(kind, calls):
    console = Console(file=io.StringIO(), width=80)
    agent_for(kind, calls, console).run(TASK)
    return console.file.getvalue()


def console_log(kind, calls):
    return saved(printed(kind, calls).encode())


def notebook(kind, calls):
    output = {"output_type": "stream", "name": "stdout", "text": printed(kind, calls)}
    return saved({"nbformat": 4, "cells": [{"cell_type": "code", "outputs": [output]}]})


@each_script
@pytest.mark.parametrize("way", [live, exported, openinference, memory_dump, console_log, notebook])
def test_a_tool_calling_agent(way, calls, rules):
    assert seen(way(ToolCallingAgent, calls)) == expected(calls, rules)


@each_script
@pytest.mark.parametrize("way", [live, exported, openinference])
def test_a_code_agent(way, calls, rules):
    assert seen(way(CodeAgent, calls)) == expected(calls, rules)


@each_script
@pytest.mark.parametrize("way", [memory_dump, console_log, notebook])
def test_a_code_agent_in_a_format_that_hides_its_calls(way, calls, rules):
    path = way(CodeAgent, calls)
    assert seen(path) == expected(calls, rules) | {"calls": []}
    assert all("tool-calls" in run.start.lacks for run in read_runs(path))


# Written by a loop of the user's own


@each_script
@pytest.mark.parametrize("usage", [OPENAI_USAGE, ANTHROPIC_USAGE], ids=["openai", "anthropic"])
def test_an_agent_trace_and_its_dump(usage, calls, rules):
    with loudly.AgentTrace("shop", task=TASK, stop=False) as trace:
        tools = {name: trace.tool(function) for name, function in TOOLS.items()}
        for name, arguments in calls:
            trace.log("model", usage=usage)
            tools[name](**arguments)
        trace.log("model", usage=usage, reply=ANSWER)
        trace.log("answer", text=ANSWER)
    trace.dump("dump.json")
    assert seen(trace.path) == seen("dump.json") == expected(calls, rules)


# Written by other providers and tracers. A turn is a call, or None for the answer as text.


def openai_reply(number, call):
    if call is None:
        return {"role": "assistant", "content": ANSWER}
    function = {"name": call.name, "arguments": json.dumps(call.arguments)}
    return {
        "role": "assistant",
        "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}],
    }


def openai(turns):
    messages = [{"role": "user", "content": TASK}]
    for number, call in turns:
        messages.append(openai_reply(number, call) | {"usage": OPENAI_USAGE})
        if call:
            messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": call.result})
    return {"messages": messages}


def anthropic(turns):
    messages = [{"role": "user", "content": TASK}]
    for number, call in turns:
        block = {"type": "text", "text": ANSWER}
        if call:
            block = {"type": "tool_use", "id": f"c{number}", "name": call.name, "input": call.arguments}
        messages.append({"role": "assistant", "content": [block], "usage": ANTHROPIC_USAGE})
        if call:
            result = {"type": "tool_result", "tool_use_id": f"c{number}", "content": call.result}
            messages.append({"role": "user", "content": [result]})
    return {"messages": messages}


def atif(turns):
    steps = [{"source": "user", "message": TASK}]
    for number, call in turns:
        metrics = {"prompt_tokens": READ, "cached_tokens": CACHED, "completion_tokens": WRITTEN}
        steps.append({"source": "agent", "message": "" if call else ANSWER, "metrics": metrics})
        if call:
            request = {"tool_call_id": f"c{number}", "function_name": call.name, "arguments": call.arguments}
            result = {"source_call_id": f"c{number}", "content": call.result}
            steps[-1] |= {"tool_calls": [request], "observation": {"results": [result]}}
    return {"schema_version": "ATIF-v1.6", "agent": {"name": "shop"}, "steps": steps}


def timed(rows, start, end, time=lambda second: f"2026-01-01T10:00:{second:02}Z"):
    """A second for each row, within the first, which is their root."""
    return [
        row | {start: time(at), end: time(at + 1 if at else len(rows) + 1)} for at, row in enumerate(rows)
    ]


def langfuse(turns, traced_tools=TOOLS):
    rows = [{"id": "root", "type": "SPAN", "name": "shop", "input": TASK}]
    usage = {"input": READ - CACHED, "input_cached_tokens": CACHED, "output": WRITTEN}
    for number, call in turns:
        reply = {"output": openai_reply(number, call), "usageDetails": usage}
        rows.append({"id": f"m{number}", "type": "GENERATION", "name": "chat"} | reply)
        if call and call.name in traced_tools:
            ran = {"name": call.name, "input": call.arguments, "output": call.result}
            rows.append({"id": f"t{number}", "type": "TOOL"} | ran)
    rows = [
        row | {"traceId": "t", "parentObservationId": "root" if at else None} for at, row in enumerate(rows)
    ]
    return timed(rows, "startTime", "endTime")


def langsmith(turns, traced_tools=TOOLS):
    rows = [{"id": "root", "run_type": "chain", "name": "shop", "inputs": {"messages": [["user", TASK]]}}]
    for number, call in turns:
        message = {
            "content": "" if call else ANSWER,
            "tool_calls": [{"id": f"c{number}", "name": call.name, "args": call.arguments}] if call else [],
            "usage_metadata": {"input_tokens": READ, "output_tokens": WRITTEN},
        }
        reply = {"generations": [[{"message": {"lc": 1, "id": ["AIMessage"], "kwargs": message}}]]}
        rows.append({"id": f"m{number}", "run_type": "llm", "name": "chat", "inputs": {}, "outputs": reply})
        if call and call.name in traced_tools:
            ran = {"name": call.name, "inputs": call.arguments, "outputs": {"output": call.result}}
            rows.append({"id": f"t{number}", "run_type": "tool"} | ran)
    rows = [row | {"parent_run_id": "root" if at else None} for at, row in enumerate(rows)]
    return timed(rows, "start_time", "end_time")


def genai_spans(turns, traced_tools=TOOLS):
    asked = json.dumps([{"role": "user", "parts": [{"type": "text", "content": TASK}]}])
    rows = [{"operation.name": "invoke_agent", "agent.name": "shop", "input.messages": asked}]
    for number, call in turns:
        part = {"type": "text", "content": ANSWER}
        if call:
            part = {"type": "tool_call", "id": f"c{number}", "name": call.name, "arguments": call.arguments}
        reply = json.dumps([{"role": "assistant", "parts": [part]}])
        usage = {"usage.input_tokens": READ, "usage.output_tokens": WRITTEN}
        rows.append({"operation.name": "chat", "output.messages": reply} | usage)
        if call and call.name in traced_tools:
            ran = {"tool.call.arguments": json.dumps(call.arguments), "tool.call.result": call.result}
            named = {"tool.name": call.name, "tool.call.id": f"c{number}"}
            rows.append({"operation.name": "execute_tool"} | named | ran)
    spans = [
        {
            "traceId": "1" * 32,
            "spanId": f"{at + 1:016x}",
            "parentSpanId": f"{1:016x}" if at else "",
            "name": row["operation.name"],
            "attributes": [
                {
                    "key": f"gen_ai.{key}",
                    "value": {"intValue" if type(value) is int else "stringValue": value},
                }
                for key, value in row.items()
            ],
        }
        for at, row in enumerate(rows)
    ]
    spans = timed(spans, "startTimeUnixNano", "endTimeUnixNano", lambda s: str((1_767_000_000 + s) * 10**9))
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


@each_script
@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.parametrize("way", [openai, anthropic, atif, langfuse, langsmith, genai_spans])
def test_a_trace_from_elsewhere(way, ending, calls, rules):
    assert seen(saved(way(enumerate([*calls, ending])))) == expected(calls, rules)


@each_script
@pytest.mark.parametrize("tool_name", ["final_answer", "final_result"])
@pytest.mark.parametrize("way", [langfuse, langsmith, genai_spans])
def test_an_answer_that_has_a_tool_span_of_its_own(way, tool_name, calls, rules):
    trace = way(enumerate([*calls, ENDINGS[tool_name]]), traced_tools=[*TOOLS, tool_name])
    assert seen(saved(trace)) == expected(calls, rules)
