"""The Tools and Trends pages agree with their lists, each other and the commands, on both stores."""

import html
import json
import random
import re
import time
from collections import Counter
from urllib.parse import parse_qs, urlencode, urlsplit
from urllib.request import urlopen

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from sample_runs import healthy, looping
from steered_runs import heeded, unheeded
from story import Story

from loudly.cli.main import main
from loudly.importers.reading import read_runs
from loudly.render.text import duration
from loudly.store.opening import open_store
from loudly.trace.cost.bill import dollars
from loudly.trace.events import ModelCall
from loudly.trace.run import Run
from loudly.web.app import create_app
from loudly.web.tools import steps

MONDAY, WEEK = 1_767_571_200, 7 * 86_400
ARM = "compare/shop/3fa9c2/code-agent"
MUNGING = 'total = get_order("A").split("Total: $")[1]'
SILENT_RETRY = "for n in range(3):\n  try:\n    get_price(n)\n  except Exception:\n    pass"


@pytest.fixture(params=["folder", "postgres"])
def location(request, tmp_path):
    return request.getfixturevalue("database_url") if request.param == "postgres" else str(tmp_path / "store")


@pytest.fixture
def store(location):
    return open_store(location)


@pytest.fixture
def site(serve, store):
    return serve(create_app(store))


