"""What recording costs: loudly beside OpenTelemetry with the OpenInference instrumentor.

- The arms are the bare agent, OpenTelemetry, and loudly without and with `max_seconds`, which moves model
  calls and code steps to another thread. Each runs the same real CodeAgent and scripted model in a process
  of its own. A cost is that process's CPU time, on all threads, less that of the bare agent.
- The tool returns a different 1 KB of words, numbers, dates and URLs each time. One workload makes 2,000
  calls in one step and prints none. The other has 100 steps, and each prints the result of one call.
- Each process warms up, so imports are not counted. The arms take turns on one core, in a new order each
  time. Two processes that do the same work differ by a few percent, so each round has new ones. Figures are
  medians over the rounds, and a share is taken within a round.
- OpenTelemetry uses the stock batch processor, with a queue large enough to drop nothing. Its spans are
  encoded as OTLP protobuf and counted, but not compressed or sent. loudly's bytes are those of its run file.
- Both recorders must account for every call and step, or the benchmark fails.
- The parts of a call are switched off one after another in a run of 300 calls. Each costs what a call then
  saves, at the best of 15 tries.
- The very long run has a process of its own, and all its results differ. Under `watch` it is one step, and
  under `AgentTrace` each call is a step. It is set beside the mean of five short runs before it and five
  after. Its memory is the process's peak, in the worst round.
"""

import argparse
import gc
import json
import logging
import operator
import os
import platform
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, nullcontext
from functools import cache, partial
from importlib.metadata import version
from itertools import pairwise
from statistics import mean, median
from types import SimpleNamespace

from _turns import added, take_turns

RESULT_SIZE = 1024
PAGES = 1000
SHORT_RUN = 1000
PROFILED_RUN = 300
# Every tripwire is armed, with limits that the run stays under.
TRIPWIRES = {"max_tokens": 10**9, "writes": ["save_*"]}
WORDS = (  # noqa: SIM905
    "the order was shipped to a customer in March and its invoice total is due on account with status open "
    'price: 12.50, "id": 48213, https://example.com/items/7 2024-03-18T09:30:00Z key value (see note)\n'
).split(" ")


class Bare:
    """The agent alone. The other arms add a recorder, and show that it saw every call."""

    def prepare(self, agent):
        return agent

    def flush(self):
        pass

    def stored(self, agent, calls, steps):
        return 0


class Loudly(Bare):
    max_seconds = None

    def prepare(self, agent):
        import loudly

        return loudly.watch(agent, job="benchmark", max_seconds=self.max_seconds, **TRIPWIRES)

    def stored(self, agent, calls, steps):
        import loudly

        run = loudly.last_run(agent)
        assert (run.outcome, run.tool_calls, run.steps) == ("success", calls, steps), run
        return run.path.stat().st_size


class LoudlyWithDeadline(Loudly):
    """Measured apart, since a step that can be abandoned runs on another thread."""

    max_seconds = 3600


class CountedSpans:
    """The stock SDK and batch processor. Spans are encoded as for OTLP, then counted instead of sent."""

    def __init__(self):
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

        batches = self.batches = []

        class Counter(SpanExporter):
            def export(self, spans):
                batches.append((len(spans), len(encode_spans(spans).SerializeToString())))
                return SpanExportResult.SUCCESS

        # The SDK logs a line for each attribute past its limit of 128. The peer is not charged for those.
        logging.disable(logging.WARNING)
        self.provider = TracerProvider()
        # The default queue of 2,048 drops spans in a burst, which would be work left undone.
        self.provider.add_span_processor(BatchSpanProcessor(Counter(), max_queue_size=10**6))

    def flush(self):
        assert self.provider.force_flush()

    def take(self):
        """How many spans have been exported since the last time, and their bytes."""
        spans, size = map(sum, zip(*self.batches, strict=True))
        self.batches.clear()
        return spans, size


class OpenTelemetry(CountedSpans, Bare):
    def __init__(self):
        import smolagents
        from openinference.instrumentation.smolagents import SmolagentsInstrumentor

        from loudly.adapters.smolagents.scripted import ScriptedModel

        super().__init__()
        # The instrumentor wraps only the model classes that this module exports.
        smolagents.ScriptedModel = ScriptedModel
        SmolagentsInstrumentor().instrument(tracer_provider=self.provider)

    def stored(self, agent, calls, steps):
        spans, size = self.take()
        # One for each tool call, step and model call, one for final_answer and one for the run.
        assert spans == calls + 2 * steps + 2, spans
        return size


ARMS = {"bare": Bare, "otel": OpenTelemetry, "loudly": Loudly, "deadline": LoudlyWithDeadline}


