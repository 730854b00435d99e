"""Whole jobs, run by real agents and by hand-written loops, and the verdict that each should get."""

import json
from contextlib import suppress

import pytest
from agent_makers import calling_agent, code_agent, make_tool, recorded
from scripted import tool_call

import loudly
from loudly.cli.main import main
from loudly.rules.stored_run import check_run
from loudly.sandbox import confinement
from loudly.studies import writeups
from loudly.studies.fit.run_summary import summarise
from loudly.studies.fit.verdict import fit_job
from loudly.trace.events import ToolCall, ToolResult
from loudly.trace.run import Run

SEARCH, FAN, BRANCH = "iterative-search", "fan-out", "branching"


@pytest.fixture(autouse=True)
def _has_sandbox(monkeypatch):
    class Offer:
        available, why = True, "no kernel support"

    monkeypatch.setattr(confinement, "probe", lambda: Offer)
    return Offer


def world(n):
    """The tools of run number `n`."""
    tries = []

    def flaky(x):
        tries.append(x)
        return "Error: timed out" if len(tries) <= n % 3 else f"data{n}"

    def search(x):
        return f"lead{n}" if "deep" in x or x.count(" ") > n % 2 else ""

    return {
        "price": lambda x: len(str(x)) + n,
        "stock": lambda x: n % 2 * (n + 3),
        "order": lambda x: f"ordered {x}",
        "notify": lambda x: f"told {x}",
        "user": lambda x: f"Name: u{n}",
        "boss": lambda x: f"b{x}",
        "items": lambda x: [f"sku{n}x{i}" for i in range(2 + n % 3)],
        "three": lambda x: [f"sku{n}x{i}" for i in range(3)],
        "route": lambda x: [f"from{n}", f"to{n}"],
        "status": lambda x: "done" if tries.append(x) or len(tries) > n % 2 else "pending",
        "flaky": flaky,
        "search": search,
    }


# Lines of generated code, with `N` for the run's number and `;;` between steps.
CODE = {
    "lookup": ("r = price('fruitN')", "direct-call"),
    "lookup-reformatted": ("r = user('N') ;; r = r.split(': ')[1].upper() if ':' in r else r", "direct-call"),
    "lookup-retried": ("for _ in range(3):\n r = flaky('a')\n if 'Error' not in r: break", "direct-call"),
    "lookup-then-wording": ("r = 'yes' if stock('a') else 'no'", "direct-call"),
    "poll": ("r = status('a')\nwhile r != 'done':\n r = status('a')", "direct-call"),
    "arithmetic": ("r = N * 7", "direct-call"),
    "chain": ("r = notify(order(price(user('N'))))", "script"),
    "chain-in-steps": ("a = user('N') ;; b = boss(a) ;; c = boss(b) ;; r = notify(c)", "script"),
    "chain-reformatted": ("a = user('N')\nif ':' in a:\n a = a.split(':')[1]\nr = notify(a)", "script"),
    "chain-checked": ("a = user('N')\nif not a:\n final_answer('none')\nr = notify(a)", "script"),
    "chain-retried": ("a = flaky('a')\nwhile 'Error' in a:\n a = flaky('a')\nr = notify(a)", "script"),
    "fixed-list": ("r = sum(price(f) for f in ['a', 'bb', 'ccc'])", "script"),
    "fan-out": ("r = sum(price(i) for i in items('N'))", FAN),
    "fan-out-later": ("a = three('N') ;; r = 0\nfor i in a:\n r += price(i)", FAN),
    "fan-out-of-task": ("r = max(price(i) for i in range(2 + N))", FAN),
    "search": ("q = 'tea'\nr = search(q)\nwhile not r:\n q += ' more'\n r = search(q)", SEARCH),
    "search-in-steps": ("a = search('tea') ;; r = search('tea deep')", SEARCH),
    "branch": ("if stock('a'):\n r = order('a')\nelse:\n r = notify('a')", BRANCH),
    "branch-one-way": ("r = stock('a')\nif r:\n order('a')", BRANCH),
    "branch-on-argument": ("r = notify('sales' if stock('a') else 'buying')", BRANCH),
}


