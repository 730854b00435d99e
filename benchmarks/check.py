"""What checking costs: `loudly check` beside `tracelint check`, and as its input grows.

- Real CodeAgent runs with a scripted model are traced by the OpenInference instrumentor, one OTLP JSON file
  each. A plain run has 3 to 12 steps of one line, one tool and no finding. No two share a task, code or a
  result. Most rules see at once that they cannot apply, so this is loudly's best case.
- A realistic run has 5 to 8 steps and five tools, thoughts, code with loops, helpers and `try`, and an answer
  in prose. Eight scripts are filled in with each run's own numbers. Three have a step that fails, and three
  have findings.
- A coding session is a made-up Claude Code transcript. For each failing test the agent runs it, searches,
  reads two files, edits one, runs the test again and looks at the diff.
- The tools take turns, with cached bytecode that an uncounted round writes. A figure is a median over the
  rounds, and covers the whole command. CPU is that of all its processes, and memory the peak of the largest.
- Each tool runs its own default rules. loudly must find every step and call, and findings only where a fault
  was planted. tracelint must report on every file. Otherwise the benchmark fails.
"""

import argparse
import base64
import json
import logging
import os
import platform
import random
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median

import _coding_sessions
import _desk_runs
import smolagents
from smolagents import tool

from loudly.adapters.smolagents.scripted import ScriptedModel, code

STEPS = (3, 5, 8, 12)
WORDS = ("order", "shipped", "customer", "invoice", "total", "account", "12.50", "2024-03-18", "status:")
IDS = ("traceId", "spanId", "parentSpanId")
CPU, CLOCK, MEMORY = range(3)
# A child starts with its parent's peak memory, so a small process stands between.
METER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
with open(sys.argv[1], "w") as out:
    code = subprocess.run(sys.argv[2:], stdout=out).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(json.dumps([code, used.ru_utime + used.ru_stime, time.perf_counter() - start, megabytes]))
"""


@tool
def read_page(number: int) -> str:
    """Returns one page of a document.

    Args:
        number: The page, from 0.
    """
    return " ".join(random.Random(number).choices(WORDS, k=130))


def plain_scripts():
    """Each run's tools, task and replies. No two share a task, code or a result."""
    for run in count():
        sources = [f"print(read_page({run * 100 + step}))" for step in range(STEPS[run % len(STEPS)] - 1)]
        replies = [code(source) for source in (*sources, f"final_answer({run})")]
        yield [read_page], f"Find the total of invoice {run}.", replies


def record_traces(runs, scripts=plain_scripts):
    """The OTLP JSON of each run."""
    from google.protobuf.json_format import MessageToDict
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    logging.disable(logging.WARNING)
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The instrumentor wraps only the model classes that this module exports.
    smolagents.ScriptedModel = ScriptedModel
    SmolagentsInstrumentor().instrument(tracer_provider=provider)
    try:
        for tools, task, replies in islice(scripts(), runs):
            model = ScriptedModel(replies)
            smolagents.CodeAgent(tools, model, max_steps=len(replies), verbosity_level=-1).run(task)
            yield MessageToDict(encode_spans(exporter.get_finished_spans()))
            exporter.clear()
    finally:
        SmolagentsInstrumentor().uninstrument()


def write_folder(folder, traces):
    """One file a trace. OTLP's JSON has its ids in hex."""
    folder.mkdir()
    for number, trace in enumerate(traces):
        for scope in (scope for resource in trace["resourceSpans"] for scope in resource["scopeSpans"]):
            for span in scope["spans"]:
                span |= {key: base64.b64decode(span[key]).hex() for key in IDS if key in span}
        (folder / f"{number:06}.json").write_text(json.dumps(trace))
    return sorted(folder.iterdir())


def copy_files(folder, files):
    folder.mkdir()
    return [Path(shutil.copy(file, folder)) for file in files]


def measure(command, output, statuses=(0,)):
    """CPU seconds of all its processes, clock seconds, and the peak MB of the largest."""
    meter = [sys.executable, "-c", METER, output, *command]
    status, *figures = json.loads(subprocess.run(meter, stdout=subprocess.PIPE, check=True).stdout)
    assert status in statuses, f"{command[:4]} exited with {status}"
    return figures


def loudly(files, output):
    """The figures, and each run's report."""
    command = [sys.executable, "-m", "loudly", "check", "--format", "json", files[0].parent]
    figures, reports = measure(command, output, (0, 1)), json.loads(output.read_text())["runs"]
    assert len(reports) == len(files)
    return figures, reports


def loudly_on_plain(files, output):
    figures, reports = loudly(files, output)
    for steps, report in zip(cycle(STEPS), reports):
        assert (report["steps"], report["tool_calls"], report["findings"]) == (steps, steps - 1, []), report
    return figures


def loudly_on_realistic(files, output):
    figures, reports = loudly(files, output)
    for (replies, fault), report in zip(cycle(_desk_runs.KINDS), reports):
        rules = {finding["rule"] for finding in report["findings"]}
        assert report["steps"] == len(replies) and (fault in rules if fault else not rules), report
    return figures


