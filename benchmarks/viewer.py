"""The viewer's pages on a large store beside a small one, and on a long run beside a short one.

- A figure is the median time from connecting to a real `loudly serve` until the last byte of the HTML. In
  Chromium it runs from the start of navigation to the end of `load`. Small and large take turns.
- The stores hold made-up runs of five jobs, spread over a year. A fifth take a result apart by hand, and a
  tenth loop. Trends grow with the number of weeks, jobs and tools, which is the same in both.
- Each step of the long run calls one tool. Every first opening is of a fresh copy that is already indexed.
  The run has no times and no long texts, so it draws no timeline and has no references. Both cost more.
- Writing and indexing the stores takes minutes, and is not counted.
- The search index is set beside one of only tasks, answers, tags and findings. Sizes are of the whole index.
  CPU is the least of three rounds of reading, checking and indexing in memory.
"""

import argparse
import os
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from loudly.checking.sources import Sources
from loudly.importers.builder import RunBuilder
from loudly.importers.source import Source
from loudly.rules.stored_run import check_run
from loudly.store import migrations, run_files
from loudly.store.admission import with_start
from loudly.store.folder import FolderStore
from loudly.store.folder.tables import SqliteTables
from loudly.store.rows import rows_of
from loudly.store.words import words_of
from loudly.trace.events import ToolSpec
from loudly.trace.run import Run

TARGET = 5
START, YEAR = 1_767_571_200, 52 * 7 * 86_400
LOADED = "performance.getEntriesByType('navigation')[0].loadEventEnd"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
PAGES = {
    "The list": "/",
    "The list, by rule": "/?rule=output-munging",
    "The list, by words": "/?q=price+order",
    "The list, by a word of a result": "/?q=total",
    "The list, by an id": "/?q=run-0",
    "Trends": "/trends",
    "A run, by its id": "/runs/run-0",
}


def made_run(steps, *, munges=False, loops=False):
    build = RunBuilder(Source("made", b""), "made", task="Price the order.", tools=[ToolSpec(name="order")])
    for step in range(steps):
        key = 0 if loops else step
        code = f"print(order({key}).split('$')[1])" if munges else f"print(order({key}))"
        build.start_step()
        build.model(code, tokens=500)
        build.code(code)
        build.tool_result(build.tool_call("order", {"key": key}), f"Order {key}. Total: ${key * 7 + 3}")
        build.end_step(str(key * 7 + 3))
    build.answer("3")
    return build.finish()


def write(folder, run, run_id, **start):
    (folder / "runs").mkdir(parents=True, exist_ok=True)
    lines = run_files.lines(with_start(run, run_id=run_id, **start))
    (folder / "runs" / f"{run_id}.jsonl").write_bytes(b"".join(lines))


def store_of(parent, size):
    folder, chance = parent / f"{size}-runs", random.Random(0)
    if not (folder / "runs" / f"run-{size - 1}.jsonl").exists():
        kinds = [made_run(1)] * 7 + [made_run(1, munges=True)] * 2 + [made_run(3, loops=True)]
        for n in range(size):
            started = START + YEAR * n / size
            write(folder, chance.choice(kinds), f"run-{n}", job=f"job-{chance.randrange(5)}", time=started)
    # Away from any project's settings, as the server is, so that it finds this index current.
    with chdir(folder):
        assert FolderStore(folder).count() == size
    return folder


@contextmanager
def served(folder):
    """Yields a function that gives the milliseconds until a page's last byte, or its load in a tab."""
    command = [sys.executable, "-m", "loudly", "serve", "--port", "0", "--store", str(folder)]
    environment = {**os.environ, "LOUDLY_DIR": str(folder)}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:

        def fetch(path, tab=None):
            if tab:
                tab.goto("about:blank")
                assert tab.goto(f"http://127.0.0.1:{port}{path}").ok, path
                return tab.wait_for_function(LOADED).json_value()
            began = time.perf_counter()
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                body = response.read()
            assert response.status == 200 and b'class="empty"' not in body, (path, response.status)
            return (time.perf_counter() - began) * 1000

        try:
            port = int(server.stdout.readline().rpartition(":")[2].strip("/\n"))
            yield fetch
        finally:
            server.terminate()


