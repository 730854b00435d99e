"""No review is lost: to a restart, a kill, another reviewer, another tab or a fault."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect
from story import Story

from loudly.cli.main import main
from loudly.store.opening import open_store
from loudly.studies.writeups import load_all
from loudly.web.app import create_app

expect.set_options(timeout=30_000)


def munging_run():
    story = Story(task="What does a mango cost?", tools=["get_label"])
    story.step('price = get_label("mango").split("$")[1]').call("get_label", "$7.25", fruit="mango").end()
    story.step("final_answer(price)").end().answer("7.25")
    return story.build.finish()


@pytest.fixture
def run():
    return open_store().add(munging_run())


@pytest.fixture
def launch():
    """Call it with the arguments of `loudly serve`, for its process and address."""

    def start(*arguments, port=0):
        command = [sys.executable, "-m", "loudly", "serve", "--port", str(port), *arguments]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process, process.stdout.readline().split()[-1].rstrip("/")

    with ExitStack() as stack:
        yield start


@pytest.fixture
def other(browser):
    """A tab in another person's browser."""
    with browser.new_context() as context:
        yield context.new_page()


def press(tab, name):
    with tab.expect_navigation():
        tab.get_by_role("button", name=name, exact=True).click()


def begin(tab, site, run, note):
    tab.goto(f"{site}/runs/{run.id}/review")
    tab.fill("#note", note)


def finish(tab, verdict="right", author="Ann"):
    tab.check(f"[value={verdict}]")
    tab.fill("#author", author)
    press(tab, "Save the review")


def is_kept(tab):
    expect(tab.locator("#kept")).to_contain_text("Your draft is kept")


def port_of(site):
    return site.rpartition(":")[2]


@pytest.mark.parametrize(("ending", "of_a_file"), [("terminate", False), ("kill", False), ("kill", True)])
def test_a_draft_outlives_its_server(launch, page, run, ending, of_a_file):
    sources = [str(open_store().path(run.id).rename("trace.jsonl"))] if of_a_file else []
    process, site = launch(*sources)
    begin(page, site, run, "The label is the API.")
    page.get_by_label("False alarm").check()
    press(page, "Verdict")
    getattr(process, ending)()
    process.wait()
    launch(*sources, port=port_of(site))
    page.reload()
    finish(page)
    assert "The review is saved" in page.get_by_role("status").inner_text()
    [saved] = load_all().writeups
    assert "The label is the API." in saved.body
    assert (saved.rules, saved.meta["false_alarms"]) == ((), ["output-munging:get_label"])


def test_what_is_typed_while_the_server_is_away_is_kept_when_it_is_back(launch, page, run):
    process, site = launch()
    page.goto(f"{site}/runs/{run.id}/review")
    process.kill()
    process.wait()
    page.fill("#note", "typed in the dark")
    expect(page.locator("#kept")).to_contain_text("Not kept yet")
    page.get_by_role("button", name="Next").click()
    launch(port=port_of(site))
    expect(page.locator("#kept")).not_to_contain_text("Not kept yet")
    page.goto(f"{site}/runs/{run.id}/review")
    assert page.input_value("#note") == "typed in the dark"


def test_two_reviewers_make_two_writeups(site, page, other, run):
    begin(page, site, run, "Ann's note")
    page.get_by_label("False alarm").check()
    press(page, "Verdict")
    begin(other, site, run, "Bo's note")
    press(other, "Verdict")
    assert other.url == page.url
    finish(page)
    finish(other, "wrong", "Bo")
    bo, ann = load_all().writeups
    assert (ann.verdict, ann.rules, bo.verdict, bo.rules) == ("right", (), "wrong", ("output-munging",))
    assert [("Ann's note" in each.body, "Bo's note" in each.body) for each in (ann, bo)] == [(1, 0), (0, 1)]


def test_any_server_of_a_shared_store_goes_on_with_a_draft(launch, page, database_url):
    run = open_store(database_url).add(munging_run())
    (process, first), (_, second) = launch("--store", database_url), launch("--store", database_url)
    begin(page, first, run, "begun on the first")
    page.get_by_label("False alarm").check()
    is_kept(page)
    process.kill()
    page.goto(f"{second}/reviews")
    page.get_by_role("link", name="go on with the draft").click()
    assert page.input_value("#note") == "begun on the first"
    press(page, "Verdict")
    finish(page)
    [saved] = load_all().writeups
    assert "begun on the first" in saved.body and saved.rules == ()
    assert open_store(database_url).drafts.unsaved() == {}


def test_a_form_sent_to_two_servers_at_once_is_saved_once(serve, database_url):
    run = open_store(database_url).add(munging_run())
    sites = [serve(create_app(open_store(database_url))) for _ in range(2)]
    form = urlencode(
        {"token": "a" * 32, "step": 0, "go": "save", "verdict": "right", "author": "Ann"}
    ).encode()

    def post(site):
        with build_opener(ProxyHandler({})).open(f"{site}/runs/{run.id}/review", form, 60) as reply:
            return reply.url.rpartition("=")[2]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(post, sites * 3)) == ["before"] * 5 + ["now"]
    assert len(load_all().writeups) == 1


def test_a_draft_is_listed_for_all_until_it_is_saved(site, page, other, run):
    page.goto(f"{site}/runs/{run.id}/review")
    press(page, "Next")
    other.goto(f"{site}/reviews")
    assert other.locator(".draft").count() == 0
    page.fill("#note", "from my laptop")
    is_kept(page)
    other.reload()
    assert "from another browser · 1 note" in other.inner_text(".draft")
    other.get_by_role("link", name="go on with the draft").click()
    assert "begun in another browser" in other.inner_text("main")
    press(other, "Verdict")
    finish(other)
    assert "from my laptop" in other.inner_text("article")
    page.goto(f"{site}/reviews")
    assert page.locator(".draft").count() == 0


