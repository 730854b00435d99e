"""One scripted run under the OpenInference instrumentor, for any smolagents since early 2025.

`python span_story.py FILE` records it as gzipped OTLP protobuf. The importers' smolagents-1.9.2.otlp.gz was
made so, with version 0.1.6 of the instrumentor.
"""

import gzip
import sys
from contextlib import contextmanager
from pathlib import Path

import smolagents
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from smolagents import CodeAgent, tool
from smolagents.models import ChatMessage

EARLY = not hasattr(smolagents.Model, "generate")
PLAN = "1. Look up the price\n2. Ask the clerk"
CODE = ['print(price("mango"))', 'price(fruit="kiwi")', 'print(clerk(task="Count"))', 'final_answer("7.25")']
CLERK_CODE = 'final_answer(price("fig"))'


@tool
def price(fruit: str) -> dict:
    """Gives a price.

    Args:
        fruit: Its name.
    """
    return {"price": {"mango": 7.25, "fig": 2.5}[fruit]}


def fenced(code):
    return f"Thought: on.\nCode:\n```py\n{code}\n```" if EARLY else f"Thought: on.\n<code>\n{code}\n</code>"


class EarlyModel(smolagents.Model):
    model_id = "scripted"

    def __init__(self, replies):
        super().__init__()
        self.replies = iter(replies)

    def __call__(self, messages, **kwargs):
        self.last_input_token_count, self.last_output_token_count = 100, 10
        return ChatMessage(role="assistant", content=next(self.replies))


if EARLY:
    Model = EarlyModel
else:
    from loudly.adapters.smolagents.scripted import ScriptedModel as Model


def story():
    clerk = CodeAgent([price], Model([fenced(CLERK_CODE)]), name="clerk", description="Counts.")
    planning = ["The facts: none.", PLAN] if EARLY else [PLAN]
    model = Model([*planning, fenced(CODE[0]), "No action (", *map(fenced, CODE[1:])])
    return CodeAgent([price], model, managed_agents=[clerk], planning_interval=50, max_steps=9)


@contextmanager
def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The instrumentor wraps only the model classes that smolagents exports.
    setattr(smolagents, Model.__name__, Model)
    SmolagentsInstrumentor().instrument(tracer_provider=provider, skip_dep_check=True)
    try:
        yield exporter
    finally:
        SmolagentsInstrumentor().uninstrument()
        delattr(smolagents, Model.__name__)


def protobuf(exporter):
    return encode_spans(exporter.get_finished_spans()).SerializeToString()


if __name__ == "__main__":
    with traced() as spans:
        story().run("What does a mango cost?")
    Path(sys.argv[1]).write_bytes(gzip.compress(protobuf(spans), mtime=0))
