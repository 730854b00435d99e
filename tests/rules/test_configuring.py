import asyncio
import json
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from agent_makers import calling_agent, code_agent, make_tool, recorded
from doc_pages import python_under
from scripted import tool_call

import loudly
from loudly import settings
from loudly.cli.main import main
from loudly.pool import ordered_map
from loudly.rules import registry
from loudly.rules.overlap import without_overlap
from loudly.store.fingerprint import fingerprint
from loudly.store.folder import scanning
from loudly.trace.runfile import read_run

[EXAMPLE] = python_under("docs/options.md", "Your own rules")


def forget_own_rules():
    while registry._USER_RULES:
        del registry.RULES[registry._USER_RULES.pop()]


@pytest.fixture(autouse=True)
def _rules_file():
    Path("mine.py").write_text(EXAMPLE)
    yield
    forget_own_rules()


def refunds(job="refunds", amounts=(500,), **options):
    with suppress(loudly.Tripped), loudly.AgentTrace(job, **options) as trace:
        for amount in amounts:
            trace.log("tool_result", tool="refund", input={"amount": amount}, preview="ok")
    return trace.path


def errors(path, **options):
    (report,) = loudly.check(path, **options)
    return report.outcome, [finding.rule for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize(("entry", "stops"), [("no-progress-loop:ref*", False), ("no-*:other", True)])
def test_a_rule_is_ignored_for_one_tool(entry, stops):
    expected = ("stopped", ["no-progress-loop"]) if stops else ("unknown", [])
    assert errors(refunds(amounts=[1] * 3, ignore=[entry])) == expected


def test_a_code_agents_loop_is_ignored_for_one_tool():
    agent = code_agent([*["look()"] * 4, "final_answer(1)"], [make_tool(lambda: "same", "look")])
    assert loudly.watch(agent, ignore=["no-progress-loop:look"]).run("Go.") == 1


def test_a_raised_rule_stops_the_run_and_check_agrees():
    agent = loudly.watch(code_agent(["*a, b = 1, 2, 3"]), stop_on=["sandbox-rejection"])
    with pytest.raises(loudly.Tripped) as caught:
        agent.run("Go.")
    assert loudly.check(caught.value.path)[0].findings == [caught.value.finding]


@pytest.mark.parametrize("max_seconds", [None, 600])
@pytest.mark.parametrize("kind", ["stock", "sandbox", "tool-calling"])
def test_a_call_that_a_rule_stops_is_not_made(kind, max_seconds, request):
    if kind == "sandbox":
        request.getfixturevalue("confinable")
    refund = make_tool(lambda amount: "done", "refund")
    if kind == "tool-calling":
        agent = calling_agent([tool_call("refund", amount=5), tool_call("refund", amount=500)], [refund])
    else:
        agent = code_agent(["refund(5)\nrefund(500)"], [refund])
    loudly.watch(agent, rules=["mine.py"], sandbox=kind == "sandbox", max_seconds=max_seconds)
    with pytest.raises(loudly.Tripped) as caught:
        agent.run("Go.")
    assert refund.calls == [(5,)]
    assert recorded(agent).calls[-1].result.result == "Not called: big-refund stopped the run."
    assert loudly.check(caught.value.path)[0].findings == [caught.value.finding]


@pytest.mark.parametrize("way", ["plain", "async", "span"])
def test_a_call_that_a_rule_stops_in_a_loop_of_your_own_is_not_made(way):
    made = []

    def refund(amount):
        made.append(amount)

    async def later(amount):
        made.append(amount)

    later.__name__ = "refund"
    with (
        pytest.raises(loudly.Tripped, match="big-refund"),
        loudly.AgentTrace("a", rules=["mine.py"]) as trace,
    ):
        if way == "span":
            with trace.span("tool", tool="refund", input={"amount": 500}):
                refund(500)
        elif way == "async":
            asyncio.run(trace.tool(later)(500))
        else:
            trace.tool(refund)(500)
    assert made == []


def test_a_call_that_is_logged_afterwards_keeps_its_result_though_a_rule_stops_at_it():
    [call] = read_run(refunds(rules=["mine.py"])).calls
    assert (call.result.ok, call.result.result) == (True, "ok")


def test_one_check_gives_each_run_its_own_jobs_options(capsys):
    paths = [str(refunds(job)) for job in ("refunds", "other", "refunds")]
    Path("loudly.toml").write_text("[jobs.refunds]\nrules = ['mine.py']")
    assert main(["check", "--format", "json", *paths]) == 1
    assert [len(run["findings"]) for run in json.loads(capsys.readouterr().out)["runs"]] == [1, 0, 1]


def test_each_job_has_its_own_options():
    earlier = refunds(), refunds("other")
    Path("pyproject.toml").write_text("[tool.loudly.jobs.refunds]\nrules = ['mine.py']")
    Path("loudly.toml").write_text("repeats = 4\n[jobs.refunds]\nrepeats = 9\n[[review]]\njob = 'a'")
    assert [errors(path)[1] for path in earlier] == [["big-refund"], []]
    assert [errors(refunds(job))[0] for job in ("refunds", "other")] == ["stopped", "unknown"]
    assert [settings.load(job=job).options.repeats for job in ("refunds", "other")] == [9, 4]
    assert settings.reviews() == [{"job": "a"}]


def test_a_stop_by_a_rule_that_is_unknown_here_is_kept_and_a_trace_loads_no_code():
    path = refunds(rules=["mine.py"], select=["big-refund"])
    forget_own_rules()
    text = path.read_text()
    assert '"rules":["big-refund"]' in text
    path.write_text(text.replace('"rules":["big-refund"]', '"rules":["mine.py"]'))
    assert errors(path) == ("stopped", ["big-refund"])
    assert [gap.rule for gap in loudly.check(path)[0].not_checked] == ["big-refund"]
    assert "big-refund" not in registry.RULES


def test_own_rules_reach_sarif_pages_and_the_fingerprint(capsys):
    path, before = refunds(), fingerprint()
    assert main(["check", str(path), "--rules", "mine.py", "--format", "sarif"]) == 1
    (run,) = json.loads(capsys.readouterr().out)["runs"]
    assert run["tool"]["driver"]["rules"][run["results"][0]["ruleIndex"]]["id"] == "big-refund"
    forget_own_rules()
    Path("loudly.toml").write_text("rules = 'mine.py'")
    assert main(["rule", "big-refund"]) == 0
    assert "over the limit" in capsys.readouterr().out
    loaded = fingerprint()
    Path("mine.py").write_text(EXAMPLE.replace("100", "900"))
    assert len({before, loaded, fingerprint()}) == 3
    work = partial(scanning._scan_in_worker, path.parent, fingerprint())
    assert list(ordered_map(work, [[]], lost=pytest.fail, may_fork=False)) == [b"[]"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("on_tool_call", "on_toolcall", "did you mean `on_tool_call`"),
        ("big-refund", "budget-burn", "two rules are called"),
        ('name = "big-refund"', "", "needs a name"),
        ("import loudly", "1 / 0", "line 1: ZeroDivisionError"),
        ("(loudly.Rule)", "", "defines no subclass"),
    ],
)
def test_a_faulty_file_of_rules_is_named(old, new, message):
    Path("mine.py").write_text(EXAMPLE.replace(old, new))
    with pytest.raises(settings.SettingsError, match=message):
        loudly.AgentTrace(rules=["mine.py"])


def test_merged_options_are_validated():
    path = refunds(select=["budget-burn"])
    with pytest.raises(settings.SettingsError, match="no rule to check"):
        loudly.check(path, ignore=["budget-burn"])
    Path("loudly.toml").write_text("[jobs.refunds]\nstop_on = ['budget-brun']")
    with pytest.raises(settings.SettingsError, match="did you mean `budget-burn`"):
        loudly.check(path)


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ("refetch warning", "no-progress-loop error", 1),
        ("refetch error", "same-result-loop warning", 2),
        ("flooded-output warning", "refetch warning", 1),
        ("repeated-error warning", "silent-retry warning", 1),
        ("repeated-error error", "silent-retry error", 2),
    ],
)
def test_only_a_finding_as_grave_hides_another(first, second, kept):
    found = [
        loudly.Finding(rule=rule, severity=severity, message="", help="", events=("1",))
        for rule, severity in (first.split(), second.split())
    ]
    assert without_overlap(found) == found[-kept:]
