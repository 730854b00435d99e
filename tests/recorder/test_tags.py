"""Tags, from where they are given to each place where a run is looked for."""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from agent_makers import code_agent, make_tool

import loudly
from loudly.cli.main import main
from loudly.importers.reading import read_runs
from loudly.settings import SettingsError
from loudly.store.base import Filter
from loudly.store.opening import open_store
from loudly.trace.runfile import read_run


def traced(job="support", **options):
    with loudly.AgentTrace(job, task="Find the order", **options) as trace:
        trace.tool(len)("order")
        trace.log("answer", text="It ships today.")
    return read_run(trace.path)


def printed(capsys, *argv):
    assert main([*argv, "--format", "json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_files_keywords_and_blocks_add_up_and_the_nearest_wins():
    Path("loudly.toml").write_text(
        'tags = {a = "file", b = "file"}\n[jobs.support.tags]\nb = "job"\nc = "job"'
    )
    with loudly.tagged(d="outer", e="outer"), loudly.tagged({"e": "inner"}, absent=None):
        tags = traced(tags={"c": "keyword", "d": "keyword"}).start.tags
    assert tags == {"a": "file", "b": "job", "c": "keyword", "d": "outer", "e": "inner"}
    assert traced("other").start.tags == {"a": "file", "b": "file"}


def test_each_thread_and_task_has_its_own():
    async def serve(user):
        with loudly.tagged(user=user):
            await asyncio.sleep(0)
            return traced().start.tags["user"]

    async def both():
        return await asyncio.gather(serve(1), serve(uuid.UUID(int=0)))

    assert asyncio.run(both()) == ["1", str(uuid.UUID(int=0))]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with loudly.tagged(user="here"):
            assert pool.submit(traced).result().start.tags == {}


@pytest.mark.parametrize(
    "tags", [["a"], "a=b", {"": "x"}, {"a=b": "x"}, {1: "x"}, {"a": [1]}, {"a": object()}]
)
def test_wrong_tags_are_refused(tags):
    with pytest.raises(SettingsError, match="tag"):
        traced(tags=tags)
    with pytest.raises(SettingsError, match="tag"), loudly.tagged(tags):
        pass


def test_secrets_are_redacted_and_ids_are_not():
    ids = {"user": "u-17", "session": str(uuid.uuid4()), "conversation": "conv_5j66UpCpwteGg4YS"}
    run = traced(tags=ids | {"api_key": "hunter2hunter2", "card": "no. 4242"}, redact=[r"\d{4}$(?<= 4242)"])
    assert ids.items() <= run.start.tags.items()
    assert "hunter2" not in Path(run.source).read_text()
    assert "4242" not in run.start.tags["card"]


@pytest.mark.parametrize("shared", [False, True])
def test_a_store_finds_runs_by_tag_and_by_its_words(request, shared):
    store = open_store(request.getfixturevalue("database_url") if shared else None)
    runs = [traced(tags={"user": user, "env": "prod"}) for user in ("ann", "Ann", "ann b")] + [traced()]
    for run in runs:
        store.add(run)

    def found(**filter):
        return {report.id for report in store.reports(Filter(**filter))}

    assert found(tags=(("user", "ann"), ("env", "prod"))) == {runs[0].id}
    assert found(tags=(("user", None),)) == found(words="ann") == {run.id for run in runs[:3]}
    assert found(tags=(("env", "ann"),)) == set()
    assert store.reports(Filter(tags=(("user", "Ann"),)))[0].tags == {"user": "Ann", "env": "prod"}


@pytest.mark.parametrize("sources", [[], [".loudly/runs"]])
def test_every_command_takes_the_filters(capsys, sources):
    run, _ = traced(tags={"user": "u-17"}), traced(tags={"user": "u-18"})
    chosen = [
        *sources,
        "--tag",
        "user=u-17",
        "--outcome",
        "success",
        "--tool",
        "len",
        "--until",
        "2999-01-01",
    ]
    for command in ("list", "check"):
        [only] = printed(capsys, command, *chosen)["runs"]
        assert (only["id"], only["tags"]) == (run.id, {"user": "u-17"})
    assert printed(capsys, "export", *chosen)["run_id"] == run.id
    assert printed(capsys, "tools", *chosen)["runs"] == 1
    for command in ("trend", "fit"):
        assert printed(capsys, command, *chosen) == printed(capsys, command, run.source)
    assert main(["check", *sources, "--tag", "user=nobody"]) == 2
    assert "nothing was checked" in capsys.readouterr().err


def test_show_and_the_exported_page_keep_tags_as_text(capsys):
    traced(tags={"user": "<b>\x1b[2J"})
    traced()
    assert main(["export", "--format", "html", "--tag", "user"]) == 0
    assert "user=&lt;b&gt;\\x1b[2J" in capsys.readouterr().out
    [tagged] = open_store().reports(Filter(tags=(("user", None),)))
    assert main(["show", tagged.id]) == 0
    assert "tags: user=<b>\\x1b[2J" in capsys.readouterr().out


def test_a_resumed_run_keeps_its_tags():
    agent = code_agent(["look(1)"], [make_tool(lambda q: "none", "look")])
    loudly.watch(agent, tags={"env": "prod"})
    with loudly.tagged(user="u-17"), pytest.raises(loudly.Tripped):
        agent.run("Look")
    again = loudly.watch(code_agent(["final_answer(1)"], agent.tools.values()))
    loudly.resume(again, "last")
    assert loudly.last_run(again).tags == {"env": "prod", "user": "u-17"}


def test_an_alert_has_the_tags():
    from loudly.outlets.alerts.alert import alert_for

    with pytest.raises(loudly.Tripped) as stop, loudly.AgentTrace(max_tokens=1, tags={"user": 7}) as trace:
        trace.log("model", tokens=2)
    alert = alert_for(stop.value.finding, read_run(trace.path))
    assert alert.tags == {"user": "7"}
    assert "user=7" in str(alert)


def test_otlp_carries_them_with_and_without_loudlys_own_events(capsys):
    tags = {"user": "u-17", "conversation": "c-1", "plan": "pro"}
    traced(tags=tags)
    assert main(["export", "--format", "otlp", "--output", "own.json"]) == 0
    text = Path("own.json").read_text()
    Path("plain.json").write_text(text.replace('"loudly.run"', '"x"'))
    Path("standard.json").write_text(text.replace('"loudly.', '"x.'))
    assert [run.start.tags for name in ("own.json", "plain.json") for run in read_runs(name)] == [tags] * 2
    assert [run.start.tags for run in read_runs("standard.json")] == [{"user": "u-17", "conversation": "c-1"}]


def test_langfuse_and_langsmith_traces_bring_theirs():
    time = "2026-01-05T10:00:00Z"
    call = {"id": "o", "traceId": "t", "type": "TOOL", "name": "look", "startTime": time, "output": "x"}
    langfuse = {"id": "t", "userId": "u", "sessionId": "s", "tags": ["beta"], "observations": [call]}
    metadata = {"user_id": "u", "thread_id": "c", "question": "private"}
    root = {"id": "r", "name": "a", "run_type": "chain", "session_id": "project", "tags": ["plan=pro"]}
    child = {"id": "c", "name": "look", "run_type": "tool", "tags": ["seq:step:1"]}
    Path("a.json").write_text(json.dumps(langfuse | {"environment": "default"}))
    Path("b.json").write_text(json.dumps(root | {"extra": {"metadata": metadata}, "child_runs": [child]}))
    assert loudly.check("a.json")[0].tags == {"user": "u", "session": "s", "beta": ""}
    assert loudly.check("b.json")[0].tags == {"user": "u", "conversation": "c", "plan": "pro"}
