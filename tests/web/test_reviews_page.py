import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import pytest
import review_project
from story import Story

from loudly.cli.main import main
from loudly.store.opening import open_store
from loudly.studies.writeups import load_all

TASK = "What does a mango cost?"
HTML = "</textarea><script>alert(1)</script><img src=x onerror=alert(2)>"
FINISH = {"step": 0, "go": "save", "verdict": "right", "author": "Tester"}


def store_run(task=TASK, more_steps=0):
    story = Story(task=task, tools=["get_label"])
    story.step('label = get_label("mango")\nprice = label.split("$")[1]')
    story.call("get_label", f"{HTML} $7.25", fruit="mango").end(HTML)
    for number in range(more_steps):
        story.step(f"print({number})").end(str(number))
    story.step("final_answer(price)").end().answer("7.25")
    return open_store().add(story.build.finish())


def know(job, way='answer = "7.25"'):
    table = f'[[review]]\njob = "{job}"\ntask = "{TASK}"\nagent = "agents.py:build"\n{way}\n'
    Path("loudly.toml").write_text(table)


def write_up(name, kind="review", body=""):
    Path("reviews").mkdir(exist_ok=True)
    front = f'kind = "{kind}"\nauthor = "{HTML}"\ndate = 2020-01-31\njob = "other"'
    Path("reviews", f"{name}.md").write_text(f"+++\n{front}\n+++\n{body}")


@pytest.fixture
def client(site):
    opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())

    def fetch(address, form=None):
        request = Request(site + address, form and urlencode(form).encode(), {"Origin": site})
        try:
            reply = opener.open(request, timeout=30)
        except HTTPError as error:
            reply = error
        with reply:
            return SimpleNamespace(
                status=reply.status, path=urlsplit(reply.url).path, text=reply.read().decode()
            )

    return fetch


def test_a_lone_backtick_is_shown_and_opens_no_code(client):
    write_up("tick", body="## Lesson\nCall `price`, and never type ` by hand.")
    assert "Call <code>price</code>, and never type ` by hand.</p>" in client("/reviews").text


def form_of(client, run):
    """A function that posts the form of this review."""
    address = f"/runs/{run.id}/review"
    token = re.search('name="token" value="(.*?)"', client(address).text)[1]
    return lambda **fields: client(address, {"token": token} | fields)


def test_an_empty_page_names_the_command(client):
    assert "loudly review --add last" in client("/reviews").text


def test_a_due_job_offers_its_run_and_command_until_it_is_reviewed(client):
    run = store_run()
    know(run.job)
    text = client("/reviews").text
    assert f"/runs/{run.id}/review" in text
    assert f"loudly review {run.job}" in text
    form_of(client, run)(**FINISH)
    assert "Due: 0 of 1 job" in client("/reviews").text


def test_search_kinds_and_broken_files(client):
    write_up("ripe", body=f"## Lesson\n\nMangoes ripen. {HTML}")
    write_up("scripted", "fit")
    Path("reviews/torn.md").write_text("no front matter")
    Path("loudly.toml").write_text('[[review]]\njob = "x"')

    def listed(**query):
        return re.findall('href="/reviews/(.*?)"', client(f"/reviews?{urlencode(query)}").text)

    assert (listed(), listed(q="RIPEN"), listed(kind="fit")) == (["ripe", "scripted"], ["ripe"], ["scripted"])
    text = client("/reviews").text
    assert "torn.md" in text
    assert "<code>task</code> is missing" in text
    assert "<script>alert" not in text + client("/reviews/ripe").text
    assert "opens with TOML" in client("/reviews/torn").text
    assert client("/reviews/absent").status == 404


def test_the_writeup_is_that_of_the_command(client):
    run = store_run()
    know(run.job)
    post = form_of(client, run)
    post(step=1, note="two\r\nlines", go=0, **{"false-alarm-1": "on"})
    post(**FINISH, note="overall", lesson="Return a number.")
    flags = ["--note", "1=two\nlines", "--note", "0=overall", "--false-alarm", "1", "--verdict", "right"]
    main(["review", "--trace", run.id, *flags, "--lesson", "Return a number.", "--author", "Tester"])
    first, second = load_all().writeups
    assert first.meta["false_alarms"] == ["output-munging:get_label"]
    assert replace(first, slug=second.slug, date=second.date) == second