def until_found(t, n):
    query = "tea"
    while not t["search"](query):
        query += " more"


def walk(t, n):
    name = "b" * (n % 3) + "x"
    while len(name := t["boss"](name)) < 5:
        pass


def retried(t, n):
    while "Error" in (found := t["flaky"]("a")):
        pass
    t["notify"](found)


# Given the tools and the run's number. Each is played by a ToolCallingAgent and by a hand-written loop.
CALLS = {
    "lookup": (lambda t, n: t["price"](f"fruit{n}"), "direct-call"),
    "router": (lambda t, n: t["price" if n % 2 else "user"]("a"), "direct-call"),
    "chain": (lambda t, n: t["notify"](t["order"](t["boss"](t["user"](n)))), "script"),
    "two-chains": (lambda t, n: t[x := "boss" if n % 2 else "order"](t[x](n)), "script"),
    "walk": (walk, SEARCH),
    "retried": (retried, "script"),
    "two-fields": (lambda t, n: [t["price"](end) for end in t["route"]("a")], "script"),
    "any-order": (lambda t, n: [t[x](n) for x in ["user", *["price", "boss"][:: n % 2 * 2 - 1]]], "script"),
    "whim": (lambda t, n: (t["boss"]("a"), t["order"]("a"), n % 2 and t["user"]("a")), "script"),
    "one-exception": (lambda t, n: (t["user"](n), t["order"]("a"), n == 2 and t["boss"]("a")), "script"),
    "fan-out": (lambda t, n: [t["price"](item) for item in t["items"]("a")], FAN),
    "fan-out-of-three": (lambda t, n: [t["price"](item) for item in t["three"]("a")], FAN),
    "search": (until_found, SEARCH),
    "branch": (lambda t, n: t["order" if t["stock"]("a") else "notify"]("a"), BRANCH),
    "early-answer": (lambda t, n: t["stock"]("a") and t["order"]("a"), BRANCH),
}


def tools_of(n):
    return [make_tool(function, name) for name, function in world(n).items()]


def run_code(code, n):
    steps = [*code.replace("N", str(n)).split(" ;; "), "final_answer(r)"]
    agent = loudly.watch(code_agent(steps, tools_of(n)), job="job", stop=False)
    agent.run("Do the job.")
    return recorded(agent)


def run_calling(play, n):
    replies = []

    def noting(name, function):
        return lambda x: replies.append(tool_call(name, x=x)) or function(x)

    play({name: noting(name, function) for name, function in world(n).items()}, n)
    agent = calling_agent([*replies, tool_call("final_answer", answer="Here it is.")], tools_of(n))
    loudly.watch(agent, job="job", stop=False).run("Do the job.")


def run_loop(play, n, job="job"):
    with loudly.AgentTrace(job, stop=False) as trace:
        for name, function in (tools := world(n)).items():
            function.__name__ = name
            tools[name] = trace.tool(function)
        play(tools, n)
        trace.log("answer", text="Here it is.")


def fit(capsys, *argv):
    capsys.readouterr()
    assert main(["fit", *argv, "--format", "json"]) == 0
    [job] = json.loads(capsys.readouterr().out)["jobs"]
    return job


def found(job):
    shapes = [each["shape"] for each in job["shapes"]]
    return "+".join(shapes) if job["verdict"] == "code-agent" else job["verdict"]


@pytest.mark.parametrize("name", CODE)
def test_code_agents(name, capsys):
    code, expected = CODE[name]
    for n in range(5):
        run_code(code, n)
    assert found(fit(capsys)) == expected


@pytest.mark.parametrize("runner", [run_calling, run_loop])
@pytest.mark.parametrize("name", CALLS)
def test_agents_without_code(name, runner, capsys):
    play, expected = CALLS[name]
    for n in range(6):
        runner(play, n)
    assert found(fit(capsys)) == expected


@pytest.mark.parametrize("name", ["lookup", "lookup-retried", "chain", "chain-retried", "fan-out", "branch"])
def test_a_source_without_calls_is_read_from_its_code(name):
    code, expected = CODE[name]
    summaries = []
    for n in range(5):
        run = Run([e for e in run_code(code, n).events if not isinstance(e, ToolCall | ToolResult)])
        run.start.lacks = ("tool-calls", "tool-results")
        summaries.append(summarise(run, check_run(run)))
    result = fit_job("job", summaries)
    assert (result.shapes[0].shape if result.shapes else result.verdict) == expected
    assert "weaker evidence" in result.reasons[-1]


