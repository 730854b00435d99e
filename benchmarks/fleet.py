"""Receiving a fleet's spans: `loudly serve` beside Arize Phoenix, and whether Phoenix shows a run of ours.

- It needs Linux. Without Phoenix or PostgreSQL's server, it measures the rest and says what it skipped.
- Phoenix (900 MB) runs on its default SQLite, on loopback, with its telemetry, outside resources, assistant
  and gRPC port off. First a watched agent sends it a run, whose steps, calls and tokens its API must show.
- The runs are the plain ones of check.py. Four threads post them as uncompressed protobuf, 128 spans a
  request, after 40 runs that warm up. Each server starts empty, and they take turns.
- The clock stops for Phoenix when its database has every span. It stops for loudly when no span waits and the
  list counts every run, so redaction, rules and indexing are included. `loudly check` must then find every
  step and call.
- Memory is that of the whole process tree, read ten times a second: the sum of RSS for a server, and of PSS
  for PostgreSQL, which counts its shared buffers once. The kernel's file cache counts for nobody. PostgreSQL
  has its default memory and durability settings.
- Bytes are the growth of tables and indexes, dead rows included. "KB of spans" is the inbox's content before
  compression. The load ends before the inbox drops any span.
- "Own spans" are 100 of the same runs as a watched agent would send them. "Step by step" is 40 runs whose
  spans come three at a time, every five seconds. It is measured once, while the other runs are recorded, and
  its CPU includes the idle server's for that minute.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, cycle, islice, zip_longest
from pathlib import Path
from statistics import median
from typing import NamedTuple

from _servers import Loudly, LoudlyOnPostgres, Meter, Phoenix, http, install_phoenix, wait_until
from check import STEPS, record_traces

from loudly.receiver.inbox import MAX_KEPT_BYTES

ROOT = Path(__file__).parents[1]
SENDERS = 4
SPANS_A_REQUEST = 128
WARM_UP_RUNS = 40
ON_POSTGRES = "loudly, PostgreSQL"
OWN_SPANS = "loudly, PostgreSQL, own spans"
STEP_BY_STEP = "loudly, PostgreSQL, step by step"
OWN_RUNS = 100
SLOW_RUNS = 40
# How long the stock batch processor waits between exports.
STEP_SECONDS = 5
RUNS_A_DAY = 1_000_000
# The rows of the table in docs/team.md.
WAYS = {
    STEP_BY_STEP: "Stock exporter, step by step",
    ON_POSTGRES: "Stock exporter, a run at once",
    OWN_SPANS: "Watched agent, a run at once",
}


class Load(NamedTuple):
    runs: int
    spans: int
    bodies: list[bytes]


class Figures(NamedTuple):
    runs: int
    seconds: float
    cpu: float
    database_cpu: float
    megabytes_at_rest: float
    megabytes: float
    database_megabytes: float
    run_bytes: int
    span_bytes: int
    inbox_bytes: int
    log_bytes: int


def loudly_command(*arguments, **settings):
    command = [sys.executable, "-m", "loudly", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, check=True).stdout


def check_shown(phoenix):
    """Phoenix's API must give the steps, tools and tokens that smolagents itself counted."""
    from smolagents import CodeAgent, tool

    import loudly
    from loudly.adapters.smolagents.scripted import ScriptedModel, code

    @tool
    def get_price(fruit: str) -> float:
        """Returns the price of a fruit.

        Args:
            fruit: Its name.
        """
        return len(fruit) * 1.25

    sources = ["a = get_price('mango')", "b = get_price('fig')", "final_answer(a + b)"]
    agent = CodeAgent([get_price], ScriptedModel(map(code, sources)), verbosity_level=-1)
    loudly.watch(agent, job="prices", send=phoenix.url).run("What do a mango and a fig cost?")
    wait_until(lambda: any(span["span_kind"] == "AGENT" for span in phoenix.spans()), "the run", 60)
    spans = phoenix.spans()
    kinds = Counter(span["span_kind"] for span in spans)
    assert kinds == {"AGENT": 1, "CHAIN": 3, "LLM": 3, "TOOL": 2}, kinds
    steps = {span["context"]["span_id"]: span["name"] for span in spans if span["span_kind"] == "CHAIN"}
    calls = {
        (steps[span["parent_id"]], span["attributes"]["tool.name"], span["attributes"]["output.value"])
        for span in spans
        if span["span_kind"] == "TOOL"
    }
    assert calls == {("Step 1", "get_price", "6.25"), ("Step 2", "get_price", "3.75")}, calls
    tokens = phoenix.tokens()
    assert 0 < tokens == agent.monitor.get_total_token_counts().total_tokens, tokens
    print(f"Phoenix shows the run: 3 steps, 2 tool calls and {tokens:,.0f} tokens.\n", flush=True)
    return len(spans)