def test_a_form_sent_many_times_is_saved_once(client):
    run = store_run()
    post = form_of(client, run)
    with ThreadPoolExecutor(4) as pool:
        ends = set(pool.map(lambda _: post(**FINISH).path, range(4)))
    (saved,) = load_all().writeups
    assert ends == {f"/reviews/{saved.slug}"}
    form_of(client, run)(**FINISH)
    assert len(load_all().writeups) == 2


@pytest.mark.parametrize("fault", [{"verdict": "fine"}, {"author": " "}, {"token": "old"}, {"go": "99"}])
def test_a_refused_form_keeps_what_was_typed(client, fault):
    post = form_of(client, store_run())
    post(step=1, note="first note", go=0)
    refused = post(**FINISH | fault, lesson="my lesson", note="last note")
    assert refused.status == 422
    assert all(text in refused.text for text in ("first note", "my lesson", "last note"))
    assert load_all().writeups == []


def test_only_a_post_runs_the_judging_function(client):
    run = store_run()
    know(run.job, 'function = "judge.py:check"')
    Path("judge.py").write_text("open('ran', 'w').close()\ndef check(answer):\n    return False, 'too dear'")
    post = form_of(client, run)
    client("/reviews")
    assert "Check the answer" in client(f"/runs/{run.id}/review?step=0&go=judge").text
    assert not Path("ran").exists()
    assert "too dear" in post(step=1, go="judge").text
    assert Path("ran").exists()


def test_a_function_that_crashes_is_a_form_error(client):
    run = store_run()
    know(run.job, 'function = "crash.py:check"')
    Path("crash.py").write_text("def check(answer):\n    return 1 / 0")
    refused = form_of(client, run)(**FINISH, lesson="my lesson")
    assert refused.status == 422
    assert "ZeroDivisionError" in refused.text
    assert "my lesson" in refused.text


def test_another_task_is_not_judged_until_one_is_chosen(client):
    run = store_run("And a pear?")
    know(run.job)
    form_of(client, run)(**FINISH, task="")
    form_of(client, run)(**FINISH, task="1")
    chosen, unchecked = load_all().writeups
    assert unchecked.body.startswith("**Answer not checked.**")
    assert "answer" not in unchecked.meta
    assert chosen.meta["answer"] == "compensated"


def test_a_long_run_has_small_pages_and_a_way_to_each_step(client):
    post = form_of(client, store_run(more_steps=1998))
    far = post(step=1, go="jump", jump="1500")
    assert "Note on step 1500" in far.text
    assert len(far.text) < 20_000


@pytest.mark.parametrize("scripts", [True, False])
def test_a_person_finishes_a_review(site, page, browser, scripts):
    run = store_run()
    know(run.job)
    with browser.new_context(java_script_enabled=False) as plain:
        tab = page if scripts else plain.new_page()

        def press(name):
            with tab.expect_navigation():
                tab.get_by_role("button", name=name, exact=True).click()

        tab.goto(f"{site}/reviews")
        tab.get_by_role("link", name="Review run").click()
        assert "reached by compensation" in tab.inner_text("#answer")
        tab.get_by_label("Note on step 1").fill(HTML)
        tab.get_by_label("False alarm").check()
        if scripts:
            with tab.expect_navigation():
                tab.keyboard.press("j")
        else:
            press("Next")
        press("Back")
        assert tab.input_value("#note") == HTML
        assert tab.get_by_label("False alarm").is_checked()
        press("Verdict")
        tab.fill("#lesson", "Return a number.")
        tab.fill("#author", "Tester")
        press("Save the review")
        assert tab.get_by_role("alert").inner_text() == "Choose a verdict."
        tab.check("[value=right]")
        with tab.expect_navigation():
            tab.press("#author", "Enter")
        assert tab.inner_text("h1") == "Return a number."
        assert "<script>alert(1)</script>" in tab.inner_text("article")
    (saved,) = load_all().writeups
    assert (saved.verdict, saved.author, saved.rules) == ("right", "Tester", ())


def test_following_a_link_keeps_the_note(site, page):
    run = store_run()
    page.goto(f"{site}/runs/{run.id}/review")
    page.fill("#note", "half a thought")
    page.get_by_role("link", name="Reviews").click()
    page.wait_for_url("**/reviews")
    assert any(
        "half a thought" in page.request.get(f"{site}/runs/{run.id}/review").text() for _ in range(100)
    )


