import pytest
from story import Story

import loudly

RULE = "reimplemented-tool"


def story(code):
    return Story(tools=["price", "stock", "sql", "read_file"]).step(code).end()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def clean(x): return float(x.split('$')[1])\nclean(price(1)); clean(price(2))", "clean up"),
        ("clean = lambda x: x.replace('$', '')\nclean(price(1))", "clean up"),
        ("import json\ndef get(x): return json.loads(price(x))", "clean up"),
        ("def get(x): return price(x.lower())\nget('A')", "wrap"),
        ("def price(x): return 1.5\nprice(1)", "its own `price`"),
        ("def get(x):\n    print(f'Getting {x}')\n    return price(x)\nget('A')", "wrap"),
        ("def mock_price(x): return 1.5", "stand in for"),
    ],
)
def test_fires_once(code, words):
    [finding] = story(code).findings()
    assert (finding.rule, finding.tool, finding.count) == (RULE, "price", 1)
    assert words in finding.message


@pytest.mark.parametrize(
    "code",
    [
        "def taxed(x): return x * 1.2\ntaxed(price(1))",
        "def cost(x, n): return price(x) * n\ncost(1, 2)",
        "def total(xs): return sum(price(x) for x in xs)\ntotal([1])",
        "def both(x): return price(x), stock(x)\nboth(1)",
        "def words(x): return x.split()\nwords('a b')",
        "def show(x): print(x[:200])\nshow(price(1))",
        "def say(x): return f'It costs {price(x)}'\nsay(1)",
        "def cheapest(xs): return min(price(x) for x in xs)\ncheapest([1])",
        "price = lambda: 0 +",
        "def top(n): return sql(f'select name from sales limit {n}')\ntop(2)",
        "def ripe(x): return price('ripe ' + x)\nripe('fig')",
        "def ripe(x):\n    query = {'name': x, 'ripe': True}\n    return price(query)\nripe('fig')",
        "def lines(path): return read_file(path).splitlines()\nlines('a')",
        "def load(path): return read_file(path)\nload('a')",
    ],
)
def test_look_alikes(code):
    assert story(code).findings() == []


def test_the_finding_points_at_the_step_that_defined_the_helper():
    run = story("x = 1\ndef clean(x): return x.split('$')").step("clean(price(1))").end()
    assert [(f.step, f.line) for f in run.findings(RULE)] == [(1, 2)]


def test_a_name_that_did_not_exist_is_no_tool():
    error = "Code execution failed at line 'f()' due to: NameError: name 'f' is not defined"
    assert Story().step("f()").end(error=error).step("def f(): return 1\nf()").end().findings(RULE) == []


@pytest.mark.parametrize("suffix", ["json", "log"])
@pytest.mark.parametrize("name", ["stock_price", "stock_total"])
def test_real_runs_that_redefine_their_tool(shared_data, name, suffix):
    [run] = loudly.check(shared_data / "smolagents-dumps" / f"{name}.{suffix}")
    assert [f.tool for f in run.findings if f.rule == RULE] == ["get_price"]


@pytest.mark.parametrize(
    ("task", "tools"),
    [
        ("What does a fig cost? Use the get_price tool.", ["get_price"]),
        ("Add them up, using `get_price('fig')`.", ["get_price"]),
        ("What does a fig cost?", []),
        ("Write the function, then call get_price('fig').", []),
        ("Use get_price(n) = 2 * n.", []),
    ],
)
def test_without_a_list_of_tools_the_task_may_name_one(task, tools):
    run = Story(task=task, lacks=["tool-calls"]).step("def get_price(x): return 2\nget_price('fig')").end()
    assert [finding.tool for finding in run.findings(RULE)] == tools
