"""A search finds the same runs in each kind of store, and in files."""

import datetime
import json
import random
import re
import unicodedata
from pathlib import Path

import pytest
from story import Story

from loudly.rules.stored_run import check_run
from loudly.store.admission import with_start
from loudly.store.base import Filter
from loudly.store.rows import meets


def run_with(run_id, result="", **start):
    story = Story().step().call("fetch", result).end().answer("Done.")
    return with_start(story.build.finish(), run_id=run_id, **start)


def finder(store, *runs):
    for run in runs:
        store.add(run)
    kept = [(run, check_run(run)) for run in map(store.read, store.ids())]

    def find(words, **more):
        wanted = Filter(words=words, **more)
        found = sorted(report.id for report in store.reports(wanted))
        assert found == sorted(run.id for run, report in kept if meets(wanted, run, report)), words
        assert store.count(wanted) == len(found)
        return " ".join(found)

    return find


def test_every_part_of_a_run_is_searched(store):
    story = Story(task="Find the quince.", tools=["unused_tool"]).message("And a medlar?")
    for _ in range(3):
        story.step("damson = look_up('sloe')", reply="I think of rowan.")
        story.call("look_up", {"kinds": [{"name": "bilberry", "grams": 4711}]}, fruit="greengage")
        story.end("loganberry")
    story.step("1").call("weigh", OverflowError("too much tamarind")).end(error="persimmon is not defined")
    story.file("orchard/plan.txt", "created").answer({"best": ("kumquat", datetime.date(2031, 4, 5))})
    run = with_start(story.build.finish(), run_id="7f3a9c21e0", job="night-harvest", tags={"user": "u-17"})
    find = finder(store, run, run_with("other"))
    parts = (
        "quince medlar damson sloe rowan look_up bilberry grams 4711 greengage loganberry tamarind "
        "OverflowError persimmon orchard/plan.txt kumquat 2031 7f3a9c21e0 7F3A 7f3a9c... night-harvest "
        "harvest user=u-17 no-progress-loop"
    )
    for words in [*parts.split(), parts]:
        assert find(words) == "7f3a9c21e0", words
    for words in ("unused_tool", "7f3", "3a9c21", "quin", "quince pear", "tuple items"):
        assert find(words) == "", words
    assert find("fetch", job="night-harvest") == find("quince", rule="out-of-steps") == ""
    assert find("quince", job="night-harvest", rule="no-progress-loop") == "7f3a9c21e0"


def test_names_addresses_numbers_and_scripts(store):
    results = {
        "a": "self.get_order_id ann.lee@example.com /srv/app/main.py 3.14 A-17 https://x.org/faq?id=9",
        "b": "get the order, ann and lee at example dot com; main app py srv 14 3 17 a",
        "c": f"Crème {unicodedata.normalize('NFD', 'brûlée')} Größe İZMİR \ufb01le \uff21\uff22\uff23 ΟΔΌΣ",
        "d": "販売価格はUSB端子 가격은 ราคาสินค้า किताब",
        "e": "格 価 कातिब",
        "f": json.dumps({"text": "one\nzèbre 東京"}) + " \x1b[31mfailing\x1b[0m C:\\new\\table.csv nul\0led",
    }
    find = finder(store, *(run_with(*each) for each in results.items()))
    for expected, searches in {
        "a": "get_order order_id ann.lee@example.com @example.com app/main.py 3.14 a-17 x.org/faq",
        "a b": "order ann main 17",
        "c": "creme CRÈME brûlée brulee grösse GROSSE izmir file abc οδος",
        "d": "価格 販売価格 usb 端子 가격 สินค้า किताब",
        "d e": "価",
        "f": "zebre 東京 failing new\\table.csv new/table led",
        "": "lee@example.org 3.1 格価 order_get",
    }.items():
        for words in searches.split():
            assert find(words) == expected, words


def test_in_the_task_and_the_answer_words_need_not_touch(store):
    story = Story(task="The disk is full at Acme™.").step().call("fetch", "cold start").end()
    run = with_start(story.answer("किताबें 価の格").build.finish(), run_id="a", job="shop")
    find = finder(store, run, run_with("b", "disk-full"), run_with("c", "a full disk"))
    assert (find("disk-full"), find("disk-full", job="shop"), find("start-cold")) == ("a b", "a", "")
    assert find("full_disk") == find("acme") == find("किताब") == find("価格,disk") == "a"


def test_whatever_schema_3_found_is_still_found(store):
    def words_then(text):
        return re.findall(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]{1,64}", text.casefold())

    chance = random.Random(0)
    parts = [*"ab7 -_./@'ßİé™½\ufb01\u0301価格가สकि\u30fb", "x" * 40]
    tasks = {f"run{number}": "a " + "".join(chance.choices(parts, k=30)) for number in range(12)}
    find = finder(store, *(run_with(run_id, task=task) for run_id, task in tasks.items()))
    for run_id, task in tasks.items():
        for sign in " -_":
            search = sign.join(chance.choices(words_then(task), k=3))
            if set(words_then(search)) <= set(words_then(task)):
                assert run_id in find(search).split(), search


def test_a_search_is_only_text(store):
    find = finder(store, run_with("a", "mango pear"), run_with("b", "mango or not near"))
    assert find("mango OR pear") == find("man*") == find("man:*") == find("body:mango") == ""
    assert find("mango -pear") == find("'mango' & !pear\\") == find('"pear" % ? $') == "a"
    assert find("NOT mango") == find("NEAR(mango)") == "b"
    chance = random.Random(0)
    signs = [*"'\"\\*:&|!()<->^{}%?;·¶§ \0\ud800\u0301\u30fb", "mango", "pear"]
    for _ in range(60):
        find("".join(chance.choices(signs, k=6)))


def test_all_of_a_very_long_run_is_searched(store):
    """Its words are too many for one tsvector."""
    story = Story(task="Read it all.")
    for part in "amz":
        story.step().call("read", " ".join(f"{part}{n:059}" for n in range(8000))).end()
    story.step().call("read", "y" * 5000 + " " + "字" * 5000).end()
    find = finder(store, with_start(story.build.finish(), run_id="long-one"), run_with("b", f"a{0:059}"))
    assert find(f"a{0:059} z{7999:059} long-o {'y' * 400} 字字字") == "long-one"
    assert (find(f"a{0:059}"), find(f"z{0:059} fetch")) == ("b long-one", "")
    assert find("all-read") == find("read") == "long-one"
    store.delete(["long-one"])
    assert store.count(Filter(words=f"z{0:059}")) == 0


@pytest.mark.parametrize("setting", ["redact = ['tangerine']", "hashes_only = true"])
def test_what_is_not_stored_is_not_found(store, setting):
    Path("loudly.toml").write_text(setting)
    find = finder(store, run_with("a", "A tangerine.", job="shop", tags={"user": "u-17"}))
    assert (find("tangerine"), find("shop fetch u-17")) == ("", "a")


def test_the_runs_that_dates_leave_out_can_be_counted(store):
    runs = run_with("a", "fig", time=1000.0), run_with("b", "fig", time=None), run_with("c", time=None)
    find = finder(store, *runs)
    assert (find("fig", since=0), find("fig", undated=True), find("", undated=True)) == ("a", "b", "b c")
