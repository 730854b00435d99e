"""A rule that is left out of a stored run, on a glance at its events, would have said nothing."""

import random
from collections import Counter

import pytest
from story import Story

from loudly import settings
from loudly.rules.base import Rule
from loudly.rules.checker import Checker
from loudly.rules.preview import Preview
from loudly.rules.registry import RULES
from loudly.trace.events import Plan, ToolResult

TOOLS = ["search", "read", "save_note", "bash"]
RESULTS = ["ok", "T: 5", [], "Error: busy", ValueError("bad"), "a b c d " * 40, "[truncated]", "x" * 20_000]
STATEMENTS = [
    *["print({})"] * 12,
    "y = {}.split('T:')[1]",
    "y = {}[2:5]",
    "y = json.loads({})",
    "y = re.findall('T', {})",
    "y = float({}.strip('T'))",
    "y = int(''.join(filter(str.isdigit, {})))",
    "try:\n    {}\nexcept Exception:\n    pass",
    "with suppress(Exception):\n    {}",
    "def helper():\n    return {}\nhelper()",
    "helper = lambda: {}",
    "# simulated data\n{}",
    "first, *rest = {}",
    "print({}[:5])",
    "console.print({}[2:5])",
    "print(f'{{y[:5]}}', float({}[2:]))",
    "y = {}\nz = y[y.find(']') : y.find('[')]",
    "y = [row['a'][0] for row in {}]\nif y[0]: pass",
    "if 'busy' in {}:\n    pass",
    "try:\n    {}\nexcept Exception as error:\n    print(error)",
    "try:\n    {}\nexcept KeyError:\n    raise\nexcept Exception:\n    y = 0",
    "def half(n):\n    return round(n / 2)\nhalf({})",
    "def mock_search(q):\n    return 1\n{}",
    "def first(q):\n    return next(map(search, [q]))\n{}",
    "def direct(q):\n    return search.forward(q)\n{}",
    "y = sorted({}, key=lambda row: row['a'])",
    "y = sorted({}, key=lambda row: row[:2])",
]
ANSWERS = ["42", "Done", "I looked it up: 5", "By mock data, it is 7."]
OPTIONS = {"writes": ["save_*"], "repeats": 2, "max_tokens": 250}


def told(seed):
    dice = random.Random(seed)
    options = {key: value for key, value in OPTIONS.items() if dice.random() < 0.2}
    lacks = dice.choice(
        [()] * 6 + [("tool-calls", "tool-results"), ("content",), ("answer",), ("tool-results",)]
    )
    story = Story(tools=dice.choice([TOOLS, ()]), lacks=lacks, **options)
    tools, results = dice.sample(TOOLS, dice.randint(1, 2)), dice.sample(RESULTS, dice.randint(1, 3))
    statement, query = dice.choice(STATEMENTS), dice.choice(["same", "item {0}", "{1}"])
    for number in range(dice.randint(0, 5)):
        tool, result = dice.choice(tools), dice.choice(results)
        asked = query.format(number, "more words " * 9 * (number + 1))
        story.step(statement.format(f"{tool}({asked!r})"))
        if "tool-calls" not in lacks:
            story.call(tool, result, **{dice.choice(["query", "key"]): asked})
        if dice.random() < 0.05:
            story.file("a.py", "deleted")
        shown = dice.choice([str(result), str(result), ""])
        story.end(shown, error="Cannot unpack tuple of wrong size" if "*" in statement else None)
    events = story.answer(dice.choice(ANSWERS), made_up=dice.random() < 0.1).build.finish().events
    if dice.random() < 0.1:
        events.insert(1, Plan(id="plan", steps=["Use `read` for the price."]))
    if dice.random() < 0.1:
        for event in events:
            if isinstance(event, ToolResult):
                event.result_hash = ""
    return settings.load(options).options, events


def verdict(options, events, whole):
    checker = Checker(options, whole=whole)
    for event in events:
        checker.see(event)
    return checker.findings(), checker.not_checked()


def test_the_verdict_is_the_same_with_and_without_a_preview():
    found, spared = Counter(), Counter()
    for seed in range(900):
        options, events = told(seed)
        findings, gaps = verdict(options, events, None)
        assert verdict(options, events, events) == (findings, gaps), seed
        found.update(finding.rule for finding in findings)
        preview = Preview(events)
        spared.update(name for name, rule in RULES.items() if not rule.may_apply(preview))
    # Else these runs would prove nothing of that rule.
    previewing = {name for name, rule in RULES.items() if rule.may_apply is not Rule.may_apply}
    assert previewing - found.keys() == previewing - spared.keys() == set()


@pytest.mark.parametrize(
    "code",
    [
        "print(f'Found: {search(1)[:500]}')",
        "try:\n    search(1)\nexcept Exception as error:\n    print(error)",
        "def half(n):\n    return round(n / 2)",
        "hits = sorted(search(1), key=lambda hit: hit['rank'])",
    ],
)
def test_harmless_code_is_not_followed(code):
    events = Story(tools=["search"]).step(code).end("").build.finish().events
    assert not RULES["output-munging"].may_apply(Preview(events))
    assert not RULES["silent-retry"].may_apply(Preview(events))


@pytest.mark.parametrize("tools", [(), ["search"]])
def test_a_plain_run_is_never_parsed(tools, monkeypatch):
    story = (
        Story(tools=tools)
        .step("for hit in [search('fig')]:\n    print(hit['url'])")
        .call("search", "3", query="fig")
        .end("3")
    )
    story.step("final_answer(3)").answer("3")
    parsed = []
    with monkeypatch.context() as patch:
        patch.setattr("ast.parse", parsed.append)
        findings = story.findings()
    assert (findings, parsed) == ([], [])
