"""Agent processes for test_fleet.py, forked so that smolagents is imported once. Arguments: servers."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

AGENTS = 20


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def work(number, server):
    """Three runs. The second stands still in the middle until the file `outage` is there."""

    def run(phase):
        def fetch(item):
            if phase == "during" and len(tool.calls) == 2:
                Path(f"midway-{number}").touch()
                wait_for(Path("outage").exists, "the outage")
            return f"{item} costs 7"

        tool = make_tool(fetch)
        looping = ["print(fetch('fig'))"]
        healthy = [*looping, "print(fetch('plum'))", "final_answer(14)"]
        munging = [*looping, "price = fetch('plum').split('costs ')[1]", "final_answer(price)"]
        agent = code_agent((healthy, looping, munging)[number % 3], [tool])
        with suppress(loudly.Tripped):
            watch(agent, job=f"{phase}-{number}", send=server).run("What does the fruit cost?")
        Path(f"{phase}-{number}").touch()

    run("before")
    run("during")
    wait_for(Path("recovered").exists, "the database")
    run("after")
    wait_for(Path("leave").exists, "the end")


if __name__ == "__main__":
    from agent_makers import code_agent, make_tool

    import loudly
    from loudly import watch

    servers = sys.argv[1:]
    for number in range(AGENTS):
        if os.fork() == 0:
            work(number, servers[number % len(servers)])
            sys.exit()
    sys.exit(sum(os.wait()[1] != 0 for _ in range(AGENTS)))