@contextmanager
def browser_tab():
    """None without Chromium."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        yield None
        return
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser.new_page()


def row(name, pairs):
    small, large = map(median, zip(*pairs, strict=True))
    verdict = "met" if large / small <= TARGET else "missed"
    print(f"| {name} | {small:,.1f} | {large:,.1f} | {large / small:.1f} | {TARGET}: {verdict} |", flush=True)


def measure_stores(parent, args):
    stores = [store_of(parent, size) for size in (args.runs // 100, args.runs)]
    with served(stores[0]) as small, served(stores[1]) as large:
        for name, path in PAGES.items():
            pairs = [(small(path), large(path)) for _ in range(args.repeats + 1)]
            row(f"{name}: {args.runs // 100:,} and {args.runs:,} runs", pairs[1:])


def measure_long_run(parent, args):
    sizes, folder = (args.steps // 100, args.steps), parent / "long-runs"
    for steps in sizes:
        run = made_run(steps)
        for n in range(args.repeats + 1):
            write(folder, run, f"steps-{steps}-{n}")
            write(folder, run, f"browser-{steps}-{n}")
    with served(folder) as fetch:
        fetch("/")
        rounds = [
            [[fetch(f"/runs/steps-{steps}-{n}") for steps in sizes] for _ in range(2)]
            for n in range(args.repeats + 1)
        ]
        lengths = f"{sizes[0]:,} and {sizes[1]:,} steps"
        for name, pairs in zip(("first", "later"), zip(*rounds[1:], strict=True), strict=True):
            row(f"A run's {name} opening: {lengths}", pairs)
        with browser_tab() as tab:
            if tab is None:
                print("The load in a browser is not measured: Chromium is not on the PATH.", file=sys.stderr)
                return
            loads = [
                [fetch(f"/runs/browser-{steps}-{n}", tab) for steps in sizes] for n in range(args.repeats + 1)
            ]
        row(f"A run's first opening, loaded in Chromium: {lengths}", loads[1:])


def summary_words(run, report):
    """All that store schema 3 searched."""
    texts = [run.start.task, run.answer.text if run.answer else "", *(f.message for f in report.findings)]
    texts += [f"{key} {value}" for key, value in report.tags.items()]
    word = r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]{1,64}"
    return {each for text in texts for each in re.findall(word, text[:10_000].casefold())}


def index_cost(files, words):
    """The bytes that they add to an index, and the CPU seconds to read, check and index the run files."""
    with closing(sqlite3.connect(":memory:")) as db:
        migrations.migrate_sqlite_index(db, 0)
        tables, empty, began = SqliteTables(db), len(db.serialize()), time.process_time()
        for number, file in enumerate(files):
            run = run_files.parse(file, "")
            report = check_run(run)
            rows = rows_of(run, report, searchable=False)
            rows.id, rows.words = str(number), " ".join(sorted(words(run, report)))
            tables.insert(rows, number)
        db.commit()
        return len(db.serialize()) - empty, time.process_time() - began


def measure_index(parent, args):
    print("\n| Runs | Run files, kB a run | Index, kB a run: summaries, all | Ratio ", end="")
    print("| Indexing, CPU ms a run: summaries, all | Ratio |\n|---|--:|--:|--:|--:|--:|")
    for source in [store_of(parent, args.runs // 100) / "runs", *args.traces]:
        files = [b"".join(run_files.lines(run)) for run in Sources([str(source)]) if isinstance(run, Run)]
        rounds = [[index_cost(files, words) for words in (summary_words, words_of)] for _ in range(3)]
        (old_size, old_cpu), (size, cpu) = map(min, zip(*rounds, strict=True))
        n, name = len(files), source.name if source in args.traces else "made up"
        print(
            f"| {name}: {n:,} | {sum(map(len, files)) / n / 1e3:,.1f} "
            f"| {old_size / n / 1e3:,.1f}, {size / n / 1e3:,.1f} | {size / old_size:.1f} "
            f"| {old_cpu / n * 1e3:,.1f}, {cpu / n * 1e3:,.1f} | {cpu / old_cpu:.1f} |"
        )


def main():
    data = os.environ.get("LOUDLY_TEST_DATA")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=100_000, help="in the large store")
    parser.add_argument("--steps", type=int, default=2000, help="in the long run")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--folder", type=Path, help="keep the stores here, and use them again")
    parser.add_argument("--long-run-only", action="store_true", help="skip the large store and its rows")
    parser.add_argument(
        "--traces",
        type=Path,
        nargs="+",
        default=[Path(data, name) for name in ("tau-airline", "mini-swe-agent")] if data else [],
        help="folders of real runs, for the index's cost (default: two of $LOUDLY_TEST_DATA)",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parent = (args.folder or Path(scratch)).absolute()
        print("| Page | Small, ms | Large, ms | Ratio | Target |\n|---|--:|--:|--:|---|")
        if not args.long_run_only:
            measure_stores(parent, args)
        measure_long_run(parent, args)
        if not args.long_run_only:
            measure_index(parent, args)


if __name__ == "__main__":
    main()
