"""Good runs that look like loops. All finish unaided, but for the few that need `polls`."""

from itertools import count

import pytest
from agent_makers import calling_agent, code_agent, make_tool
from scripted import tool_call

import loudly


def office():
    notes, queue, stock = {}, ["a", "a", "b", "b", "c"], {"fig": 5}
    progress, attempts, pages = count(0, 20), count(1), iter([[1, 2], [3, 4], [5, 6], [7], []])
    states = iter(["queued", "queued", "running", "running", "done"])
    slow_states = iter(["running"] * 5 + ["done"])

    def list_rows(page):
        return list(range(page * 2, page * 2 + 2)) if page < 6 else []

    def next_page():
        return next(pages)

    def percent_done(job):
        return next(progress)

    def job_state(job):
        return next(states)

    def slow_job_state(job):
        return next(slow_states)

    def download(url):
        if next(attempts) % 3:
            raise TimeoutError("timed out")
        return f"contents of {url}"

    def save_note(key, text):
        notes[key] = text
        return "ok"

    def read_note(key):
        return notes.get(key)

    def find_user(name):
        if name != "zoe":
            raise LookupError(f"no user {name}")
        return {"id": 7}

    def search(query):
        return []

    def rate(currency):
        return {"EUR": 1.1, "GBP": 1.3}[currency]

    def pop_message():
        return queue.pop(0) if queue else None

    def sell(item):
        stock[item] -= 1
        return "ok"

    def in_stock(item):
        return stock[item]

    def run_tests():
        return "passed" if notes.get("fix") == "v4" else "1 failed"

    reads = [list_rows, next_page, percent_done, job_state, slow_job_state, download, read_note, find_user]
    return list(map(make_tool, [*reads, search, rate, pop_message, in_stock, run_tests, save_note, sell]))


RETRY = """
for url in {}:
    for attempt in range(3):
        try:
            print(download(url))
            break
        except Exception:
            pass
"""
CODE = {
    "pages by number": ["page = 0\nwhile list_rows(page):\n    page += 1"],
    "pages by a hidden cursor": ["print(next_page())"] * 5,
    "polling a figure": ["while percent_done('j') < 100:\n    pass"],
    "polling a state, a step each": ["print(job_state('j'))"] * 5,
    "polling with a sleep": ["import time\nwhile slow_job_state('j') != 'done':\n    time.sleep(0.001)"],
    "two failures, then success": ["print(download('a'))"] * 3,
    "retries for each of many": [RETRY.format(list("abcdef"))],
    "a read after each write": [f"save_note('k', 'v{n}')\nprint(read_note('k'))" for n in range(6)],
    "an unchanged read between writes": [f"print(rate('EUR'))\nsave_note('k{n}', 'v')" for n in range(6)],
    "a fan-out of writes": ["for n in range(30):\n    save_note(n, 'same')"],
    "a fan-out that finds nothing": ["print([search(f'topic {n}') for n in range(20)])"],
    "a fan-out in which most fail": [
        "for name in list('abcdefgh') + ['zoe']:\n    try:\n        print(find_user(name))\n"
        "    except Exception as error:\n        print(error)"
    ],
    "look-ups for rows of two kinds": ["print([rate(c) for c in 'EUR EUR GBP EUR GBP GBP EUR EUR'.split()])"],
    "draining a queue": ["while pop_message():\n    pass"],
    "the same write until the stock is gone": ["while in_stock('fig'):\n    sell('fig')"],
    "edit and test until it passes": [f"save_note('fix', 'v{n}')\nprint(run_tests())" for n in range(5)],
    "the same code on changing variables": ["n = 0", *["n += 1\nprint(list_rows(n))"] * 5],
}
# The calls alone cannot tell these from a loop: the same read, again and again, with nothing new between.
NEED_POLLS = {
    "one look-up for each row": ["print([n * rate('EUR') for n in range(10)])"],
    "look-ups for rows that alternate": ["print([rate(c) for c in ['EUR', 'GBP'] * 4])"],
    "two look-ups for each row": ["print([n * rate('EUR') / rate('GBP') for n in range(10)])"],
    "polling a slow state, a step each": ["print(slow_job_state('j'))"] * 6,
}
CALLS = {
    "pages": [tool_call("list_rows", page=n) for n in range(7)],
    "polling a figure": [tool_call("percent_done", job="j")] * 6,
    "two failures, then success": [tool_call("download", url=url) for url in "aaabbbccc"],
    "edit and test until it passes": [
        call
        for n in range(5)
        for call in (tool_call("save_note", key="fix", text=f"v{n}"), tool_call("run_tests"))
    ],
}


def assert_finishes(agent, **options):
    assert loudly.watch(agent, **options).run("Go") == 42
    report = loudly.last_run(agent)
    assert report.outcome == "success"
    assert report.tool_calls >= 3
    assert not [finding for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize("name", CODE)
def test_good_code_is_not_stopped(name):
    assert_finishes(code_agent([*CODE[name], "final_answer(42)"], office()))


@pytest.mark.parametrize("name", CALLS)
def test_good_calls_are_not_stopped(name):
    assert_finishes(calling_agent([*CALLS[name], tool_call("final_answer", answer=42)], office()))


@pytest.mark.parametrize("name", NEED_POLLS)
def test_a_strict_stop_of_a_read_that_rightly_repeats_has_a_remedy_that_works(name):
    steps, strict = [*NEED_POLLS[name], "final_answer(42)"], ["no-progress-loop"]
    if len(NEED_POLLS[name]) == 1:
        assert_finishes(code_agent(steps, office()))
    with pytest.raises(loudly.Tripped, match="to `polls`") as stop:
        loudly.watch(code_agent(steps, office()), stop_on=strict).run("Go")
    assert_finishes(code_agent(steps, office()), stop_on=strict, polls=[stop.value.finding.tool])
