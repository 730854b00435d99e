"""The reference keeps up with the code. `UPDATE_DOCS=1 pytest tests/manual/test_reference.py` rewrites it."""

import os
import re
from dataclasses import replace

import pytest
from doc_pages import GENERATED, PAGES, ROOT, source
from manual_reference import PARTS, regenerated
from sample_runs import healthy

from loudly.render.documents import report_document
from loudly.rules.stored_run import check_run
from loudly.trace.findings import Finding, Waste


@pytest.mark.parametrize("page", [page for page in PAGES if GENERATED.search(source(page))])
def test_the_generated_parts_are_up_to_date(page):
    expected = regenerated(source(page))
    if os.environ.get("UPDATE_DOCS"):
        (ROOT / page).write_text(expected, encoding="utf-8")
    assert source(page) == expected, __doc__


def test_each_part_is_on_one_page():
    assert sorted(name for page in PAGES for name in GENERATED.findall(source(page))) == sorted(PARTS)


def test_the_json_keys_of_a_run_are_those_listed():
    finding = Finding(rule="r", severity="error", message="m", help="h", waste=Waste())
    run = report_document(replace(check_run(healthy()), findings=[finding]))
    keys = [*run, *run["findings"][0], *run["findings"][0]["waste"]]
    rows = re.findall(r"(?m)^\| `runs(?:\[\]\.findings(?:\[\]\.waste)?)?` \|(.+)", source("docs/commands.md"))
    assert sorted(re.findall(r"`(?!null)(\w+)`", "".join(rows))) == sorted(keys)
