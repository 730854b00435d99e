"""What calls and runs cost, from the price to each place that shows it."""

import json
import os
import random
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import genai_prices
import pytest
from agent_makers import calling_agent, code_agent, make_tool, recorded
from genai_prices.data import providers
from scripted import code
from smolagents.models import ChatMessage, TokenUsage

import loudly
from loudly.cli.main import main
from loudly.render.spans import spans_of
from loudly.rules.stored_run import check_run
from loudly.settings import SettingsError
from loudly.store.opening import open_store
from loudly.trace.cost.bill import dollars
from loudly.trace.cost.price_list import listed_rates
from loudly.trace.cost.rates import cost_at
from loudly.trace.events import ModelCall
from loudly.trace.usage import Usage, read_usage

PRICE = {"input": 1.0, "output": 4.0, "cached": 0.1, "cache_written": 2.0}
CALL = {"model": "mine", "input_tokens": 1000, "output_tokens": 100}


def logged(*calls, **options):
    with loudly.AgentTrace("job", **options) as trace:
        for number, call in enumerate(calls):
            trace.log("model", reply=f"Reply {number}.", **call)
        trace.log("answer", text="Paris.")
    return loudly.check("last")[0]


def printed(capsys, *arguments):
    capsys.readouterr()
    main(list(map(str, arguments)))
    return capsys.readouterr().out


def reply(text, raw=None):
    return ChatMessage("assistant", code(text), raw=raw, token_usage=TokenUsage(1000, 100))


def test_every_listed_model_costs_what_the_library_says():
    chance, compared = random.Random(1), 0
    for provider in providers:
        for model in provider.models[:: 1 + len(provider.models) // 12]:
            when = datetime.fromtimestamp(chance.uniform(1.70e9, 1.82e9), UTC)
            if (rates := listed_rates(f"{provider.id}/{model.id}", when.timestamp())) is None:
                continue
            read = chance.choice([5000, 300_000])
            usage = genai_prices.Usage(
                input_tokens=read, cache_read_tokens=700, cache_write_tokens=300, output_tokens=90
            )
            theirs = genai_prices.calc_price(
                usage, model.id, provider_id=provider.id, genai_request_timestamp=when
            )
            call = ModelCall(tokens=read + 90, output_tokens=90, cached_tokens=700, cache_written_tokens=300)
            assert cost_at(rates, call) == pytest.approx(float(theirs.total_price)), model.id
            compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    "name", ["gpt-4o-2024-08-06", "openai/gpt-4o", "openai:gpt-4o", "litellm_proxy/gpt-4o", "azure/gpt-4o"]
)
def test_a_name_may_hold_its_provider(name):
    assert listed_rates(name) == listed_rates("gpt-4o") is not None


@pytest.mark.parametrize("name", ["mine", "ollama/gpt-oss:20b", "hosted_vllm/gpt-4o", "", "a/\ud800"])
def test_an_unlisted_model_has_no_price(name):
    assert listed_rates(name) is None


def test_the_library_is_imported_once_for_a_model(tmp_path):
    script = (
        "import sys; from loudly.trace.cost.price_list import listed_rates\n"
        "print(listed_rates('gpt-4o').input, 'genai_prices' in sys.modules)"
    )

    def ask():
        env = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip()

    assert [ask(), ask()] == ["[(0, 2.5)] True", "[(0, 2.5)] False"]
    next(tmp_path.glob("loudly/*.json")).write_text("{torn")
    assert ask() == "[(0, 2.5)] True"


def test_reported_comes_before_own_prices_and_those_before_listed():
    call = CALL | {"model": "openai/gpt-4o"}
    assert logged(call).cost == 0.0035
    assert logged(call, prices={"gpt-4o": PRICE}).cost == 0.0014
    assert logged(call | {"cost": 0.25}, call | {"cost": 0}, prices={"gpt-4o": PRICE}).cost == 0.25


def test_cached_tokens_have_their_own_prices():
    usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 500}
    report = logged({"model": "mine", "usage": usage | {"output_tokens": 10}}, prices={"mi*": PRICE})
    assert report.cost == (100 + 100 + 1000 + 40) / 1e6


@pytest.mark.parametrize("call", [CALL | {"model": "other"}, {"model": "mine", "tokens": 50}, {}])
def test_one_unknown_call_makes_the_run_unknown(call):
    assert logged(CALL, call, prices={"mine": PRICE}).cost is None


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"cost": 0.5}, 0.5),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost_usd": "0.5"}, 0.5),
        ({"llm.cost.prompt": 0.25, "llm.cost.completion": 0.5}, 0.75),
        ({"gen_ai.usage.input_cost": 0.25, "gen_ai.usage.output_cost": 0.5}, 0.75),
        *(({"cost": bad}, None) for bad in (0, -1, True, "free", float("nan"), float("inf"), {})),
    ],
)
def test_reported_costs(fields, cost):
    assert read_usage({"prompt_tokens": 5, **fields}).cost == cost


def test_a_sum_with_an_unknown_part_is_unknown():
    paid = Usage(input=1, cost=0.5)
    assert (sum([paid, paid], Usage()).cost, (paid + Usage(input=1)).cost) == (1, None)


def test_max_cost_stops_before_the_reply_is_acted_on_and_check_agrees():
    look = make_tool(lambda n: f"page {n}", "look")
    agent = code_agent([reply(f"print(look({n}))") for n in range(9)], [look])
    loudly.watch(agent, max_cost=0.0028, prices={"*": PRICE})
    with pytest.raises(loudly.Tripped, match=r"cost \$0.0042, and its cap is \$0.0028") as stop:
        agent.run("Look.")
    assert len(look.calls) == 2
    assert check_run(recorded(agent)).findings == [stop.value.finding]


