"""Turns a tree of traced calls into a run. A step is a model call and the tool calls that follow it."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from loudly.importers import payloads
from loudly.importers.builder import RunBuilder
from loudly.importers.call_trees.tree import Node, arrange
from loudly.importers.json_values import as_dict
from loudly.importers.source import Source
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

_ANSWER_TOOLS = ("final_answer", "final_result")


def each_run(source: Source, trace_ids: Iterable[str], make: Callable[[str], Run]) -> Iterator[Run]:
    """A broken trace is raised only after the others are given."""
    faults = []
    for trace_id in trace_ids:
        try:
            yield make(trace_id)
        except Unreadable as fault:
            faults.append(f"trace {trace_id}: {fault.reason}")
        except RecursionError:
            faults.append(f"trace {trace_id}: its calls or their values are nested too deeply")
    if faults:
        raise source.unreadable(faults[0] + (f" ({len(faults)} traces are broken)" if faults[1:] else ""))


def run_from_nodes(
    source: Source, origin: str, trace_id: str, nodes: list[Node], *, job: str = "", given: Any = None
) -> Run:
    """`nodes` have distinct ids. `job` and `given` are the trace's own name and input, where it has them."""
    roots, calls = arrange(nodes)
    opening = next((call for call in calls if call.kind == "model"), Node(id=""))
    top = roots[0]
    run = RunBuilder(
        source,
        origin,
        task=payloads.task_text(given) or payloads.task_text(top.input) or payloads.task_text(opening.input),
        job=job or top.name,
        run_id=_run_id(trace_id),
        model=opening.model,
        tools=opening.tools,
        prompt=payloads.system_prompt(opening.input),
    )
    run.at(top.start)
    if any(root.parent for root in roots):
        run.remark("the file holds only part of this trace: a parent of some of its calls is missing")
    if any(call.start is None for call in calls):
        run.remark("some calls have no start time in ISO 8601, so their order may be wrong")
    if not calls:
        run.remark("the trace shows no model call and no tool call")
        run.lack("tool-calls")
    answer = _play(run, calls)
    last = roots[-1]
    run.at(last.end or (calls[-1].end if calls else None))
    if not opening.id and last.kind != "tool":
        answer = last.output
    if last.error and last.kind != "tool" and not last.parent:
        run.crash(last.error)
    elif answer is not None and (last.end or not last.start):
        run.answer(answer)
    else:
        run.end_step()
    return run.finish()


def _run_id(trace_id: str) -> str:
    """Empty for an id that may not be unique, so that the content gives the id."""
    if re.fullmatch(r"[0-9a-f]{32}", trace_id):
        return trace_id
    # LangSmith's UUIDs begin with the time, so the runs of one minute would share their short id.
    is_uuid = re.fullmatch(r"[0-9a-f-]{36}", trace_id)
    return hashlib.blake2b(trace_id.encode(), digest_size=8).hexdigest() if is_uuid else ""


def _play(run: RunBuilder, calls: list[Node]) -> Any:
    """Writes one agent's steps, and returns its answer if it gave one."""
    tools_traced = any(call.kind == "tool" for call in calls)
    answer, in_step = None, False
    for at, call in enumerate(calls):
        if call.kind == "model" or not in_step:
            run.end_step()
            run.at(call.start)
            run.start_step()
            in_step = True
        if call.kind == "tool":
            if call.name == "final_answer" and not call.error:
                answer = _tool_output(call)[0]
            else:
                _tool(run, call)
            continue
        _model(run, call)
        asked = call.reply.requests
        answer = call.reply.text if call.reply.text and not asked else None
        if call.error:
            run.end_step(error=call.error, error_class="AgentGenerationError")
            in_step = False
        elif len(asked) == 1 and asked[0]["name"] in _ANSWER_TOOLS:
            answer = as_dict(asked[0]["arguments"]).get("answer", asked[0]["arguments"])
        elif asked and not tools_traced:
            _calls_from_history(run, asked, calls[at + 1].input if at + 1 < len(calls) else None)
    return answer


def _model(run: RunBuilder, call: Node) -> None:
    run.at(call.end or call.start)
    run.model(
        call.reply.text,
        requests=call.reply.requests,
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
        tokens=call.tokens,
        error=call.error,
        ms=call.ms,
        id=call.id,
    )


def _calls_from_history(run: RunBuilder, requests: Iterable[dict[str, Any]], next_input: Any) -> None:
    """Where only the model was traced, its next input shows what the tools returned."""
    results = payloads.results_by_id(next_input)
    for request in requests:
        call = run.tool_call(request["name"], request["arguments"])
        if request["id"] in results:
            run.tool_result(call, results[request["id"]])
        else:
            run.lack("tool-results")


def _tool(run: RunBuilder, node: Node) -> None:
    run.at(node.start)
    result, failed = _tool_output(node)
    models = [call for call in node.inner if call.kind == "model"]
    if models and (len(models) < len(node.inner) or models[0].tools or any(_agents(node))):
        task = payloads.task_text(models[0].input) or payloads.task_text(node.input)
        run.start_agent(node.name, task=task, model=models[0].model, tools=models[0].tools, id=node.id)
        _play(run, node.inner)
        run.at(node.end)
        run.end_agent(result, error=node.error)
        return
    call = run.tool_call(node.name or "tool", payloads.tool_arguments(node.input), id=node.id)
    for inner in node.inner:
        (_model if inner.kind == "model" else _tool)(run, inner)
    run.at(node.end or node.start)
    if node.error:
        run.tool_error(call, node.error)
    elif result is not None:
        run.tool_result(call, result, ok=False if failed else None)
    elif node.end:
        run.tool_result_unknown(call)


def _agents(node: Node) -> Iterator[Node]:
    for child in node.children:
        yield from [child] if child.kind == "agent" else _agents(child)


def _tool_output(node: Node) -> tuple[Any, bool]:
    """The result, and whether it is marked a failure. A message's ids would make equal results differ."""
    message = payloads.unwrapped(node.output)
    if "tool_call_id" in message and "content" in message:
        return message["content"], message.get("status") == "error"
    return node.output, False
