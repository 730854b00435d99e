import re
import subprocess
import sys
from datetime import UTC, datetime
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from story import Story

import loudly
from loudly.cli.main import main
from loudly.render.text import code_lines
from loudly.rules.stored_run import check_run
from loudly.store.opening import open_store
from loudly.studies.writeups import Writeup, save
from loudly.trace.findings import Finding
from loudly.web.run import view as run_view
from loudly.web.run.highlight import highlighted

HTML = "</pre></style><script>alert(1)</script><img src=x onerror=alert(2)>é"


def stored(story):
    return open_store().add(story.build.finish()).id


def get(address):
    with urlopen(address) as response:
        return response.read().decode()


def munging():
    story = Story(tools=["get_order"]).step("print(1)").end("1")
    story.step('order = get_order("A")\ntotal = order.split("Total: $")[1]')
    story.call("get_order", "Total: $7", id="A").end().step("final_answer(total)").end()
    return story.answer("7")


def markup():
    story = Story(task=HTML, tools=[HTML]).step(f"x = {HTML!r}", reply=HTML)
    story.call(HTML, "line\n" * 50 + HTML + "the end", **{HTML: HTML}).call(HTML, ValueError(HTML))
    return story.end(HTML).step(reply=HTML).end(error=HTML).answer(HTML)


@given(st.text("ab '\"#\\\n\r\t\f(){}f1é\ufeff"), st.integers(0, 9), st.integers(0, 9))
def test_highlighting_keeps_every_character_and_marks_just_the_spot(code, start, end):
    finding = Finding(rule="r", severity="error", message="", help="", line=1, columns=(start, end))
    lines = highlighted(code, [finding])
    source = code_lines(code.rstrip())
    assert ["".join(piece.text for piece in line.pieces) for line in lines] == source
    assert "".join(piece.text for piece in lines[0].pieces if piece.severity) == source[0][start:end]


def test_a_failed_run_is_found_from_the_list_and_its_finding_reached(site, page):
    stored(munging())
    with pytest.raises(loudly.Tripped) as trip, loudly.AgentTrace("notes") as trace:
        keep = trace.tool(lambda text: "Error: disk full")
        for _ in range(5):
            trace.log("model", tokens=10)
            keep("milk")
    page.goto(f"{site}/?outcome=stopped")
    page.locator(f"a[href^='/runs/{trip.value.run_id}']").first.click()
    expect(page.locator(".outcome")).to_contain_text("stopped by no-progress-loop")
    page.locator("#verdict").get_by_role("link", name="step 3").click()
    expect(page.locator(".step :target")).to_contain_text("no-progress-loop")
    expect(page.locator(".call.error")).to_contain_text("disk full")
    expect(page.locator("#outline")).to_contain_text("the same, 2 more times")