@pytest.fixture
def command(location, capsys):
    def run(*words):
        assert main([*words, "--store", location, "--format", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def get(address):
    with urlopen(address) as response:
        return response.read().decode()


def placed(run, run_id, week, **start):
    first, *rest = (replace(e, time=None if week is None else MONDAY + week * WEEK) for e in run.events)
    return Run([replace(first, run_id=run_id, **start), *rest])


def order_run(munges):
    story = Story(tools=["get_order"]).step(MUNGING if munges else 'print(get_order("A"))')
    return story.call("get_order", "Order A Total: $5", id="A").end("5").answer("5").build.finish()


def random_run(chance):
    story = Story(tools=["get_order", "get_price"], lacks=chance.choice([(), (), (), ("tool-calls",)]))
    tokens, text = (
        chance.choice([None, 90, 1234]),
        "Order A Total: $5" + " more" * chance.randrange(1500, 2500),
    )
    for _ in range(chance.randint(1, 3)):
        match chance.choice([0, 1, 2, 2, 3, 4]):
            case 0:
                story.step(MUNGING, tokens=tokens).call("get_order", text, id="A").end("5")
            case 1:
                story.step(SILENT_RETRY, tokens=tokens)
                for n in range(3):
                    story.call("get_price", chance.choice([2.5, TimeoutError("busy")]), item=n)
                story.end()
            case 2:
                for n, order in enumerate("BCBC"):
                    story.step(f"print(get_order({order!r}))", tokens=tokens)
                    story.call("get_order", order + text, id=order).end(f"{n}{text}")
            case 3:
                for _ in range(3):
                    story.step("get_price(0)", tokens=tokens).call("get_price", "Error: no", item=0).end("no")
            case _:
                story.step("get_price(9)").build.tool_call("get_price", {"item": 9})
                story.end()
    run = story.answer("5").build.finish()
    model = chance.choice(["gpt-4o", "unpriced"])
    return Run([priced(e, model) if isinstance(e, ModelCall) and e.tokens else e for e in run.events])


def priced(call, model):
    return replace(call, model=model, output_tokens=10)


def amounts_in(text):
    found = Counter()
    for part in filter(None, text.split(", ")):
        number, _, noun = part.replace(",", "").partition(" ")
        if number.startswith("$"):
            found["microdollar"] += round(float(number[1:]) * 1e6)
        else:
            found[noun.removesuffix("s")] += int(number)
    return found


def add_up(site, link):
    """Every line of every page of a list, as a reader would."""
    total, runs = Counter(), []
    while link:
        text = get(site + html.unescape(link))
        lines = sum(map(amounts_in, re.findall(r'<span class="amounts[^>]*>(.*?)</span>', text)), Counter())
        own = re.findall(r'<h2><a href="/runs/([^"]+)"', text)
        stated = re.search(r'<strong class="total">(.*?)</strong>', text)
        assert amounts_in(stated[1] if stated else "") == lines + Counter(run=len(own))
        total, runs = total + lines, runs + own
        link = (older := re.search(r'rel="next" href="([^"]+)"', text)) and older[1]
    assert len(runs) == len(set(runs))
    return total + Counter(run=len(runs))


def whole(text):
    return int(re.match(r"[\d,]+", text)[0].replace(",", ""))


def check_table(site, text):
    """Returns the columns in which it met a figure."""
    met = set()
    for row in re.findall(r'<tr><th scope="row">.*?</tr>', text, re.DOTALL):
        cells = re.findall(r'<td class="figure"><(?:a href="([^"]+)"|span[^>]*)>(.*?)</', row)
        lists = {link: add_up(site, link) for link in {link for link, _ in cells if link}}
        calls = lists.get(cells[0][0])
        nouns = ("run", "run", "call", "errors", "hidden failure", "size", "refetched call", "wasted token")
        for noun, (link, shown) in zip(nouns, cells, strict=True):
            if not link:
                continue
            met.add(noun)
            listed = lists[link]
            if noun == "errors":
                rate = listed["failed call"] / (calls["call"] - calls["unanswered call"])
                assert html.unescape(shown) == f"{rate:.0%}".replace("0%", "<1%", f"{rate:.0%}" == "0%")
            elif noun == "size":
                assert whole(shown) == round(listed["character"] / listed["measured result"])
            else:
                assert whole(shown) == listed[noun], (link, shown)
            if "$" in shown:
                met.add("cost")
                assert shown.endswith(dollars(listed["microdollar"] / 1e6) + ")")
    return met


def check_habits(site, text):
    for card in re.findall(r"<article.*?</article>", text, re.DOTALL):
        said = re.search(r"<h3>(.*?)</h3>", card, re.DOTALL)[1]
        listed = add_up(site, re.search(r'href="(/tools/steps[^"]+)"', card)[1])
        costs = [f"{listed['occurrence']:,} times"] if listed["occurrence"] > listed["run"] else []
        costs += [f"{listed['wasted token']:,} token"] if listed["wasted token"] else []
        costs += [dollars(listed["microdollar"] / 1e6)] if listed["microdollar"] else []
        costs += [duration(listed["m"] / 1000)] if listed["m"] else []
        assert all(part in said for part in (f"In {listed['run']:,} of", *costs)), (said, listed)


@pytest.mark.parametrize("seed", [1, 2])
def test_every_figure_adds_up_from_its_list(site, store, seed, monkeypatch):
    monkeypatch.setattr(steps, "RUNS_A_PAGE", 7)
    chance = random.Random(seed)
    for n in range(24):
        where = {"job": chance.choice(["shop", "shop", "desk", ARM])}
        where["tags"] = {"loudly.trial": "review"} if chance.random() < 0.15 else {}
        store.add(placed(random_run(chance), f"r{n}", chance.choice([None, 0, 1, 1, 3]), **where))
    met = set()
    for query in ("", "trials=1", "job=shop&since=2026-01-12", "until=2026-01-14"):
        text = get(f"{site}/tools?{query}")
        met |= check_table(site, text)
        check_habits(site, text)
    assert met == {
        "run",
        "call",
        "errors",
        "hidden failure",
        "size",
        "refetched call",
        "wasted token",
        "cost",
    }


def test_figures_of_real_runs_add_up(serve, shared_data):
    store = open_store()
    for folder in ("smolagents-console", "smolagents-dumps", "otlp", "code-agent-hotpot", "langsmith"):
        for path in sorted(filter(lambda path: path.is_file(), (shared_data / folder).rglob("*")))[:6]:
            for run in list(read_runs(path))[:10]:
                store.add(run)
    site = serve(create_app(store))
    text = get(f"{site}/tools")
    assert check_table(site, text) >= {"run", "call", "size"}
    check_habits(site, text)


def test_nudges_add_up(site, store):
    for run in (heeded(), heeded(), unheeded()):
        store.add(run)
    link, said = re.search(r'<a href="([^"]+)">(It led to.*?)</a>', get(f"{site}/tools")).groups()
    assert said == "It led to 3 nudges (2 heeded, 1 not heeded)."
    assert add_up(site, link) == {"run": 3, "nudge": 3, "heeded": 2, "not heeded": 1}


def test_a_jobs_verdict_is_the_same_on_every_page_and_command(site, store, command):
    runs = {True: order_run(True), False: order_run(False)}
    for week, hits in ((20, 3), (30, 11)):
        for n in range(20):
            store.add(placed(runs[n < hits], f"shop{week}-{n}", week, job="shop"))
    alone = command("trend")["overall"]["verdict"]
    assert alone["verdict"] == "worsening"
    # Older runs of other jobs, and newer ones that push the job's first week out of view.
    for week in (0, 1, 2, 3, 4, 35):
        store.add(placed(runs[False], f"other{week}", week, job=f"other{week}"))
    for weeks in ("11", "12", "40", "520"):
        by_job = {series["job"]: series for series in command("trend", "--weeks", weeks)["jobs"]}
        own = command("trend", "--weeks", weeks, "--job", "shop")["overall"]
        assert by_job["shop"]["verdict"] == own["verdict"] == alone
        assert f'title="{alone["reason"]}">worsening' in get(f"{site}/trends?weeks={weeks}")
        assert f"Worsening: {alone['reason']}" in get(f"{site}/trends?weeks={weeks}&job=shop")


@pytest.mark.parametrize("zone", ["UTC0", "EAST-13", "WEST+11"])
def test_a_date_stands_for_the_same_week_in_pages_and_commands(site, store, command, zone):
    for week, hits in ((0, 9), (1, 3), (2, 11), (3, 0)):
        for n in range(20):
            store.add(placed(order_run(n < hits), f"r{week}-{n}", week + n % 7 / 7, job="shop"))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", zone)
            time.tzset()
            for until in ("2026-01-19", "2026-01-25"):
                dates, query = ("--since=2026-01-12", f"--until={until}"), f"since=2026-01-12&until={until}"
                for flags in (dates, (*dates, "--tool=get_order")):
                    found, tools = command("trend", *flags)["overall"], command("tools", *flags)
                    assert (found["runs"], tools["runs"]) == ([20, 20], 40)
                    assert f"Worsening: {found['verdict']['reason']}" in get(f"{site}/trends?{query}")
    finally:
        time.tzset()


def test_trials_are_left_out_unless_asked(site, store, command, page):
    store.add(placed(healthy(), "daily", 0, job="shop"))
    store.add(placed(looping(), "compared", 0, job=ARM))
    store.add(placed(looping(times=4), "reviewed", 0, job="shop", tags={"loudly.trial": "review"}))
    asked = {
        (): (1, 2),
        ("--trials",): (3, 0),
        ("--job", "shop"): (1, 1),
        ("--job", ARM): (1, 0),
        ("--tag", "loudly.trial"): (1, 0),
        ("--tool", "save_note"): (1, 2),
        ("daily", "compared"): (1, 1),
        ("compared",): (1, 0),
    }
    for words, (counted, left_out) in asked.items():
        tools, trend = command("tools", *words), command("trend", *words)
        assert (tools["runs"], tools["trials_left_out"]) == (counted, left_out), words
        assert (trend["overall"]["runs"], trend["trials_left_out"]) == ([counted], left_out), words
    assert (store.count(), store.jobs()) == (3, [ARM, "shop"])
    for path in ("trends", "tools"):
        page.goto(f"{site}/{path}")
        expect(page.locator("main")).to_contain_text("Left out: 2 trials")
    page.get_by_label("Trials").select_option("Counted")
    page.get_by_role("button", name="Show").click()
    page.locator(".ranking").get_by_role("link", name="8", exact=True).click()
    expect(page.locator(".total")).to_have_text("3 runs, 8 calls, 7 failed calls")
    assert parse_qs(urlsplit(page.url).query)["trials"] == ["1"]
    assert "Left out:" not in get(f"{site}/tools?{urlencode({'job': ARM})}")
    store.delete(["compared", "reviewed"])
    assert (command("tools", "--trials")["runs"], store.jobs()) == (1, ["shop"])


def test_the_trend_shows_success_tokens_cost_and_time(site, store, location, command, page, capsys):
    def lasting(run, seconds, **end):
        return Run([*run.events[:-1], replace(run.events[-1], time=run.start.time + seconds, **end)])

    store.add(lasting(placed(healthy(), "a", 0, cost=0.5), 2))
    store.add(lasting(placed(looping(), "b", 0), 4, outcome="crashed"))
    untold = Story().step("print(1)", tokens=None).end("1").build.finish()
    store.add(
        Run([replace(untold.start, run_id="c", job="notes", time=MONDAY + 2 * WEEK), *untold.events[1:]])
    )
    found = command("trend")["overall"]["measures"]
    assert {name: (measure["per_run"], measure["known_runs"]) for name, measure in found.items()} == {
        "success": ([0.5, None, None], [2, 0, 0]),
        "tokens": ([200, None, None], [2, 0, 0]),
        "cost": ([0.5, None, None], [1, 0, 0]),
        "seconds": ([3, None, None], [2, 0, 0]),
    }
    main(["trend", "--store", location])
    terminal = " ".join(capsys.readouterr().out.split())
    page.goto(f"{site}/trends")
    expect(page.get_by_role("group", name="cost per run")).to_contain_text("~$0.50, known for 1 of 2 runs")
    page.get_by_text("The same figures as a table").click()
    table = " ".join(page.locator(".figures").inner_text().split())
    for row in (
        "succeed 50% - ?",
        "tokens per run 200 - ?",
        "cost per run ~$0.50 - ?",
        "time per run 3.0 s - ?",
    ):
        assert row in terminal
        assert row in table


def test_a_long_chart_with_no_figure_says_that_they_are_unknown(site, store, page):
    for week in (0, 9):
        store.add(placed(healthy(), f"r{week}", week))
    page.goto(f"{site}/trends")
    expect(page.get_by_role("group", name="cost per run").get_by_text("?", exact=True)).to_have_count(2)


@pytest.mark.parametrize(
    "asked",
    ["/?page=0", "tools?trials=yes", "tools/steps?page=x", "trends?unit=x", "reviews?page=-1", "diff?q=--"],
)
def test_every_page_says_what_it_refuses(site, page, asked):
    assert page.goto(f"{site}/{asked.lstrip('/')}").status == 400
    expect(page.get_by_role("alert")).to_contain_text(f"not '{asked.partition('=')[2]}'")


def test_the_trends_later_half_is_named_where_no_run_has_code(store, command):
    chat = Story().step().call("fetch", "x").end().answer("Done.").build.finish()
    for week in range(3):
        store.add(placed(chat, f"r{week}", week))
    found = command("trend")
    assert (found["later_from"], found["overall"]["later_from_by_job"]) == ("2026-01-12", {})