def make_load(traces, spans_a_request=SPANS_A_REQUEST):
    """In requests that cut across runs, as those of an exporter's batches do."""
    from google.protobuf.json_format import ParseDict
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    requests = [ParseDict(trace, ExportTraceServiceRequest()) for trace in traces]
    spans = [span for request in requests for span in request.resource_spans[0].scope_spans[0].spans]
    request = ExportTraceServiceRequest.FromString(requests[0].SerializeToString())
    batch, bodies = request.resource_spans[0].scope_spans[0].spans, []
    for first in range(0, len(spans), spans_a_request):
        del batch[:]
        batch.extend(spans[first : first + spans_a_request])
        bodies.append(request.SerializeToString())
    return Load(len(requests), len(spans), bodies)


def post(server, body):
    headers = {"Content-Type": "application/x-protobuf"}
    send = partial(http, "POST", f"{server.url}/v1/traces", data=body, headers=headers)
    while (reply := send()).status_code in (429, 503):
        time.sleep(float(reply.headers.get("Retry-After", 1)))
    reply.raise_for_status()


def deliver(server, load, runs_before=0, spans_before=0):
    with ThreadPoolExecutor(SENDERS) as senders:
        list(senders.map(partial(post, server), load.bodies))
    wait_until(lambda: server.has(runs_before + load.runs, spans_before + load.spans), "all to be stored")


def measure(server, runs, work):
    before = Counter(server.bytes_stored())
    with ExitStack() as stack:
        own = stack.enter_context(Meter(server.pid))
        database = server.database_pid and stack.enter_context(Meter(server.database_pid, "Pss"))
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
    cpu, megabytes = (database.cpu, database.megabytes) if database else (0, 0)
    grown = Counter(server.bytes_stored()) - before
    sizes = grown["runs"], grown["spans"], grown["inbox"], grown["log"]
    return Figures(runs, seconds, own.cpu, cpu, own.megabytes_at_rest, own.megabytes, megabytes, *sizes)


def measure_load(server, warm_up, load, spans_before=0):
    deliver(server, warm_up, 0, spans_before)
    work = partial(deliver, server, load, warm_up.runs, spans_before + warm_up.spans)
    return measure(server, load.runs, work)


def checked(server):
    return json.loads(loudly_command("check", "--format", "json", **server.settings()))["runs"]


def check_whole(server, runs):
    found = Counter((run["steps"], run["tool_calls"]) for run in checked(server))
    assert found == Counter((steps, steps - 1) for steps in islice(cycle(STEPS), runs)), found


def measure_loudly(server, warm_up, load):
    with server.running():
        figures = measure_load(server, warm_up, load)
    check_whole(server, warm_up.runs + load.runs)
    return figures


def measure_own_spans(server, source, warm_up):
    """Some of the same runs, sent from the store of `source` in the spans that a watched agent sends."""
    stored = checked(source)
    # As many of each length as in the load.
    by_steps = ([run["id"] for run in stored if run["steps"] == steps] for steps in STEPS)
    ids = islice(chain.from_iterable(zip(*by_steps, strict=False)), warm_up.runs + OWN_RUNS)
    files = [source.folder / "runs" / f"{each}.jsonl" for each in ids]

    def export(part, total):
        loudly_command("export", *part, "--to", server.url, **source.settings())
        wait_until(lambda: server.has(total, None), "all to be stored")

    with server.running():
        export(files[: warm_up.runs], warm_up.runs)
        rest = files[warm_up.runs :]
        figures = measure(server, len(rest), partial(export, rest, len(files)))
    check_whole(server, len(files))
    return figures


def measure_slow_runs(warm_up, runs):
    """Each run's spans come over a while, as a live agent's do, so the run is made several times."""

    def work():
        start = time.monotonic()
        for step, bodies in enumerate(zip_longest(*(run.bodies for run in runs))):
            time.sleep(max(start + step * STEP_SECONDS - time.monotonic(), 0))
            for body in filter(None, bodies):
                post(server, body)
        wait_until(lambda: server.has(warm_up.runs + len(runs), None), "all to be stored")

    with tempfile.TemporaryDirectory() as name, on_postgres(Path(name, "slow")) as server:
        with server.running():
            deliver(server, warm_up)
            figures = measure(server, len(runs), work)
        check_whole(server, warm_up.runs + len(runs))
    return figures


@contextmanager
def on_postgres(folder):
    import psycopg
    from postgres import Postgres

    with Postgres() as postgres:
        url = postgres.new_database()
        with psycopg.connect(url, autocommit=True) as connection:
            yield LoudlyOnPostgres(folder, connection, url)


def one_round(folder, phoenix_python, has_postgres, warm_up, load):
    figures = {}
    if phoenix_python:
        with Phoenix(folder / "phoenix", phoenix_python).running() as phoenix:
            figures["Phoenix"] = measure_load(phoenix, warm_up, load, check_shown(phoenix))
    local = Loudly(folder / "folder")
    figures["loudly, folder"] = measure_loudly(local, warm_up, load)
    if has_postgres:
        with on_postgres(folder / "shared") as server:
            figures[ON_POSTGRES] = measure_loudly(server, warm_up, load)
        with on_postgres(folder / "own") as server:
            figures[OWN_SPANS] = measure_own_spans(server, local, warm_up)
    return figures


def print_row(*cells):
    print(f"| {' | '.join(cells)} |")


