from playwright.sync_api import expect
from steered_runs import answered_after_stop, heeded

HTML = "Error: <script>alert(1)</script>"


def test_a_runs_page_leads_to_its_nudge(page, site):
    page.goto(f"{site}/runs/{heeded(failure=HTML).id}?step=1")
    expect(page.locator("#outline")).to_contain_text("(nudged by no-progress-loop)")
    page.get_by_role("link", name="nudged at step 3 by no-progress-loop: heeded").click()
    expect(page.locator("#step-3 h3.warning")).to_have_text("nudged by no-progress-loop, heeded")
    expect(page.locator("#step-3 section", has_text="[loudly]")).to_contain_text(HTML)


def test_a_closing_answer_is_named_as_one(page, site):
    page.goto(f"{site}/runs/{answered_after_stop().id}")
    expect(page.locator("#asked-2 h2")).to_have_text("Closing answer, after the stop")
    expect(page.locator("#nudges")).to_contain_text("not heeded")


def test_the_tools_page_counts_nudges(page, site):
    heeded(), answered_after_stop()
    page.goto(f"{site}/tools")
    expect(page.locator("section.tool")).to_contain_text("It led to 2 nudges (1 heeded, 1 not heeded).")