@cache
def make_pages(count):
    choose = random.Random(0).choices
    return [" ".join(choose(WORDS, k=RESULT_SIZE // 2))[:RESULT_SIZE] for _ in range(count)]


def build_agent(workload, count, read):
    """`call`: one step that makes `count` tool calls. `step`: `count` steps that each print one result."""
    from smolagents import CodeAgent, tool

    from loudly.adapters.smolagents.scripted import ScriptedModel, code

    @tool
    def read_page(number: int) -> str:
        """Returns one page of a document.

        Args:
            number: The page, from 0.
        """
        return read(number)

    if workload == "call":
        sources = [f"for number in range({count}):\n    page = read_page(number)"]
    else:
        sources = [f"print(read_page({number}))" for number in range(count)]
    sources[-1] += "\nfinal_answer(42)"
    model = ScriptedModel(map(code, sources))
    # On a busy machine the long run takes more than the 30 seconds that a step is given.
    options = {"verbosity_level": -1, "executor_kwargs": {"timeout_seconds": 3600}}
    return CodeAgent([read_page], model, max_steps=len(sources), **options), len(sources)


def measure(arm, workload, count):
    # Copies, since a string remembers its hash, and a tool's result is a new one.
    pages = [page.encode().decode() for page in make_pages(count)]
    agent, steps = build_agent(workload, count, pages.__getitem__)
    gc.collect()
    started = time.process_time()
    answer = arm.prepare(agent).run("Read the document.")
    arm.flush()
    seconds = time.process_time() - started
    assert answer == 42, answer
    return {
        f"µs a {workload}": seconds * 1e6 / count,
        f"KB of {workload}s": arm.stored(agent, count, steps) / 1000,
    }


def prepare_arm(counts, name):
    """In the child: a short run first, so that imports and caches are not counted."""
    arm = ARMS[name]()
    measure(arm, "step", 3)
    return lambda: measure(arm, "call", counts["call"]) | measure(arm, "step", counts["step"])


class Document:
    """Pages that all differ. It times a run from its first call to its last, and notes the peak memory."""

    def __init__(self, count):
        self.pages = make_pages(PAGES)
        self.count = count
        self.marks = (0, count // 2, count - 1)
        self.readings = {}

    def read(self, number):
        if number in self.marks:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            self.readings[number] = time.process_time(), peak * (1 if sys.platform == "darwin" else 1024)
        return f"{number:7} {self.pages[number % PAGES][8:]}"

    def figures(self):
        (started, first), (_, halfway), (ended, last) = (self.readings[number] for number in self.marks)
        return {
            "µs": (ended - started) * 1e6 / (self.count - 1),
            "early": halfway - first,
            "late": last - halfway,
        }


def read_with_agent(document, recorded):
    arm = Loudly() if recorded else Bare()
    agent, steps = build_agent("call", document.count, document.read)
    assert arm.prepare(agent).run("Read the document.") == 42
    arm.stored(agent, document.count, steps)


def read_in_loop(document, recorded):
    import loudly

    with loudly.AgentTrace("benchmark", **TRIPWIRES) if recorded else nullcontext() as trace:
        read = trace.tool(document.read) if recorded else document.read
        for number in range(document.count):
            read(number)
    if recorded:
        with trace.path.open("rb") as lines:
            assert sum(line.startswith(b'{"kind":"tool_result"') for line in lines) == document.count


LONG_ARMS = {"watch": read_with_agent, "AgentTrace": read_in_loop}


def run_long_arm(name, count):
    """In the child: one long run. Short ones go before and after it, in case the machine's speed drifts."""

    def run(calls, recorded=True):
        document = Document(calls)
        LONG_ARMS[name](document, recorded)
        return document.figures()

    def short_runs():
        calls = min(SHORT_RUN, count)
        return [(run(calls, recorded=False)["µs"], run(calls)["µs"]) for _ in range(5)]

    run(3)
    before, long, after = short_runs(), run(count), short_runs()
    bare, short = map(mean, zip(*before, *after, strict=True))
    return long | {"short": short - bare, "long": long["µs"] - bare}


UNRECORDED_CALL = SimpleNamespace(make=operator.call)
# The parts of a call's cost, each with the function that does it and a stand-in that does nothing.
PARTS = {
    "The rules": ("loudly.rules.checker.Checker.see", lambda checker, event: None),
    "Two writes": ("loudly.trace.runfile.appending.Appender.add", lambda file, line: None),
    "JSON and references": ("loudly.trace.runfile.references.Compactor.line", lambda compactor, event: b""),
    "Redaction": ("loudly.trace.redaction.Redactor.text", lambda redactor, text, recurs=False: text),
    "Two hashes": ("loudly.trace.capture.digest", lambda raw: "0"),
    "Looking for a report of failure": ("loudly.trace.builder.judge", lambda result, tool: (True, None)),
    "Events, locks and clocks": (
        "loudly.recorder.live_agent.LiveAgent.begin_tool",
        lambda agent, tool, arguments: UNRECORDED_CALL,
    ),
}


def run_parts(count):
    """In the child: switches the parts off one after another. Each costs what a call then saves, in µs."""
    from unittest.mock import patch

    def call_without(parts):
        document, arm = Document(count), Loudly() if parts <= len(PARTS) else Bare()
        agent, _ = build_agent("call", count, document.read)
        with ExitStack() as stack:
            for target, stand_in in list(PARTS.values())[:parts]:
                stack.enter_context(patch(target, stand_in))
            assert arm.prepare(agent).run("Read the document.") == 42
        return document.figures()["µs"]

    tries = [[call_without(parts) for parts in range(len(PARTS) + 2)] for _ in range(15)]
    savings = (more - less for more, less in pairwise(map(min, zip(*tries, strict=True))))
    return dict(zip([*PARTS, "The wrapper around the tool"], savings, strict=True))


def in_subprocess(name, sizes):
    return json.loads(subprocess.check_output([sys.executable, __file__, "--arm", name, *sizes]))


def summarise(rounds, counts):
    """Rows of a name, the peer's figure and loudly's in each round, and the share that loudly aims under."""

    def beside_peer(arm, figure):
        return ([added(one["turns"], each, figure) for one in rounds] for each in ("otel", arm))

    for workload, target in (("call", 0.20), ("step", 0.05)):
        for arm, label in (("loudly", ""), ("deadline", ", with `max_seconds`")):
            yield f"CPU added a {workload}{label}, µs", *beside_peer(arm, f"µs a {workload}"), target
    for workload, target in (("step", 0.015), ("call", None)):
        yield f"KB for {counts[workload]:,} {workload}s", *beside_peer("loudly", f"KB of {workload}s"), target


def print_table(rows):
    print("| Measure | OpenTelemetry | loudly | loudly's share | Its range | Target |")
    print("|---|--:|--:|--:|--:|---|")
    for name, peer, ours, target in rows:
        shares = [a / b for a, b in zip(ours, peer, strict=True)]
        share, spread = median(shares), f"{min(shares):.1%} to {max(shares):.1%}"
        verdict = f"{target:.1%}: {'met' if share <= target else 'missed'}" if target else "none"
        print(f"| {name} | {median(peer):,.0f} | {median(ours):,.0f} | {share:.2%} | {spread} | {verdict} |")


def print_parts(rounds):
    costs = {name: median(one["parts"][name] for one in rounds) for name in rounds[0]["parts"]}
    print("\n| Part of a call | µs | Share of loudly's cost |\n|---|--:|--:|")
    for name, cost in sorted(costs.items(), key=lambda part: -part[1]):
        print(f"| {name} | {cost:.1f} | {cost / sum(costs.values()):.0%} |")


def print_long_table(rounds, count):
    short = min(SHORT_RUN, count)
    print(
        f"\n| CPU added a call by | At {short:,} calls, µs | At {count:,}, µs | Ratio | Its range | Target "
        "| MB gained in the first half | In the second |"
    )
    print("|---|--:|--:|--:|--:|---|--:|--:|")
    for name in LONG_ARMS:
        runs = [one[name] for one in rounds]
        ratios = [run["long"] / run["short"] for run in runs]
        times = " | ".join(f"{median(run[key] for run in runs):,.0f}" for key in ("short", "long"))
        memory = " | ".join(f"{max(run[key] for run in runs) / 1e6:.1f}" for key in ("early", "late"))
        ratio, spread = median(ratios), f"{min(ratios):.2f} to {max(ratios):.2f}"
        verdict = f"1.2: {'met' if ratio <= 1.2 else 'missed'}"
        print(f"| `{name}` | {times} | {ratio:.2f} | {spread} | {verdict} | {memory} |")


def print_versions(*packages):
    print(f"\nPython {platform.python_version()},", ", ".join(f"{p} {version(p)}" for p in packages))


def compare(args, counts):
    sizes = [f"--calls={args.calls}", f"--long={args.long}"]
    rounds = []
    for number in range(args.repeats):
        print(f"round {number + 1} of {args.repeats}", file=sys.stderr)
        turns = take_turns(partial(prepare_arm, counts), ARMS, args.turns)
        rounds.append({"turns": turns} | {name: in_subprocess(name, sizes) for name in ("parts", *LONG_ARMS)})
    print_table(summarise(rounds, counts))
    print_parts(rounds)
    print_long_table(rounds, args.long)
    print_versions("smolagents", "opentelemetry-sdk", "openinference-instrumentation-smolagents")


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=positive, default=5, help="rounds of all the arms")
    parser.add_argument("--turns", type=positive, default=7, help="runs of each arm in a round")
    parser.add_argument("--calls", type=positive, default=2000, help="tool calls in the one-step run")
    parser.add_argument("--steps", type=positive, default=100, help="steps in the run of many steps")
    parser.add_argument("--long", type=positive, default=100_000, help="tool calls in the longest run")
    parser.add_argument("--arm", choices=[*LONG_ARMS, "parts"], help="run only this arm here, and print JSON")
    args = parser.parse_args()
    if min(args.calls, args.long) < 2:
        parser.error("--calls and --long must be 2 or more")
    counts = {"call": args.calls, "step": args.steps}
    if args.arm is None:
        compare(args, counts)
        return
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["LOUDLY_DIR"] = folder
        if args.arm in LONG_ARMS:
            print(json.dumps(run_long_arm(args.arm, args.long)))
        else:
            print(json.dumps(run_parts(min(args.calls, PROFILED_RUN))))


if __name__ == "__main__":
    main()