def verdict(ratios, is_met):
    middle = median(ratios)
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{middle:.2f}{spread}: {'met' if is_met(middle) else 'missed'}"


def verdicts(rounds, name):
    if name == "Phoenix" or "Phoenix" not in rounds[0]:
        return "", ""
    pairs = [(each[name], each["Phoenix"]) for each in rounds]
    faster = [peer.seconds / ours.seconds for ours, peer in pairs]
    shares = [(ours.megabytes + ours.database_megabytes) / peer.megabytes for ours, peer in pairs]
    return verdict(faster, lambda ratio: ratio >= 10), verdict(shares, lambda share: share <= 0.25)


def print_tables(rounds, load):
    medians = {
        name: Figures(*map(median, zip(*(each[name] for each in rounds), strict=True))) for name in rounds[0]
    }
    heads = "Spans a second", "CPU ms a span", "MB at rest", "Peak MB", "Database's peak MB"
    print_row("Server", *heads, "Rate, target 10", "Memory, target 0.25")
    print("|---|--:|--:|--:|--:|--:|---|---|")
    for name, each in medians.items():
        if name not in (OWN_SPANS, STEP_BY_STEP):
            cpu = (each.cpu + each.database_cpu) / load.spans * 1e3
            memory = each.megabytes_at_rest, each.megabytes, each.database_megabytes
            cells = (
                f"{load.spans / each.seconds:,.0f}",
                f"{cpu:.2f}",
                *(f"{mb:,.0f}" if mb else "" for mb in memory),
            )
            print_row(name, *cells, *verdicts(rounds, name))
    print()
    print_costs(medians)
    if ON_POSTGRES in medians:
        print("\nFor docs/team.md:\n")
        print_a_day(medians)


def print_costs(medians):
    sizes = "KB with indexes", "KB of spans", "KB in the inbox", "KB of write-ahead log"
    print_row("For one run", "Server's CPU ms", "Database's CPU ms", *sizes)
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, each in medians.items():
        sizes = (size / 1e3 for size in (each.run_bytes, each.span_bytes, each.inbox_bytes, each.log_bytes))
        totals = each.cpu * 1e3, each.database_cpu * 1e3, *sizes
        print_row(name, *(f"{total / each.runs:.1f}" if total else "" for total in totals))


def print_a_day(medians):
    heads = "Servers' cores", "Database's cores", "Write-ahead log a day", "The inbox keeps an ended trace"
    print_row("How spans come", *heads)
    print("|---|--:|--:|--:|--:|")
    for name, way in WAYS.items():
        each = medians[name]
        times = RUNS_A_DAY / each.runs
        cores = (f"{cpu * times / 86_400:.2f}" for cpu in (each.cpu, each.database_cpu))
        minutes = MAX_KEPT_BYTES / (each.span_bytes * times) * 24 * 60
        print_row(way, *cores, f"{each.log_bytes * times / 1e9:,.0f} GB", f"{minutes:,.0f} minutes")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--phoenix",
        metavar="FOLDER",
        type=Path,
        default=ROOT / ".venv-phoenix",
        help="Phoenix's own environment, which is made if it is missing",
    )
    parser.add_argument("--without-phoenix", action="store_true", help="measure loudly alone")
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()
    if sys.platform != "linux":
        print("Skipped: memory is read from Linux's /proc.")
        return
    # The user's own settings must not redirect a run, or add their headers to it.
    for name in [name for name in os.environ if name.startswith(("LOUDLY_", "OTEL_"))]:
        del os.environ[name]
    sys.path.append(str(ROOT / "tests"))
    from postgres import programs

    version = None if args.without_phoenix else install_phoenix(args.phoenix)
    python = version and args.phoenix.absolute() / "bin" / "python"
    traces = record_traces(WARM_UP_RUNS + SLOW_RUNS + args.runs)
    warm_up = make_load(islice(traces, WARM_UP_RUNS))
    # A step is three spans: the model's call, the tool's and its own.
    slow_runs = [make_load([trace], 3) for trace in islice(traces, SLOW_RUNS)]
    # That stage mostly waits and is not timed, so it passes while the load is recorded.
    with ThreadPoolExecutor(1) as aside:
        slow = programs() and aside.submit(measure_slow_runs, warm_up, slow_runs)
        load = make_load(traces)
    once = {STEP_BY_STEP: slow.result()} if slow else {}
    rounds = []
    for _ in range(args.repeats):
        with tempfile.TemporaryDirectory() as name:
            os.environ["LOUDLY_DIR"] = str(Path(name, "agent"))
            rounds.append(one_round(Path(name), python, programs(), warm_up, load) | once)
    print_tables(rounds, load)
    size = sum(map(len, load.bodies)) / load.spans / 1e3
    print(f"\nPython {platform.python_version()}.", end=" ")
    print(f"{load.runs:,} runs in {load.spans:,} spans, of {size:.1f} KB on average.")
    why = "as asked" if args.without_phoenix else "since it could not be installed"
    print(f"Phoenix {version}." if version else f"Skipped Phoenix and both targets, {why}.")
    if not programs():
        print("Skipped the shared store: install PostgreSQL's server.")


if __name__ == "__main__":
    main()
