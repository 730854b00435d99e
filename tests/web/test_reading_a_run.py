"""Moving through a run's page, and watching a live one."""

import pytest
from conversations import booking
from playwright.sync_api import expect
from story import Story

import loudly
from loudly.cli.main import main
from loudly.store.opening import open_store

# A loaded machine polls slowly.
PATIENT = {"timeout": 30_000}


def counting(steps):
    story = Story()
    for number in range(steps):
        story.step(f"print({number})").end(str(number))
    return open_store().add(story.answer("done").build.finish()).id


def at_step(page, number):
    expect(page.locator(".step h2")).to_have_text(f"Step {number}", **PATIENT)


def test_messages_stand_in_their_place_and_a_result_is_shown_once(site, page, tmp_path):
    run_id = open_store().add(booking()).id
    page.goto(f"{site}/runs/{run_id}")
    page.locator("#outline").get_by_role("link", name="Seat 4A").click()
    at_step(page, 2)
    expect(page.locator(".step > section").first).to_contain_text("Seat 4A, please.")
    expect(page.locator("#outline [aria-current]")).to_have_count(1)
    assert (
        page.inner_text(".step").count('\n      "flight": "HAT0"')
        == page.inner_text(".step").count("HAT0")
        == 1
    )
    assert main(["export", "--output", "run.html"]) == 0
    page.goto((tmp_path / "run.html").as_uri())
    text = " ".join(page.locator(".step").all_inner_texts())
    places = [text.index(said) for said in ("Which seat?", "Seat 4A", "HAT0", "It is booked.", "Thank you.")]
    assert places == sorted(places)
    assert "Outside the steps" not in text


def test_keys_lose_no_press_reload_nothing_and_leave_back_alone(site, page):
    address = f"{site}/runs/{counting(100)}"
    page.goto(site)
    page.goto(address)
    page.evaluate("window.kept = true")
    page.keyboard.type("kk" + "j" * 75 + "kkk" + "j")
    expect(page).to_have_url(f"{address}?step=74#steps", **PATIENT)
    page.get_by_role("link", name="Next").click()
    at_step(page, 75)
    expect(page.locator("#outline [aria-current] .number")).to_have_text("75")
    assert page.evaluate("window.kept")
    page.locator("#outline").get_by_role("link", name="print(70)").click()
    at_step(page, 71)
    page.go_back()
    at_step(page, 75)
    page.go_back()
    expect(page).to_have_url(f"{site}/")


def test_back_over_a_link_within_the_page_shows_the_step_of_its_address(site, page):
    page.goto(f"{site}/runs/{counting(3)}?step=1")
    page.get_by_role("link", name="Step 1", exact=True).click()
    page.keyboard.press("j")
    at_step(page, 2)
    page.go_back()
    at_step(page, 1)


def test_steps_are_links_without_javascript(site, browser):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(f"{site}/runs/{counting(3)}")
        page.get_by_role("link", name="Next").click()
        at_step(page, 2)


def test_a_live_page_follows_until_the_reader_moves(site, page):
    with loudly.AgentTrace("live") as trace:
        echo = trace.tool(lambda number: "line\n" * 80 + str(number))

        def step(number):
            trace.log("model", tokens=10)
            echo(number)

        step(1)
        page.goto(f"{site}/runs/{trace.run_id}")
        step(2)
        at_step(page, 2)
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        assert page.evaluate("scrollY") > 100
        expect(page.locator("#state")).to_be_in_viewport()
        expect(page.locator("#state")).to_contain_text("running")
        expect(page.locator("#clock")).not_to_have_text(page.inner_text("#clock"), **PATIENT)
        page.keyboard.press("k")
        at_step(page, 1)
        step(3)
        expect(page.locator("#state")).to_contain_text("3 steps", **PATIENT)
        at_step(page, 1)
        page.get_by_role("button", name="Follow the run").click()
        at_step(page, 3)
        step(4)
    expect(page.locator("#said")).to_have_text("The run has ended.", **PATIENT)
    at_step(page, 4)
    expect(page.locator("#state")).not_to_contain_text("running")


@pytest.mark.parametrize(("before", "clicks"), [(60, 1), (300, 2)])
def test_a_running_step_that_is_opened_goes_on_and_lists_each_call_once(site, page, before, clicks):
    with loudly.AgentTrace("live") as trace:
        echo = trace.tool(lambda number: f"item {number}")
        trace.log("model", tokens=10)
        for number in range(before + 40):
            echo(number)
            if number == before:
                page.goto(f"{site}/runs/{trace.run_id}")
            elif number == before + 20:
                for click in range(clicks):
                    expect(page.locator(".call").nth(200 * click)).to_be_attached(**PATIENT)
                    page.locator(".gap").click()
                expect(page.locator(".gap")).to_have_count(0, **PATIENT)
        results = page.locator(".call dd:last-child")
        expect(results).to_have_text([f"item {number}" for number in range(before + 40)], **PATIENT)
