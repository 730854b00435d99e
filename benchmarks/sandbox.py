"""The sandbox beside smolagents' own interpreter and bare Python. Exits 1 if a ratio misses its target.

- The sandbox and its peer take turns. A figure is a median: of 21 rounds for the start, 3 for the threads and
  7 for the rest. The hang, `9**9**9`, is the slowest of three, and includes the snapshot's taking over.
- The loop does integer arithmetic 100,000 times. The tool returns its argument, a small integer.
- A start runs from no process to the value of a first step, with the confinement and its self-check.
- The threads make eight tool calls of 0.5 s at once.
- Trivial steps (`x = 1`) run 50 in a row, so each waits for the snapshot after the one before. In an agent
  that fork happens while the model thinks. It takes longer as the worker holds more memory.
"""

import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import median
from time import perf_counter, sleep

from smolagents.local_python_executor import LocalPythonExecutor

from loudly.sandbox.box import Box
from loudly.sandbox.errors import CodeError
from loudly.sandbox.policy import Policy

LOOP = "total = 0\nfor n in range(100_000):\n    total += n * n % 7"
CALLS = "for n in range(1000):\n    echo(n)"
PANDAS = "import pandas\nint(pandas.DataFrame({'a': [1, 2, 2], 'b': [3, 4, 5]}).groupby('a').b.sum().max())"
OVERLAP = (
    "from concurrent.futures import ThreadPoolExecutor\nlist(ThreadPoolExecutor(8).map(wait, [0.5] * 8))"
)


def seconds(action: Callable[[], object]) -> float:
    started = perf_counter()
    action()
    return perf_counter() - started


def in_turns(ours: Callable[[], float], peer: Callable[[], float], rounds: int) -> tuple[float, float]:
    """Medians of alternating rounds, so that a busy moment slows both."""
    pairs = [(ours(), peer()) for _ in range(rounds)]
    return median(pair[0] for pair in pairs), median(pair[1] for pair in pairs)


def start(code: str = "1", preload: tuple[str, ...] = ()) -> float:
    with Box(Policy(preload=preload)) as box:
        return seconds(lambda: box.run(code))


def warm_and_cold() -> tuple[float, float]:
    start(preload=("pandas",))  # The first pays for the template.
    return in_turns(lambda: start(PANDAS, preload=("pandas",)), lambda: start(PANDAS), rounds=7)


def overlap_outside() -> float:
    with ThreadPoolExecutor(8) as pool:
        return seconds(lambda: list(pool.map(sleep, [0.5] * 8)))


def bare_python() -> float:
    return seconds(lambda: subprocess.run([sys.executable, "-c", "pass"], check=True))


def hang() -> float:
    with Box(Policy(max_seconds=1)) as box:
        box.run("1")
        started = perf_counter()
        with suppress(CodeError):
            box.run("9**9**9")
        return perf_counter() - started


def main() -> int:
    tools = {"echo": lambda value: value, "wait": sleep}
    stock = LocalPythonExecutor([])
    stock.send_tools(tools)
    with Box(Policy()) as box:
        box.set_tools(tools)
        box.start()

        def beside_stock(code: str, times: int = 1) -> tuple[float, float]:
            # Steps run back to back, so each pays for the snapshot of the one before.
            return in_turns(
                lambda: seconds(lambda: [box.run(code) for _ in range(times)]) / times,
                lambda: seconds(lambda: [stock(code) for _ in range(times)]) / times,
                rounds=7,
            )

        overlap = in_turns(lambda: seconds(lambda: box.run(OVERLAP)), overlap_outside, rounds=3)
        rows = [
            ("CPU-bound loop / stock", *beside_stock(LOOP), 1 / 50),
            ("start and first step / bare python", *in_turns(start, bare_python, rounds=21), 4),
            ("preloaded pandas step / cold", *warm_and_cold(), 1 / 5),
            ("8 calls from threads / no sandbox", *overlap, 1.5),
            ("1,000 tool calls / stock", *beside_stock(CALLS), 10),
            ("trivial step / stock", *beside_stock("x = 1", times=50), 15),
            ("slowest of 3 hangs / the 1 s cap", max(hang() for _ in range(3)), 1, 1.1),
        ]
    print(f"{'':36}{'sandbox ms':>12}{'peer ms':>10}{'ratio':>9}{'at most':>9}")
    for name, ours, peer, target in rows:
        verdict = "" if ours / peer <= target else "  missed"
        print(f"{name:36}{ours * 1000:12.2f}{peer * 1000:10.2f}{ours / peer:9.3f}{target:9g}{verdict}")
    return int(any(ours / peer > target for _, ours, peer, target in rows))


if __name__ == "__main__":
    sys.exit(main())