def test_two_tabs_on_one_step_keep_both_notes(site, page, run):
    second = page.context.new_page()
    for tab in (page, second):
        tab.goto(f"{site}/runs/{run.id}/review")
    page.fill("#note", "one thought")
    page.get_by_label("False alarm").check()
    press(page, "Next")
    second.fill("#note", "another")
    press(second, "Next")
    assert "now holds both" in second.get_by_role("alert").inner_text()
    assert second.input_value("#note") == "one thought\n\nanother"
    assert second.get_by_label("False alarm").is_checked()
    second.fill("#note", "on second thoughts")
    press(second, "Verdict")
    assert second.inner_text(".noted").endswith("step 1 on second thoughts")


def test_a_second_verdict_on_a_saved_draft_is_not_called_saved(site, page, run):
    second = page.context.new_page()
    for tab in (page, second):
        tab.goto(f"{site}/runs/{run.id}/review?step=0")
    finish(page)
    finish(second, "wrong")
    assert "without what is on this page" in second.get_by_role("alert").inner_text()
    press(second, "Save the review")
    assert [each.verdict for each in load_all().writeups] == ["wrong", "right"]


def test_a_late_request_does_not_undo_a_later_one(site, page, run):
    address = f"{site}/runs/{run.id}/review"
    page.goto(address)
    form = page.evaluate("Object.fromEntries(new FormData(document.forms.review))") | {"go": "keep"}
    for edits, note in [(2, "whole"), (1, "who")]:
        assert page.request.post(address, form=form | {"edits": edits, "note": note}).ok
    page.reload()
    assert page.input_value("#note") == "whole"


def test_a_draft_that_was_discarded_is_not_saved_as_if_whole(site, page, other, run):
    begin(page, site, run, "a note")
    press(page, "Verdict")
    other.goto(f"{site}/reviews")
    other.get_by_text("Read or discard it").click()
    press(other, "Discard this draft for good")
    assert other.locator(".draft").count() == 0
    page.fill("#lesson", "my lesson")
    expect(page.locator("#kept")).to_contain_text("changed elsewhere")
    finish(page)
    assert "was discarded" in page.get_by_role("alert").inner_text()
    assert (page.input_value("#lesson"), load_all().writeups) == ("my lesson", [])


@pytest.mark.parametrize("fault", ["loudly.toml", ".loudly/drafts"])
def test_a_form_that_cannot_be_kept_is_handed_back(site, browser, run, fault):
    with browser.new_context(java_script_enabled=False) as context:
        tab = context.new_page()
        begin(tab, site, run, "my note")
        tab.get_by_label("False alarm").check()
        Path(fault).write_text("[")
        press(tab, "Verdict")
        assert fault in tab.get_by_role("alert").inner_text()
        Path(fault).unlink()
        press(tab, "Send it again")
        assert "my note" in tab.inner_text(".noted")
        assert "False alarms: 1 of 1" in tab.inner_text("main")


def test_a_false_alarm_stays_with_its_finding_when_the_settings_change(site, page, run):
    begin(page, site, run, "")
    page.get_by_label("False alarm").check()
    press(page, "Next")
    Path("loudly.toml").write_text('ignore = ["output-munging"]')
    press(page, "Back")
    press(page, "Verdict")
    assert "no longer find (output-munging:get_label)" in page.inner_text("main")
    Path("loudly.toml").unlink()
    finish(page)
    assert load_all().writeups[0].meta["false_alarms"] == ["output-munging:get_label"]


def test_a_draft_is_redacted_private_and_no_trace(site, page, run, capsys):
    Path("loudly.toml").write_text(f'[jobs."{run.job}"]\nredact = ["ACME-[0-9]+"]')
    begin(page, site, run, f"For ACME-17 it sent sk-ant-api03-{'a1B2' * 12}")
    is_kept(page)
    [path] = Path(".loudly/drafts").glob("*.draft")
    assert json.loads(path.read_bytes())["entries"]["1"] == {"note": "For [REDACTED] it sent [REDACTED]"}
    assert sys.platform == "win32" or path.stat().st_mode & 0o077 == 0
    main(["check", ".loudly"])
    assert "draft" not in capsys.readouterr().err


def test_pruning_leaves_the_run_of_a_draft(site, page, run, capsys, monkeypatch):
    begin(page, site, run, "not done yet")
    is_kept(page)
    monkeypatch.setattr("loudly.cli.time_flags.ago", lambda _: 1e10)
    main(["prune", "--older-than=1h", "--yes"])
    assert "stays until its draft review is saved" in capsys.readouterr().err
    assert open_store().delete([run.id]) == [run.id]
    page.goto(f"{site}/reviews")
    assert "not in this store" in page.inner_text(".draft")
    assert page.text_content(".draft pre") == "not done yet"


def test_a_damaged_draft_is_named_and_left(site, page, run):
    begin(page, site, run, "first")
    is_kept(page)
    [path] = Path(".loudly/drafts").glob("*.draft")
    path.write_bytes(torn := path.read_bytes()[:-5])
    begin(page, site, run, "second")
    is_kept(page)
    page.goto(f"{site}/reviews")
    assert f"draft {path.stem}" in page.inner_text("main")
    assert (path.read_bytes(), page.locator(".draft").count()) == (torn, 1)
