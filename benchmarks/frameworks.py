"""The CPU that each framework's adapter adds to a step, beside that framework's instrumentor.

The arms, the turns and the exporter are those of recorder.py. A run has 10 steps, each with a result of 1 KB,
so its start and end count too. The OpenAI Agents SDK's instrumentor reads the SDK's own spans, so its arm has
those switched on, and the other two arms have not.
"""

import argparse
import sys
import time
from functools import partial
from importlib.util import find_spec

from _turns import added, take_turns
from recorder import TRIPWIRES, CountedSpans, make_pages, positive, print_table, print_versions

TASK, ANSWER, MODEL = "Read the document.", "I have read it.", "gpt-4o"
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 20
ARMS = ("bare", "otel", "loudly")


class Workload:
    """A run of `steps` model calls. Each but the last asks for another page, of 1 KB."""

    def __init__(self, steps):
        self.steps, self.replies = steps, 0
        pages = make_pages(steps)

        def read_page(number: int) -> str:
            """Returns one page of a document."""
            # A copy, since a string remembers its hash, and a tool's result is a new one.
            return pages[number].encode().decode()

        self.tool = read_page

    def next_request(self):
        """The id and arguments of the call to ask for, or None for the answer."""
        number = self.replies % self.steps
        self.replies += 1
        return None if number == self.steps - 1 else (f"call_{number}", {"number": number})


class LangGraph:
    name = "LangChain, LangGraph"
    packages = ("langchain", "langgraph", "openinference-instrumentation-langchain")
    instrumentor = "openinference.instrumentation.langchain"

    def __init__(self, work):
        from langchain.agents import create_agent
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langchain_core.utils.function_calling import convert_to_openai_tool

        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
        schemas = [convert_to_openai_tool(work.tool)]

        class Model(BaseChatModel):
            model_name: str = MODEL
            _llm_type = property(lambda _: "scripted")

            def bind_tools(self, tools, **_):
                return self.bind(tools=schemas)

            def _generate(self, messages, *_, **__):
                asked = work.next_request()
                calls = [{"name": "read_page", "id": asked[0], "args": asked[1]}] if asked else []
                reply = AIMessage("" if asked else ANSWER, tool_calls=calls, usage_metadata=usage)
                return ChatResult(generations=[ChatGeneration(message=reply)])

        self.agent = create_agent(Model(), [work.tool])

    def instrument(self, provider):
        from openinference.instrumentation.langchain import LangChainInstrumentor

        LangChainInstrumentor().instrument(tracer_provider=provider)

    def run(self):
        return self.agent.invoke({"messages": [("user", TASK)]})["messages"][-1].text


class OpenAIAgents:
    name = "OpenAI Agents SDK"
    packages = ("openai-agents", "openinference-instrumentation-openai-agents")
    instrumentor = "openinference.instrumentation.openai_agents"

    def __init__(self, work):
        import agents
        from agents.testing import assistant_message, function_call

        # Without its default processor, which would upload the spans.
        agents.set_trace_processors([])
        agents.set_tracing_disabled(True)

        class Model(agents.Model):
            model, stream_response = MODEL, None

            async def get_response(self, system_instructions, input, *_, **__):
                asked = work.next_request()
                item = (
                    function_call("read_page", asked[1], call_id=asked[0])
                    if asked
                    else assistant_message(ANSWER)
                )
                usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
                # The span is the model's to make. The SDK's own models put these into it.
                with agents.generation_span(input, [item.model_dump()], MODEL, usage=usage):
                    return agents.ModelResponse([item], agents.Usage(requests=1, **usage), None)

        self.agent = agents.Agent("reader", model=Model(), tools=[agents.function_tool(work.tool)])

    def instrument(self, provider):
        import agents
        from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

        OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
        agents.set_tracing_disabled(False)

    def run(self):
        from agents import Runner

        return Runner.run_sync(self.agent, TASK, max_turns=None).final_output


class PydanticAI:
    name = "pydantic-ai"
    packages = ("pydantic-ai-slim",)
    instrumentor = "pydantic_ai"

    def __init__(self, work):
        from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        async def reply(messages, info):
            asked = work.next_request()
            part = ToolCallPart("read_page", asked[1], asked[0]) if asked else TextPart(ANSWER)
            return ModelResponse(
                [part], usage=RequestUsage(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
            )

        self.agent = Agent(FunctionModel(reply, model_name=MODEL), name="reader", tools=[work.tool])

    def instrument(self, provider):
        from pydantic_ai import Agent, InstrumentationSettings

        Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))

    def run(self):
        from pydantic_ai import UsageLimits

        return self.agent.run_sync(TASK, usage_limits=UsageLimits(request_limit=None)).output


FRAMEWORKS = {"langgraph": LangGraph, "openai-agents": OpenAIAgents, "pydantic-ai": PydanticAI}


def prepare_arm(kind, steps, arm):
    """In the child: a few runs first, so that imports and caches are not counted. A turn is then one run."""
    import loudly

    framework, spans, run_ids = FRAMEWORKS[kind](Workload(steps)), None, set()
    if arm == "otel":
        framework.instrument((spans := CountedSpans()).provider)
    elif arm == "loudly":
        loudly.watch(framework.agent, job="benchmark", **TRIPWIRES)

    def measure():
        started = time.process_time()
        answer = framework.run()
        if spans:
            spans.flush()
        seconds = time.process_time() - started
        assert answer == ANSWER, answer
        if spans:
            # At least one for each model call, each tool call and the run.
            assert spans.take()[0] >= 2 * steps
        elif arm == "loudly":
            run = loudly.last_run(framework.agent)
            assert (run.outcome, run.steps, run.tool_calls) == ("success", steps, steps - 1), run
            assert run.id not in run_ids
            run_ids.add(run.id)
        return {"µs": seconds * 1e6 / steps}

    for _ in range(3):
        measure()
    return measure


def compare(args):
    rows, packages = [], ["opentelemetry-sdk"]
    for kind in [args.framework] if args.framework else FRAMEWORKS:
        framework, rounds = FRAMEWORKS[kind], []
        if find_spec(framework.instrumentor) is None:
            print(f"Skipped {framework.name}: pip install '.[bench]'\n")
            continue
        for number in range(args.repeats):
            print(f"{kind}: round {number + 1} of {args.repeats}", file=sys.stderr)
            rounds.append(take_turns(partial(prepare_arm, kind, args.steps), ARMS, args.runs))
        peer, ours = ([added(turns, arm, "µs") for turns in rounds] for arm in ("otel", "loudly"))
        rows.append((f"{framework.name}: CPU added a step, µs", peer, ours, 1 / 2))
        packages += framework.packages
    print_table(rows)
    print_versions(*packages)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=positive, default=5, help="rounds of all the arms")
    parser.add_argument("--steps", type=positive, default=10, help="model calls in a run")
    parser.add_argument("--runs", type=positive, default=200, help="runs of each arm in a round")
    parser.add_argument("--framework", choices=FRAMEWORKS, help="only this one")
    compare(parser.parse_args())


if __name__ == "__main__":
    main()
