import pytest
from agent_makers import code_agent, make_tool
from story import Story

import loudly
from loudly.trace.events import ToolSpec

RULE = "output-munging"
TOOLS = [ToolSpec(name="order", output_type="string"), "rows"]


def found(*steps, **options):
    story = Story(tools=TOOLS, **options)
    for code in steps:
        story.step(code).end()
    return story.findings(RULE)


@pytest.mark.parametrize(
    "code",
    [
        "r.split(',')",
        "r.\N{FULLWIDTH LATIN SMALL LETTER S}plit(',')",
        "x = r[7:12]",
        "x = r[r.find('$') + 1:]",
        "import re as regex\nregex.findall(r'\\d+', r)",
        "import re\np = re.compile('a')\np.search(r)",
        "from json import loads\nloads(r)",
        "eval(r)",
        "x = r.replace('$', '')\nfloat(x.strip())",
        "int(''.join(c for c in r.split() if c.isdigit()))",
        "int(''.join(filter(str.isdigit, r)))",
        "int(''.join(c for c in r if c.isdigit()))",
        "a, b = 'own', r\nb.lower().splitlines()",
        "[x.split(':') for x in [order(n) for n in range(3)]]",
        "d = {}\nfor n in 'ab':\n    d[n] = order(n)\nfor k, v in d.items():\n    v.split(':')",
        "f'{r}'.split()",
        "sorted([r], key=lambda x: x.split(':')[1])",
    ],
)
def test_fires_across_steps(code):
    [finding] = found("r = order(1)", code)
    assert (finding.tool, finding.step, finding.count) == ("order", 2, 1)


@pytest.mark.parametrize(
    "code",
    [
        "'a b'.split()",
        "r = 'own'\nr.split()",
        "print(r[:500], r[:20])",
        "start = r[:500]\nprint(start)",
        "rows()['name'].split()",
        "rows()[0]",
        "top = rows()[:3]",
        "float(r)",
        "final_answer(r.replace('a', 'b').strip())",
        "[p.split('/')[-1] for p in rows()]",
        "import re\nre.search(r, 'own')",
        "d = {'a b': r}\nfor k in d:\n    k.split()",
        "def part(x): return x.split(':')[1]\npart(r)",
    ],
)
def test_look_alikes(code):
    assert found("r = order(1)", code) == []


def test_one_finding_a_tool_with_the_spot_and_the_field():
    line = 'é = float(r.split("Total: $")[1].split("\\n")[0])'
    [finding] = found(f"r = order(1)\n{line}", "r.split()\nr.splitlines()")
    assert finding.message.endswith("(3 places in this run)")
    assert (finding.line, line[slice(*finding.columns)]) == (2, 'r.split("Total: $")')
    assert finding.habit == "cuts `Total: $` out of this string"
    assert "Return a dict with the field `total`" in finding.help


@pytest.mark.parametrize("cut", ["r.split('$')[1]", "r.replace('$', '')"])
def test_the_help_puts_no_article_before_a_name(cut):
    [finding] = found(f"r = order(1)\napple = float({cut})")
    assert "a dict with the field `apple`" in finding.help


def test_a_helper_is_munging_when_the_rule_for_helpers_is_off():
    assert len(found("def part(x): return x.split(':')\npart(order(1))", select=[RULE])) == 1


def test_code_that_never_ran_is_not_munging():
    error = "Code execution failed at line '1 / 0' due to: ZeroDivisionError: division by zero"
    assert Story(tools=TOOLS).step("r = order(1)\n1 / 0\nr.split()").end(error=error).findings(RULE) == []


def test_a_real_agent():
    tool = make_tool(lambda number: "Total: $7.25", "order")
    agent = loudly.watch(code_agent(["r = order(1)", "final_answer(r[8:])"], [tool]))
    assert agent.run("What is the total?") == "7.25"
    assert [(f.rule, f.tool, f.step) for f in loudly.last_run(agent).findings] == [(RULE, "order", 2)]


def test_a_managed_agent_has_names_of_its_own():
    tool = make_tool(lambda number: "Total: $7.25", "order")
    clerk = code_agent(
        ["r = order(1)\nfinal_answer(r.split('$')[1])"], [tool], name="clerk", description="Asks."
    )
    steps = ["r = 'a b'", "clerk(task='Look.')", "final_answer(r.split())"]
    agent = loudly.watch(code_agent(steps, managed_agents=[clerk]))
    agent.run("What is the total?")
    assert [(f.tool, f.count) for f in loudly.last_run(agent).findings if f.rule == RULE] == [("order", 1)]


def test_it_can_be_raised_to_a_stop():
    story = Story(tools=TOOLS, stop_on=[RULE]).step("order(1).split()").end()
    assert story.trip().rule == RULE


def cut_by(tool, call, cut="r.split(':')[1]"):
    return Story(tools=[tool]).step(f"r = {call}\nx = {cut}").end().findings()


@pytest.mark.parametrize(
    "name",
    [
        "read_file",
        "readTextFile",
        "visit_webpage",
        "web_search",
        "arxiv_search",
        "sql_engine",
        "run_query",
        "bash",
        "fetch_url",
        "get_page",
        "inspect_file_as_text",
        "read_logs",
        "get_page_content",
        "http_get",
        "page_down",
    ],
)
def test_parsing_a_document_is_ordinary_work(name):
    assert cut_by(name, f"{name}(x)") == []


@pytest.mark.parametrize("name", ["get_order", "search_flights", "read_sensor", "fetch", "save_file"])
def test_a_tool_that_knows_its_record_is_no_reader(name):
    assert [finding.rule for finding in cut_by(name, f"{name}('A-17')")] == [RULE]


@pytest.mark.parametrize("address", ["cfg.json", "https://example.com/a", "SELECT a FROM b"])
def test_an_address_makes_a_reader_unless_the_tool_reports_on_it(address):
    assert cut_by("grab", f"grab({address!r})") == []
    assert cut_by("get_file_size", f"get_file_size({address!r})") != []


def test_an_input_for_an_address_makes_a_reader():
    assert cut_by("fetch", "fetch(page_url)") == []
    assert cut_by(ToolSpec(name="grab", inputs={"file_path": {}}), "grab(x)") == []


@pytest.mark.parametrize(
    ("name", "argument", "fires"),
    [("get_issue", "7", True), ("search", "'lamp'", True), ("read_file", "'cfg.json'", False)],
)
def test_json_text_from_an_mcp_tool(name, argument, fires):
    tool = make_tool(lambda x: '{"port": 80}', name)
    type(tool).__name__ = "MCPAdaptTool"
    step = f"import json\nfinal_answer(json.loads({name}({argument}))['port'])"
    agent = loudly.watch(code_agent([step], [tool], additional_authorized_imports=["json"]))
    assert agent.run("Which port?") == 80
    helps = [finding.help for finding in loudly.last_run(agent).findings]
    assert ["is an MCP tool whose" in h and "`structured_output=True`" in h for h in helps] == [True] * fires


def test_mcp_is_mentioned_only_for_json():
    assert "If it is an MCP tool" in found("import json\njson.loads(order(1))")[0].help
    assert "MCP" not in found("eval(order(1))")[0].help


def test_munging_in_and_outside_a_helper_is_one_finding():
    code = "order(1).split(':')\ndef part(x): return x.split('$')\npart(order(2))"
    assert Story(tools=TOOLS).step(code).end().rules() == [(RULE, "warning")]


def test_a_loop_over_the_pieces_asks_for_a_list():
    [finding] = found("for row in order(1).splitlines():\n    tip = float(row.split(',')[1])")
    assert "Return a list, with a dict for each record" in finding.help
