import re
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import pytest
import requests
from playwright.sync_api import expect
from story import Story

from loudly.store.admission import with_start
from loudly.store.opening import open_store
from loudly.web.app import create_app
from loudly.web.runs_page import PAGE_SIZE

NIGHT = datetime(2026, 1, 5, 23, 30).timestamp()
HOSTILE = '"><script>alert(1)</script><img src=x onerror=alert(2)>'


def add(run_id, *, task="Price it.", job="shop", time=NIGHT, loops=False, result="nothing"):
    story = Story(task=task)
    for _ in range(3 if loops else 1):
        story.step("print(find('a'))").call("find", result, key="a").end("nothing")
    open_store().add(with_start(story.answer("3").build.finish(), run_id=run_id, job=job, time=time))


def listed(address):
    return re.findall(r'href="/runs/([^"]+)"', requests.get(address).text)


def test_an_empty_store_names_the_command_that_fills_it(site):
    assert "loudly demo" in requests.get(site).text


def test_filters(site):
    add("odd", task="Mend the roof.", job="house", loops=True)
    add("fine", time=NIGHT + 3600)
    for query, expected in {
        "q=&job=": ["fine", "odd"],
        "q=ROOF": ["odd"],
        "job=shop": ["fine"],
        "rule=no-progress-loop&tool=find": ["odd"],
        "outcome=crashed": [],
        "until=2026-01-05": ["odd"],
        "since=2026-01-06": ["fine"],
        "until=2026-01-05T23:00": [],
        "page=2": [],
    }.items():
        assert listed(f"{site}/?{query}") == expected, query


def test_a_bad_parameter_is_named(site):
    for (
        query
    ) in "page=0 page=x outcome=bad rule=bad since=x until=9999-12-31 q=! habit=x job=a&job=b".split():  # noqa: SIM905
        response = requests.get(f"{site}/?{query}")
        assert response.status_code == 400, query
        assert re.search(rf"alert\">[^<]*\b{query.partition('=')[0]}\b", response.text), query


def test_a_damaged_run_is_mentioned(site):
    add("fine")
    Path(open_store().location, "runs", "broken.jsonl").write_text("not a run\n")
    assert "broken.jsonl" in requests.get(site).text
    assert listed(site) == ["fine"]


@pytest.mark.parametrize("prefix, expected", [("ab", ["ab"]), ("a", ["ab", "abc"]), ("../runs/ab", [])])
def test_a_whole_id_matches_only_itself(prefix, expected):
    add("ab")
    add("abc")
    assert open_store().matching(prefix) == expected


def test_last_nights_odd_run_is_one_click_away_behind_a_page_of_good_ones(site, page):
    add("odd", task=HOSTILE, job=HOSTILE, loops=True)
    for n in range(PAGE_SIZE):
        add(f"fine-{n}", time=NIGHT + 3600 + n)
    page.goto(site)
    assert page.locator("tr.error").count() == 0
    page.get_by_role("link", name="1 no-progress-loop").click()
    assert page.locator("tr.error a").inner_text() == HOSTILE
    page.goto(site)
    page.get_by_label("Search").fill("3")
    page.get_by_role("button", name="Filter").click()
    page.get_by_role("link", name="Older").click()
    page.wait_for_url(f"{site}/?q=3&page=2")
    assert page.locator("tbody a").get_attribute("href") == "/runs/odd"
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_names_in_a_finding_are_set_as_code(site):
    add("odd", loops=True)
    add("fine")
    for address in ("/", "/diff?a=odd&b=fine"):
        text = requests.get(site + address).text
        assert "<code>find" in text and "`" not in text, address


@pytest.fixture(params=["folder", "postgres"])
def any_site(request, serve, monkeypatch):
    """On each kind of store, which `add` then fills."""
    if request.param == "postgres":
        monkeypatch.setenv("LOUDLY_STORE", request.getfixturevalue("database_url"))
    return serve(create_app(open_store()))


def test_a_word_of_a_result_finds_its_run_and_undated_ones_are_counted(any_site, page):
    add("dated", result="Ask zoë@example.com")
    add("undated", result="Ask zoë@example.com", time=None)
    add("other", time=None)
    page.goto(f"{any_site}/?utm_source=mail&utm_source=chat")
    page.get_by_label("Search").fill("Zoe@example.com")
    page.get_by_label("Since").fill("2026-01-01")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("The dates leave out 1 run with no known time.")).to_be_visible()
    assert listed(page.url) == ["dated"]
    for other in ("tools", "tools/steps", "trends"):
        assert "2 runs with no known time" in requests.get(f"{any_site}/{other}?since=2026-01-01").text
    page.get_by_role("link", name="Drop the dates").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    assert (listed(f"{any_site}/?since=9000w"), listed(f"{any_site}/?since=1s")) == (["dated"], [])


def test_a_bad_filter_keeps_the_form(site, page):
    add("fine")
    asked = urlencode({"q": "price", "job": "shop", "since": "2026-13-45", "outcome": HOSTILE})
    assert page.goto(f"{site}/?{asked}").status == 400
    outcome, since = page.get_by_role("alert").all_inner_texts()
    assert HOSTILE in outcome and "2026-13-45" in since
    assert page.get_by_label("Since").input_value() == "2026-13-45"
    page.get_by_label("Since").fill("2026-01-01")
    page.get_by_label("Outcome").select_option("")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    assert "q=price&job=shop" in page.url


@pytest.mark.parametrize(
    "address", ["tools?since=x", "trends?weeks=0", "trends?since=2026-02-02&until=2026-01-01"]
)
def test_other_pages_keep_their_forms_too(site, page, address):
    add("fine")
    assert page.goto(f"{site}/{address}&job=shop&utm_source=x").status == 400
    assert "must be" in page.get_by_role("alert").inner_text()
    assert page.locator("select[name=job]").input_value() == "shop"


def test_every_page_takes_last_and_passes_over_unknown_parameters(any_site):
    assert requests.get(f"{any_site}/runs/last").status_code == 404
    add("new", time=NIGHT + 1)
    add("old", task="Another task.")
    for rest in ("?step=1", "/review?step=1", "/evidence?", "/text?part=0"):
        response = requests.get(f"{any_site}/runs/last{rest}&utm_source=x")
        assert (response.status_code, response.url) == (200, f"{any_site}/runs/new{rest}&utm_source=x")
    assert 'href="/runs/new' in requests.get(f"{any_site}/diff?a=old&b=last").text
    for address in ("", "tools", "tools/steps", "trends", "reviews", "diff"):
        assert requests.get(f"{any_site}/{address}?utm_source=x").status_code == 200
    assert 'role="alert"' in requests.get(f"{any_site}/reviews?kind=x").text
