from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from conversations import booking
from playwright.sync_api import expect
from story import Story

from loudly.store.opening import open_store
from loudly.web.diff_lines import lines_of

HOSTILE = "<img src=x onerror=alert(1)><script>alert(1)</script>"


def stored(name, outputs, job="prices", task="Do the job."):
    story = Story(task=task)
    for number, output in enumerate(outputs):
        story.step(f"print(get({number}))").end(output)
    run = story.answer("done").build.finish()
    run.start.run_id, run.start.job = name, job
    return open_store().add(run).id


def fetched(address):
    with urlopen(address) as response:
        return response.read().decode()


def test_pick_a_run_of_the_same_job_and_see_where_they_part(site, page):
    a, b = stored("first", [*"abcde", "fine"]), stored("second", [*"abcde", HOSTILE])
    stored("stranger", "z", job="other")
    page.goto(f"{site}/diff?a={a}")
    page.get_by_role("link", name="As B").click()
    assert page.url.endswith(f"b={b}")
    assert page.inner_text("h1") == "The runs part at step 6"
    assert "5 steps the same" in page.inner_text(".diff-fold")
    assert HOSTILE in page.inner_text("#parting")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_an_empty_store_says_what_fills_it(site):
    assert "loudly demo" in fetched(f"{site}/diff")


def test_an_unknown_run_gives_the_form_and_the_cause(site):
    with pytest.raises(HTTPError) as caught:
        fetched(f"{site}/diff?a={stored('first', 'a')}&b=nothing")
    with caught.value as response:
        assert response.code == 404
        assert "Run B: There is no such run." in response.read().decode()


def test_many_changes_are_paged(site):
    address = f"{site}/diff?a={stored('first', 'a' * 35)}&b={stored('second', 'b' * 35)}"
    counts = [fetched(f"{address}&page={page}").count("card diff-step") for page in ("x", 2, 99)]
    assert counts == [30, 5, 5]


def test_every_change_in_a_long_line_is_in_sight():
    a, b = (f"{'x ' * 900}{one} {'y ' * 900}{two} {'z ' * 900}" for one, two in ("12", "34"))
    [line] = lines_of({"a": a, "b": b, "lines": []})
    assert [text for text, marked in line.a + line.b if marked] == [*"1234"]
    assert len("".join(text for text, _ in line.a)) < 400


def test_two_conversations_lead_with_the_first_action_that_differs(site, page):
    a, b = (open_store().add(run).id for run in (booking("a"), booking("b", "Hello!", seat="9C", price=7)))
    page.goto(f"{site}/diff?a={a}&b={b}")
    expect(page.locator("h1")).to_have_text("The runs part at step 2")
    assert page.locator("#lead mark").all_inner_texts() == ["4A", "9C"]
    expect(page.locator("#reworded")).to_contain_text("Hello!")
    expect(page.get_by_text("Hello!")).to_be_hidden()
    shown = page.inner_text("#parting")
    assert shown.index("Seat 9C") < shown.index("book(") < shown.index('"price": 7')
    assert shown.count('"price": 7') == 1


def test_the_picker_shows_tasks_and_searches_beyond_the_job(site, page):
    a = stored("first", "a", task="Price the figs.")
    stored("second", "b", task=f"Price the pears. {HOSTILE}")
    wanted = stored("third", "c", job="other", task="Count the plums.")
    page.goto(f"{site}/diff?a={a}")
    expect(page.locator("#chosen")).to_contain_text("Price the figs.")
    expect(page.locator(".diff-task")).to_have_text([f"Price the pears. {HOSTILE}"])
    for words, said in (('"quinces', "No other run has these words"), ("plums", "Count the plums.")):
        page.get_by_role("searchbox").fill(words)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(said)
    page.get_by_role("link", name="As B").click()
    assert page.url.endswith(f"a={a}&b={wanted}")
