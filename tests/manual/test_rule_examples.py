"""A real agent runs the code on each rule's page: "Example" brings the finding, and "Not this" does not."""

import ast
from contextlib import suppress
from pathlib import Path

import pytest
from agent_makers import code_agent, make_tool
from doc_pages import blocks

import loudly
from loudly.rules.registry import RULES, rule_page
from loudly.trace.events import StepEnd
from loudly.trace.runfile import read_run

PAGES = "# Rules\n" + "".join(map(rule_page, RULES))
BLOCKS = [block for block in blocks("loudly rule", PAGES) if block.language == "python"]
VARIABLES = {
    "rows": [],
    "amounts": list(range(1, 13)),
    "context": "",
    "questions": ["Who?", "When?", "Where?", "Why?"],
    "text": "A new report.",
    "title": "Figs",
    "abstract": "A study of how fruit ripens in the south. " * 5,
    "chapter": "Warm nights matter more than long days do. " * 20,
}
# What a page says around its code.
OPTIONS = {"silent-success": {"writes": ["save_note"]}, "unreported-deletion": {"workspace": "work"}}
STEP_BY_STEP = {"repeated-error", "same-result-loop", "refetch"}
PLANS = {"plan-gap": "1. Use `get_price` for the mango.\n2. Use `get_tax` for the rate."}
AT_MOST_A_WARNING = {"repeated-error"}


def tools():
    pages = iter([[1], [2], [3], [4], []])
    files = {"report.txt": "Sales rose in May. " * 20, "server.log": "GET /\n" * 70_000}
    functions = {
        "ask_expert": lambda question: f" Answer {len(question)}: " + "it depends on the season. " * 6,
        "book_room": lambda date: "Booked." if date.startswith("2026-") else "Error: invalid date",
        "delete_file": lambda name: Path("work", name).unlink(),
        "edit_file": lambda path, old, new: "Edited.",
        "get_order": lambda order: "Shipped on Monday.",
        "get_price": lambda fruit: 7.25,
        "get_tax": lambda: 0.2,
        "next_page": lambda: next(pages),
        "rate": lambda currency: 1.1,
        "read_file": lambda name: files[name],
        "run_tests": lambda: "3 failed, 37 passed",
        "save_note": lambda text: "Error: disk full",
        "search": lambda query: [],
        "stock": lambda fruit: "in stock",
        "translate": lambda text: text.upper(),
        "web_search": lambda query: "Paris: 18 degrees",
        "write_file": lambda name, text: files.update({name: text}),
    }
    return [make_tool(function, name) for name, function in functions.items()]


@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: " ".join(block.headings[1:]))
def test_the_page_is_right_about_its_code(block, confinable):
    rule, section = block.headings[1].split()[0], block.headings[2]
    Path("work").mkdir()
    Path("work/test_discount.py").write_text("assert discount(10) == 9\n")
    steps = map(ast.unparse, ast.parse(block.text).body) if rule in STEP_BY_STEP else [block.text]
    agent = code_agent([*steps, "final_answer(42)"], tools(), planning_interval=9 if rule in PLANS else None)
    if rule in PLANS:
        agent.model.replies.insert(0, PLANS[rule])
    loudly.watch(agent, sandbox=True, **OPTIONS.get(rule, {}))
    with agent, suppress(loudly.Tripped):
        agent.run("Do the job.", additional_args=VARIABLES)

    run = loudly.last_run(agent)
    found = [finding.severity for finding in loudly.check(run.path)[0].findings if finding.rule == rule]
    if section == "Example":
        assert found == [block.headings[1].split()[1].strip("()")]
    else:
        assert found in ([], ["warning"]) if rule in AT_MOST_A_WARNING else found == []
        assert [
            end.error for end in read_run(run.path).events if isinstance(end, StepEnd) and end.error
        ] == []