def test_since_when_a_fixed_job_branches(capsys):
    for n in [1, 3, 5, 7, 9, 11, 0, 13, 2]:
        run_loop(CALLS["branch"][0], n)
    job = fit(capsys)
    assert (job["verdict"], job["branching_since"]["runs_before"]) == ("code-agent", 6)
    assert job["branching_since"]["run"] == job["paths"][1]["examples"][0]


def test_a_stray_run_does_not_date_the_change(capsys):
    for n in [*[1] * 5, 0, *[3] * 12, 2, 5, 4, 6]:
        run_loop(CALLS["branch"][0], n)
    assert fit(capsys)["branching_since"]["runs_before"] == 18


def test_crashed_runs_are_no_evidence(capsys):
    for n in range(4):
        run_loop(CALLS["chain"][0], n)
        with suppress(ZeroDivisionError):
            run_loop(lambda t, n: t["user"](n + 9) and 1 / 0, n)
    job = fit(capsys)
    assert (job["verdict"], job["left_out"]) == ("too-few-runs", {"crashed": 4})
    assert fit(capsys, "--no-sandbox")["verdict"] == "no-code-agent"
    run_loop(CALLS["chain"][0], 4)
    assert fit(capsys)["verdict"] == "script"


def test_a_machine_without_a_sandbox(capsys, request):
    request.getfixturevalue("_has_sandbox").available = False
    for n in range(5):
        run_loop(CALLS["chain"][0], n, "fixed")
        run_loop(CALLS["branch"][0], n, "free")
    assert fit(capsys, "--job", "fixed")["verdict"] == "script"
    assert fit(capsys, "--job", "fixed", "--no-sandbox")["verdict"] == "no-code-agent"
    assert fit(capsys, "--job", "free")["verdict"] == "no-code-agent"
    assert main(["fit", "--job", "fixd"]) == 2
    assert "fixed" in capsys.readouterr().err
    assert main(["fit", "--job", "free", "--emit-script"]) == 2


def test_costs_write_up_and_script(capsys):
    runs = [run_code(CODE["chain"][0], n) for n in range(5)]
    job = fit(capsys, "--save", "--author", "Tester")
    total = sum(run.tokens for run in runs)
    tokens = job["costs"]["tokens"]
    assert (tokens["per_run"], tokens["per_step"]) == (round(total / 5), round(total / 10))
    assert tokens["share_saved"] == round(sum(run.models[1].tokens for run in runs) / total, 3)
    assert "any-type" in job["costs"]["tool_docs"]["problems"]["price"]
    [saved] = writeups.load_all().writeups
    assert (saved.kind, saved.author, saved.verdict) == ("fit", "Tester", "script")
    assert saved.meta["command"] == "loudly fit --job=job"
    assert main(["fit", "--emit-script"]) == 0
    printed = capsys.readouterr()
    assert "job: script (5 runs)" in printed.err
    assert "notify" in printed.out
    compile(printed.out, "script.py", "exec")


@pytest.mark.parametrize(("folder", "shape"), [("tau-airline", FAN), ("mini-swe-agent", SEARCH)])
def test_real_jobs(folder, shape, shared_data, capsys):
    assert shape in found(fit(capsys, str(shared_data / folder), "--as-job", folder))


@pytest.mark.parametrize(("name", "status"), [("lookup", 0), ("poll", 1), ("arithmetic", 2)])
def test_exit_code_says_whether_the_draft_holds(name, status):
    for n in range(5):
        run_code(CODE[name][0], n)
    assert main(["fit", "--emit-script"]) == status


def test_tool_docs_name_a_few_tools_and_the_called_first(capsys):
    run_code("r = search('deep')", 1)
    main(["fit"])
    text = " ".join(capsys.readouterr().out.split())
    assert "tools (`search`:" in text
    assert f"{len(world(0)) - 5} more" in text