def test_a_task_is_due_until_its_own_answer_is_checked(client, capsys):
    def due():
        capsys.readouterr()
        main(["review", "--due", "--format=json"])
        told = [each["message"].partition(": ")[2] for each in json.loads(capsys.readouterr().out)["due"]]
        assert re.findall("needs a review: (.*?)</p>", client("/reviews").text) == told
        return told

    mango, pear, other = store_run(), store_run("And a pear?"), store_run("Something else")
    tables = (
        f'[[review]]\njob = "{mango.job}"\ntask = "{task}"\nanswer = 7.25\n' for task in (TASK, "And a pear?")
    )
    Path("loudly.toml").write_text("".join(tables))
    assert due() == ["it has had none (tasks 1, 2)"]
    form_of(client, other)(**FINISH)
    assert due() == ["no review has checked its known answer (tasks 1, 2)"]
    form_of(client, mango)(**FINISH)
    assert due() == ["no review has checked its known answer (task 2)"]
    assert re.findall('href="/runs/(.*?)/review', client("/reviews").text) == [pear.id]
    form_of(client, pear)(**FINISH)
    assert due() == []


def test_the_page_knows_of_the_change_that_due_found(client, monkeypatch):
    review_project.make_project(monkeypatch)
    main(["review", "total", "--verdict=wrong", "--author=Tester", *review_project.OPT_IN])
    source = Path("shop.py").read_text()
    for text, due in [(source.replace("Returns the price", "Tells you the price"), 1), (source, 0)]:
        Path("shop.py").write_text(text)
        assert subprocess.run([sys.executable, "-B", "-m", "loudly", "review", "--due"]).returncode == due
        assert f"Due: {due} of 1 job" in client("/reviews").text


@pytest.mark.parametrize("settings", ["ignore = [", "reviews_dir = 3", '[[review]]\njob = "x"', "ignor = []"])
def test_broken_settings_are_named(client, settings):
    store_run()
    write_up("ripe")
    know("any")
    Path("loudly.toml").write_text(f"{settings}\n{Path('loudly.toml').read_text()}")
    text = client("/reviews").text
    assert str(Path("loudly.toml").absolute()) in text
    assert "There are no lessons" not in text


def test_a_later_finding_shows_the_false_alarm_and_its_line_silences_it(site, page, client, capsys):
    Path("loudly.toml").write_text('ignore = ["plan-gap"]')
    post = form_of(client, store_run())
    post(step=1, go=0, **{"false-alarm-1": "on"})
    post(**FINISH)
    later, line = store_run("And a pear?"), 'ignore = ["plan-gap", "output-munging:get_label"]'
    for address in (f"/runs/{later.id}", f"/runs/{later.id}/review"):
        page.goto(site + address)
        assert "Called a false alarm in 1 of 1 review (Tester, " in page.inner_text(".false-alarm")
        assert page.inner_text(".false-alarm code") == line
    for command in ("check", "show"):
        main([command, later.id])
        assert f"loudly.toml: {line}\n" in capsys.readouterr().out
    assert main(["check", later.id, "--fail-on=warning"]) == 1
    Path("loudly.toml").write_text(line)
    assert main(["check", later.id, "--fail-on=warning"]) == 0


@pytest.mark.parametrize("scripts", [True, False])
def test_enter_on_the_false_alarm_box_keeps_it_and_stays(site, browser, scripts):
    run = store_run()
    with browser.new_context(java_script_enabled=scripts) as context:
        tab = context.new_page()
        tab.goto(f"{site}/runs/{run.id}/review")
        tab.get_by_label("False alarm").check()
        with tab.expect_navigation():
            tab.get_by_label("False alarm").press("Enter")
        assert tab.get_by_role("alert").count() == 0
        assert tab.get_by_label("False alarm").is_checked()


def test_notes_are_markdown_and_keep_their_code(site, page, client):
    code = "# the price\n<b>\nprice = float(label)"
    post = form_of(client, store_run())
    assert "Markdown" in post(step=1, note=f"Do **this**:\n```python\n{code}\n```", go=1).text
    page.goto(site + post(**FINISH, lesson=f"Parse once.\n\n~~~\n{code}\n~~~").path)
    assert page.locator("article pre").all_text_contents().count(f"{code}\n") == 2
    assert "this" in page.locator("article strong").all_text_contents()