def test_managed_agents_count_at_their_own_price():
    helper = code_agent([reply(f"print({n})") for n in range(9)], name="helper", description="Helps.")
    helper.model.model_id = "dear"
    lead = code_agent([reply("helper('Go.')")], managed_agents=[helper])
    loudly.watch(lead, max_cost=1.5, prices={"*": PRICE, "dear": {"input": 1000, "output": 0}})
    with pytest.raises(loudly.Tripped):
        lead.run("Delegate.")
    assert loudly.last_run(lead).cost == 2.0014


def test_litellms_cost_is_recorded():
    raw = SimpleNamespace(usage={"prompt_tokens": 1000}, _hidden_params={"response_cost": 0.125})
    agent = loudly.watch(code_agent([reply("final_answer(1)", raw)]))
    agent.run("One.")
    assert loudly.last_run(agent).cost == 0.125


def test_an_unknown_price_is_refused_before_any_call():
    helper = calling_agent(["Hello."], name="helper", description="Helps.")
    lead = code_agent(["helper('Go.')"], managed_agents=[helper])
    lead.model.model_id, helper.model.model_id = "gpt-4o", "mine"
    with pytest.raises(SettingsError, match=r'prices=\{"mine": \{"input"'):
        loudly.watch(lead, max_cost=1)
    helper.model.model_id = "gpt-4o"
    loudly.watch(lead, max_cost=1)
    lead.model.model_id = "swapped"
    with pytest.raises(SettingsError, match="'swapped' is unknown"):
        lead.run("Go.")
    assert not lead.model.calls


def test_a_loop_is_warned_of_a_call_without_a_price():
    with pytest.warns(RuntimeWarning, match="`max_cost` cannot be held.*'mine'"):
        report = logged(CALL, max_cost=1)
    assert "budget-burn" in [gap.rule for gap in report.not_checked]


@pytest.mark.parametrize(
    "prices", [{"m": {"input": 1}}, {"m": PRICE | {"cache": 1}}, {"m": PRICE | {"input": -1}}, {"m": 3}, [1]]
)
def test_a_wrong_price_is_refused(prices):
    with pytest.raises(SettingsError, match="dollars a million tokens"):
        loudly.AgentTrace("job", prices=prices)


def test_stored_runs_are_priced_by_later_settings_and_flags(capsys):
    logged(CALL)
    assert "COST" not in printed(capsys, "list")
    assert "cost $0.14, and" in printed(capsys, "check", "--max-cost", "0.1", "--prices", "mine=100,400")
    Path("loudly.toml").write_text("[prices]\nmine = {input = 1, output = 4}\n")
    logged(CALL | {"model": "other"})
    assert "$0.0014" in printed(capsys, "list")
    assert "1 cost $0.0014, and the cost of 1 is unknown" in printed(capsys, "check")
    [week] = open_store().tallies(None).runs
    assert (week.runs, week.tokens, week.microdollars, week.with_cost, week.with_time) == (
        2,
        2200,
        1400,
        1,
        2,
    )


def test_show_diff_and_spans_have_the_cost(capsys, tmp_path):
    one, two = logged(CALL, prices={"mine": PRICE}), logged(CALL, CALL, prices={"mine": PRICE})
    shown = printed(capsys, "show", "last")
    assert (shown.count("$0.0028"), shown.count("$0.0014")) == (1, 2)
    assert "$0.0014 -> $0.0028" in printed(capsys, "diff", one.id, two.id)
    spans = spans_of(open_store().read(two.id), two)
    assert [cost for span in spans if (cost := span.attributes.get("llm.cost.total"))] == [0.0014] * 2


def test_a_tools_waste_has_a_cost(capsys):
    def get_page(url):
        return " ".join(f"{url}{n}" for n in range(4000))

    def refetching(model):
        with loudly.AgentTrace("job", prices={"mine": {"input": 10, "output": 10}}, stop=False) as trace:
            fetch = trace.tool(get_page)
            for number, url in enumerate("abacad"):
                trace.log("model", reply=f"Step {number}.", **CALL | {"model": model, "input_tokens": 30_000})
                fetch(url)
            trace.log("answer", text="Paris.")
        return json.loads(printed(capsys, "tools", "--format", "json"))["tools"][0]

    tool = refetching("mine")
    assert tool["wasted_cost"] == pytest.approx(tool["wasted_tokens"] * 10 / 1e6)
    assert dollars(tool["wasted_cost"]) in printed(capsys, "tools")
    assert refetching("other")["wasted_cost"] is None
    assert f"at least {dollars(tool['wasted_cost'])}" in printed(capsys, "tools")


def test_a_source_may_state_only_the_whole_cost(tmp_path):
    step = {"action": "ls", "observation": "a.py", "response": "Look."}
    stats = {"instance_cost": 1.25, "tokens_sent": 900, "tokens_received": 9}
    (path := tmp_path / "a.traj").write_text(
        json.dumps({"trajectory": [step], "info": {"model_stats": stats}})
    )
    [over], [under] = loudly.check(path, max_cost=1), loudly.check(path, max_cost=2)
    assert (over.cost, over.findings[0].message) == (1.25, "the run cost $1.25, and its cap is $1.00")
    assert "budget-burn" not in [each.rule for each in (*under.findings, *under.not_checked)]


def test_a_small_cost_never_reads_as_none():
    costs = [None, 0, 0.0000123, 0.5, 0.2282, 0.99999, 41, 1234.5]
    assert " ".join(map(dollars, costs)) == "? $0.00 $0.0000123 $0.50 $0.228 $1.00 $41.00 $1,234.50"