def loudly_on_coding(files, output, fixes):
    figures, reports = loudly(files, output)
    expected = ("success", fixes * _coding_sessions.CALLS_A_FIX, [], [])
    for report in reports:
        seen = (report["outcome"], report["tool_calls"], report["findings"], report["not_checked"])
        assert seen == expected, report
    return figures


def tracelint(program, files, output):
    # It exits with 2 when it finds a defect.
    figures = measure([program, "check", "--format", "openinference", *files], output, (0, 2))
    assert output.read_text().count("finding(s)") >= len(files), "tracelint left out some runs"
    return figures


def start_up(file, output, repeats):
    """Rounds of figures for bare Python, the import, `--help`, and `check` on one small run."""
    commands = (
        ["-c", "pass"],
        ["-c", "import loudly"],
        ["-m", "loudly", "--help"],
        ["-m", "loudly", "check", file],
    )
    return [[measure([sys.executable, *command], output) for command in commands] for _ in range(repeats)]


def print_row(rounds, label, figure, arm, other, target):
    ours, theirs = ([each[index][figure] for each in rounds] for index in (arm, other))
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    cells = [f"{median(values):.3g}" for values in (ours, theirs, ratios)]
    verdict = f"{round(target, 2)}: {'met' if median(ratios) <= target else 'missed'}"
    print(f"| {label} | {' | '.join(cells)} | {min(ratios):.2f} to {max(ratios):.2f} | {verdict} |")


def growth_rows(label, arm, other):
    """Ten times the input may take 11 times as long, in the same memory give or take a tenth."""
    return [
        (f"CPU s for {label}", CPU, arm, other, 11),
        (f"Clock s for {label}", CLOCK, arm, other, 11),
        (f"Peak MB for {label}", MEMORY, arm, other, 1.1),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=40, help="in the small folder; the others grow with it")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    peer = shutil.which("tracelint", path=Path(sys.executable).parent) or shutil.which("tracelint")
    rounds, size = [], max(args.runs // 4, 1)
    # Of coding sessions: how many, and the tests that each one mends. Few, many, a short one and a long one.
    shapes = ((size, size), (size * 10, size), (1, size * 10), (1, size * 100))
    with tempfile.TemporaryDirectory() as name:
        output = Path(name, "output")
        large = write_folder(Path(name, "large"), record_traces(args.runs * 10))
        small = copy_files(Path(name, "small"), large[: args.runs])
        realistic = write_folder(Path(name, "realistic"), record_traces(args.runs * 4, _desk_runs.scripts))
        coding = [
            (_coding_sessions.write_sessions(Path(name, f"coding{at}"), sessions, fixes), fixes)
            for at, (sessions, fixes) in enumerate(shapes)
        ]
        sized = (large, realistic, coding[1][0], coding[3][0])
        megabytes = [sum(file.stat().st_size for file in files) / 1e6 for files in sized]
        # An installed package has its bytecode. The first round writes it, and is not counted.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(name, "bytecode"))
        for _ in range(1 + args.repeats):
            ours = [loudly_on_plain(small, output), loudly_on_plain(large, output)]
            ours.append(loudly_on_realistic(realistic, output))
            ours += [loudly_on_coding(files, output, fixes) for files, fixes in coding]
            theirs = [tracelint(peer, files, output) for files in (small, large, realistic) if peer]
            rounds.append(ours + theirs)
        starts = start_up(small[0], output, 1 + args.repeats * 3)
    del rounds[0], starts[0]
    few, many = f"{len(small):,} plain runs", f"{len(large):,} plain runs"
    calls = size * 10 * _coding_sessions.CALLS_A_FIX
    # The label, which figure, the arm and the one beside it, and the target.
    rows = [
        (f"CPU s for {few}, beside tracelint", CPU, 0, 7, 1 / 3),
        (f"CPU s for {many}, beside tracelint", CPU, 1, 8, 1 / 3),
        (f"CPU s for {len(realistic):,} realistic runs, beside tracelint", CPU, 2, 9, 1 / 2),
        *growth_rows(f"{many}, beside {len(small):,}", 1, 0),
        *growth_rows(f"{size * 10} coding sessions, beside {size}", 4, 3),
        *growth_rows(f"a coding session of {calls * 10:,} calls, beside {calls:,}", 6, 5),
    ]
    print("| Measure | loudly | Beside | Ratio | Its range | Target |\n|---|--:|--:|--:|--:|---|")
    for row in rows if peer else rows[3:]:
        print_row(rounds, *row)
    print_row(starts, "Clock s for `import loudly`, beside bare Python", CLOCK, 1, 0, 3)
    print_row(starts, "Clock s for `--help`, beside bare Python", CLOCK, 2, 0, 10)
    print_row(starts, "Clock s for one small run, beside bare Python", CLOCK, 3, 0, 15)
    print(f"\nPython {platform.python_version()}.", end=" ")
    print("MB of files: {:,.0f} plain, {:,.0f} realistic, {:,.0f} coding, {:,.0f} long.".format(*megabytes))
    print(f"tracelint {version('tracelint')}." if peer else "Skipped tracelint: `make bench` installs it.")


if __name__ == "__main__":
    main()