def test_the_spot_is_underlined_keys_move_and_the_evidence_is_copied(site, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(f"{site}/runs/{stored(munging())}")
    assert 'split("Total: $")' in "".join(page.locator(".code mark").all_inner_texts())
    for key, number in ("j3", "k2", "k1"):
        page.keyboard.press(key)
        expect(page.locator(".step h2")).to_have_text(f"Step {number}")
    page.get_by_role("button", name="Copy the evidence").click()
    expect(page.locator("#said")).to_have_text("Copied.")
    assert "output-munging (warning, step 2)" in page.evaluate("navigator.clipboard.readText()")


def test_a_live_run_is_followed_and_the_reader_keeps_their_place(site, page):
    with loudly.AgentTrace("live") as trace:
        echo = trace.tool(lambda number: "line\n" * 80 + f"end of {number}")
        trace.log("model", tokens=10)
        echo(1)
        page.goto(f"{site}/runs/{trace.run_id}")
        expect(page.locator(".outcome")).to_contain_text("running")
        page.get_by_role("link", name="Show all").click()
        expect(page.locator(".step")).to_contain_text("end of 1")
        page.evaluate("scrollTo(0, 500)")
        place = page.locator(".call").first.bounding_box()["y"]
        echo(2)
        trace.log("model", tokens=10)
        trace.log("answer", text="Two lines.")
    expect(page.locator("#said")).to_have_text("The run has ended.")
    expect(page.locator("#verdict")).to_contain_text("Two lines.")
    expect(page.locator("#outline a")).to_have_count(2)
    expect(page.locator(".call")).to_have_count(2)
    expect(page.locator(".step")).to_contain_text("end of 1")
    assert page.locator(".call").first.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_a_crashed_run_says_so_and_its_last_call_is_in_doubt(site):
    script = "import os, loudly; loudly.AgentTrace('job').tool(lambda: os._exit(0))()"
    subprocess.run([sys.executable, "-c", script], check=True)
    text = get(f"{site}/runs/{open_store().ids()[0]}")
    assert "This run crashed" in text
    assert ">in doubt<" in text


def test_markup_stays_text_on_the_page_and_in_the_export(site, page, tmp_path):
    run_id = stored(markup())
    assert main(["export", run_id, "--format", "html", "--output", "run.html"]) == 0
    for address in (f"{site}/runs/{run_id}?step=1", (tmp_path / "run.html").as_uri()):
        page.goto(address)
        page.locator(".call").get_by_text("Show all").click()
        expect(page.locator(".call").first).to_contain_text(HTML + "the end", use_inner_text=True)
        expect(page.locator("main img, main script")).to_have_count(0)
    expect(page.locator(".step")).to_have_count(2)
    expect(page.locator(".run-steps")).to_have_css("display", "grid")
    expect(page.locator("script, link, [src]")).to_have_count(0)
    links = page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href'))")
    assert links
    assert all(link.startswith("#") and page.locator(link).count() == 1 for link in links)


def test_a_finding_points_to_a_lesson_written_since_the_page_was_opened(site):
    address = f"{site}/runs/{stored(munging())}"
    assert "Lesson:" not in get(address)
    kinds = {"rules": ("output-munging",), "tools": ("get_order",)}
    date, body = datetime(2026, 1, 5, tzinfo=UTC), "## Lesson\nReturn a dict."
    save(
        Writeup(
            kind="review",
            slug="orders",
            title="T",
            author="A",
            date=date,
            job="j",
            verdict="fail",
            body=body,
            **kinds,
        )
    )
    assert '<a href="/reviews/orders">Return a dict.</a>' in get(address)


def test_an_export_takes_one_run(capsys):
    first, second = stored(munging()), stored(markup())
    assert main(["export", first, second, "--format", "html"]) == 2
    said = capsys.readouterr()
    assert (said.out, "takes one run" in said.err) == ("", True)


def test_a_step_with_many_calls_loads_them_when_opened(site, page):
    story = Story(tools=["look"]).step("sweep()")
    for number in range(300):
        story.call("look", ValueError("no") if number == 100 else f"item {number}", n=number)
    page.goto(f"{site}/runs/{stored(story.end())}")
    assert page.locator(".call").count() < 40
    expect(page.locator(".gap")).to_contain_text("1 failed")
    page.locator(".gap").click()
    expect(page.locator(".call.error")).to_have_count(1)
    page.locator(".gap").click()
    expect(page.locator(".call")).to_have_count(300)


def test_a_long_run_is_windowed_read_once_and_not_checked_again(site, monkeypatch):
    story = munging()
    for number in range(300):
        story.step(f"print({number})").end(str(number))
    run, store = story.build.finish(), open_store()
    run.start.time = 1_700_000_000.123456
    run_id = store.add(run).id
    assert run_view._indexed_report(store, store.read(run_id)) == check_run(store.read(run_id))
    monkeypatch.delattr(run_view, "check_run")
    get(f"{site}/runs/{run_id}")
    monkeypatch.delattr(type(store), "read")
    text = get(f"{site}/runs/{run_id}?step=150")
    assert len(re.findall('<li class="depth', text)) == 62
    assert "119 earlier steps" in text


@pytest.mark.parametrize(
    ("rest", "status"),
    [("x", 404), ("?step=9", 404), ("?step=a", 400), ("/text?event=999&part=0", 404), ("/events", 400)],
)
def test_a_wrong_address_is_refused(site, rest, status):
    with pytest.raises(HTTPError) as refusal:
        get(f"{site}/runs/{stored(munging())}{rest}")
    with refusal.value as response:
        assert response.code == status


def test_a_folded_reply_shows_its_thought_and_not_its_code_again(site):
    run = stored(
        Story().step("print(1)", reply="Count first.\n<code>\nprint(1)\n</code>").end("1").answer("1")
    )
    assert re.search(r"<summary>model[^<]* Count first\.</summary>", get(f"{site}/runs/{run}?step=1"))


def test_the_verdict_of_a_review_has_no_empty_section(site):
    text = get(f"{site}/runs/{stored(munging())}/review?step=0")
    assert "The whole run" in text and "Outside the steps" not in text
