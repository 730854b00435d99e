"""Secrets planted wherever a run has text reach nothing that loudly writes, shows or sends.

A harmless marker goes with them, and must be found in every place that is searched.
"""

import base64
import html
import json
import logging
import re
import shutil
import socket
import sqlite3
import sys
import threading
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from itertools import product
from pathlib import Path
from urllib.parse import unquote_to_bytes

import pytest
import requests
import sentry_sdk
import uvicorn
from agent_makers import calling_agent, code_agent, make_tool
from faults.listener import listening
from faults.recorders import steered_team
from faults.store_trials import SAMPLES
from fleet_agents import wait_for
from frameworks.conftest import NAMES, load
from frameworks.script import Script, call
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from scripted import code, tool_call
from span_story import traced

import loudly
from loudly.cli.main import main
from loudly.receiver.inbox_databases import database_of
from loudly.store.base import Filter
from loudly.store.opening import open_store
from loudly.web.app import create_app

MARKER = "Harmless7Marker4Text"
# By the text that holds it, the part that must get nowhere.
SECRETS = {
    "sk-ant-api03-" + "Zq7xWv2k" * 5: "Zq7xWv2kZq7x",
    "ghp_" + "a1B2c3D4e5F6" * 3: "a1B2c3D4e5F6",
    "AKIA" + "J7Q2M4X9T5R8W3ZK": "J7Q2M4X9T5R8",
    "ACCT-73914682055": "73914682055",
    "Plum8Velvet3Otter": "Plum8Velvet3",
    "password=Tiger4Lily9Pond": "Tiger4Lily9P",
    "postgres://ann:Heron5Maple2Fog@db/shop": "Heron5Maple2",
}
PLANT = " ".join([MARKER, *SECRETS])
# Fit for a file's name, or a job's.
NAME = " ".join([MARKER, *list(SECRETS)[1:5]])


def spellings(text):
    plain = text.encode()
    yield from (plain, text.encode("utf-16-le"), plain.hex().encode())
    for shift in range(3):
        # Less the letters that depend on the neighbours.
        yield base64.b64encode(bytes(shift) + plain)[4:-4]


def readings(data):
    """As it is, and without what a page, a terminal, JSON or a URL puts between and for letters."""
    text = re.sub(r"\\+u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), data.decode("latin-1"))
    text = html.unescape(re.sub(r"</?\w[^<>]*>|\x1b\[[\d;]*m", "", text))
    bare = re.sub(rb"[^0-9A-Za-z]", b"", unquote_to_bytes(text.encode(errors="ignore")))
    return (data + b"\n" + bare).lower()


def found_in(data, texts):
    haystack = readings(data)
    return [text for text in texts if any(needle.lower() in haystack for needle in spellings(text))]


def test_the_search_sees_through_encodings():
    secret = SECRETS["Plum8Velvet3Otter"]
    hidden = [
        *(base64.b64encode(f"{pad}{secret}!".encode()) for pad in ("", "a", "ab")),
        secret.encode("utf-16"),
        secret.encode().hex().upper().encode(),
        *("".join(form % ord(letter) for letter in secret).encode() for form in ("\\u%04x", "%%%x", "&#%d;")),
        *(f"{secret[:5]}{gap}{secret[5:]}".encode() for gap in ("</span><b>", "\x1b[0m", " │\n│ ")),
    ]
    assert [found_in(data, [secret, MARKER]) for data in hidden] == [[secret]] * len(hidden)


def make_agent():
    def look(query):
        return f"Total: $5; {query}"

    def fetch(options):
        return {"text": PLANT, PLANT: [PLANT.encode(), {PLANT}, ValueError(PLANT), Path(NAME)]}

    def fail(why):
        raise RuntimeError(why) from KeyError(PLANT)

    def save_file():
        Path("work", f"{NAME}.txt").write_text(PLANT)
        Path("work", f"old {NAME}.txt").unlink(missing_ok=True)

    steps = [
        f"1. Look up {PLANT}\n2. Answer",
        f"Thought: {PLANT}\n" + code(f"print(look({PLANT!r}).split('$')[1].split(';')[0])  # {PLANT}"),
        code(f"print(fetch({{'deep': [{PLANT!r}]}}))"),
        code(f"fail({PLANT!r})"),
        code(f"print({{}}[{PLANT!r}])"),
        code(f"x = = {PLANT!r}"),
        code(f"save_file()\nprint(helper(task={PLANT!r}))"),
        code(f"final_answer({PLANT!r})"),
    ]
    asks = [tool_call("look", query=PLANT), tool_call("final_answer", answer=PLANT)]
    helper = calling_agent(asks, [make_tool(look)], name="helper", description=PLANT)
    tools = [make_tool(function) for function in (look, fetch, fail, save_file)]
    tools[0].description = tools[0].inputs["query"]["description"] = PLANT
    agent = code_agent(["pass"], tools, managed_agents=[helper], planning_interval=100)
    agent.model.replies, agent.model.model_id = steps, NAME
    return agent


def record(outlets):
    """A watched team that answers, an agent that is stopped, a steered team, and a loop that crashes."""
    outlets = outlets | {"tags": {NAME: NAME}}
    Path("work").mkdir()
    Path("work", f"old {NAME}.txt").write_text("old")
    agent = loudly.watch(make_agent(), job=NAME, workspace="work", **outlets)
    assert agent.run(PLANT, additional_args={"given": PLANT}) == PLANT

    stuck = code_agent([f"print(look({PLANT!r}))"], [make_tool(lambda query: f"Error: {query}", "look")])
    with pytest.raises(loudly.Tripped) as stop:
        loudly.watch(stuck, job=NAME, **outlets).run(PLANT)

    with loudly.tagged(user=NAME):
        steered_team(lambda query: f"Error: {query}", PLANT, job=NAME, **outlets).run(PLANT)

    with pytest.raises(KeyError), loudly.AgentTrace(NAME, task=PLANT, **outlets) as trace:
        trace.log("plan", steps=[PLANT])
        trace.log("model", tokens=5, reply=PLANT, prompt=PLANT)
        trace.log(PLANT, **{PLANT: PLANT})
        with trace.span("tool", tool=NAME, input=PLANT):
            trace.log("tool_result", tool=NAME, ok=False, preview=PLANT)
        with trace.span(PLANT, detail=PLANT):
            raise KeyError(PLANT)
    return [loudly.last_run(agent).id, stop.value.run_id, trace.run_id], stop.value, trace


@contextmanager
def serving(store):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(store), log_config=None, access_log=False))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started, "the server")
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def files_in(folder, pattern="*"):
    """Names too."""
    found = b""
    for path in Path(folder).rglob(pattern):
        with suppress(IsADirectoryError, FileNotFoundError):
            found += bytes(path) + b"\n"
            found += path.read_bytes()
    return found


def tables_of(store):
    """Read through the database, which would undo any compression or splitting of its own."""
    with closing(database_of(store)) as database, database.reading() as db:
        listing = (
            "SELECT tablename FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
        )
        if not hasattr(store, "connection"):
            listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
        cells = [
            cell for (name,) in db.rows(listing) for row in db.rows(f"SELECT * FROM {name}") for cell in row
        ]
    return b"\n".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)


def foreign_traces():
    """As other recorders leave them, with nothing redacted. Gives the files, and an OTLP request."""
    agent = make_agent()
    with traced() as exporter:
        agent.run(PLANT)
    request = encode_spans(exporter.get_finished_spans())
    request.resource_spans[0].resource.attributes.add(key="service.name").value.string_value = NAME
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": NAME, "arguments": json.dumps({"q": PLANT})},
    }
    chat = [
        {"role": "user", "content": PLANT},
        {"role": "assistant", "content": PLANT, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": PLANT},
        {"role": "assistant", "content": PLANT},
    ]
    Path("foreign").mkdir()
    Path("foreign/chat.json").write_text(json.dumps({"model": NAME, "messages": chat}))
    Path("foreign/steps.json").write_text(json.dumps(agent.memory.get_full_steps(), default=str))
    Path("foreign/spans.pb").write_bytes(request.SerializeToString())
    for scope in request.resource_spans[0].scope_spans:
        for span in scope.spans:
            span.trace_id = b"\x07" * 16
    return request.SerializeToString()


@pytest.fixture(autouse=True)
def known_secrets(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("SHOP_API_KEY", "Plum8Velvet3Otter")
    Path("loudly.toml").write_text("redact = ['ACCT-\\d{11}']\n")


def in_the_store():
    """What is found in its run files, and then in its index too."""
    open_store().count()
    return [found_in(files_in(f".loudly/{part}"), [MARKER, *SECRETS.values()]) for part in ("runs", "index")]


@pytest.mark.parametrize("name", NAMES)
def test_no_adapter_stores_a_secret(name, absent):
    if isinstance(driver := load(name), str):
        absent(f"{driver} is not installed")

    def look(query: str) -> str:
        return query

    def fail(why: str) -> str:
        raise RuntimeError(why)

    look.__doc__ = fail.__doc__ = PLANT
    turns = [call("look", query=PLANT), *[call("fail", why=PLANT)] * 6, PLANT]
    agent = driver.build(Script(turns), [look, fail])
    loudly.watch(agent, job=NAME, tags={NAME: NAME}, nudges=1, on_stop="answer")
    driver.run(agent, PLANT)
    assert loudly.last_run(agent).nudges
    assert in_the_store() == [[MARKER]] * 2


def planted(value):
    """In each text with a space. Other texts are mostly ids and kinds, by which a format is read."""
    if isinstance(value, dict):
        return {key: planted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(planted, value))
    if not isinstance(value, str) or " " not in value:
        return value
    with suppress(ValueError):
        return json.dumps(planted(json.loads(value)))
    return f"{value} {PLANT}"


# A notebook holds a console's boxes, which further text would break.
@pytest.mark.parametrize(
    "folder", sorted({path.parent.name for path in SAMPLES.glob("*/*.json*")} - {"notebook"})
)
def test_no_importer_stores_a_secret(folder, capsys):
    for path in shutil.copytree(SAMPLES / folder, Path("given")).glob("*.json*"):
        text = path.read_text(encoding="utf-8")
        documents = text.splitlines() if path.suffix == ".jsonl" else [text]
        path.write_text("".join(json.dumps(planted(json.loads(each))) + "\n" for each in documents))
    assert main(["import", "given"]) == 0
    # loudly's own files are shown as they were recorded, and redacted anew only on their way into a store.
    main(["check", *([] if folder.startswith("loudly") else ["given"])])
    assert found_in("".join(capsys.readouterr()).encode(), SECRETS.values()) == []
    assert in_the_store() == [[MARKER]] * 2


def test_a_servers_alert_holds_no_secret():
    stuck = code_agent([f"print(look({PLANT!r}))"], [make_tool(lambda query: f"Error: {query}", "look")])
    with traced() as exporter:
        stuck.run(PLANT, max_steps=4)
    request = encode_spans(exporter.get_finished_spans())
    request.resource_spans[0].resource.attributes.add(key="service.name").value.string_value = NAME
    with listening() as hook:
        with Path("loudly.toml").open("a") as file:
            file.write(f'alerts = ["{hook.url}/hook"]\nalert_on = ["*"]')
        with serving(open_store()) as site:
            headers = {"Content-Type": "application/x-protobuf"}
            assert requests.post(f"{site}/v1/traces", request.SerializeToString(), headers=headers).ok
            wait_for(lambda: hook.posts, "the alert")
    for data in (b"".join(hook.bodies("/hook")), files_in(".loudly/inbox")):
        assert found_in(data, [MARKER, *SECRETS.values()]) == [MARKER]


@pytest.mark.parametrize("shared", [False, True], ids=["folder", "postgres"])
def test_a_planted_secret_gets_nowhere(shared, request, monkeypatch, capsys, caplog):
    location = request.getfixturevalue("database_url") if shared else ".loudly"
    monkeypatch.setattr(sys, "path", list(sys.path))
    places = defaultdict(bytes)

    def command(*words, place=None):
        capsys.readouterr()
        status = main(list(words))
        said = capsys.readouterr()
        assert status in (0, 1), (words, said.err)
        places[place or " ".join(words)] += (said.out + said.err).encode()

    with listening() as listener:
        dsn = listener.url.replace("//", "//key@") + "/1"
        client = sentry_sdk.Client(dsn, attach_stacktrace=True, default_integrations=False)
        monkeypatch.setattr(sentry_sdk.get_global_scope(), "client", client)
        called = []
        alerts = ["logging", "sentry", f"{listener.url}/hook", called.append]
        ids, stop, trace = record({"send": listener.url, "alerts": alerts, "alert_on": ["*"]})
        for thread in threading.enumerate():
            if thread.name == "loudly-send" or (thread.name == "loudly-alert" and thread.daemon):
                thread.join(60)
        client.close(60)
        command("export", "--to", f"{listener.url}/again", place="commands")
    for path, headers, body in listener.posts:
        places[f"requests to {path}"] += headers + body
    assert len([place for place in places if place.startswith("requests")]) == 4
    logged = [entry for entry in caplog.records if entry.levelno >= logging.WARNING]
    places["callback"] = repr(called).encode()
    places["logging"] = repr([vars(entry) for entry in logged if entry.name.startswith("loudly")]).encode()
    places["Tripped"] = f"{stop} {stop.finding!r}".encode()
    places["dump"] = trace.dump().encode()

    otlp_request = foreign_traces()
    if shared:
        command("import", "--store", location, place="commands")
        monkeypatch.setenv("LOUDLY_STORE", location)
    command("import", "foreign", "--job", NAME, place="commands")
    store = open_store(location)
    with serving(store) as site, requests.Session() as session:

        def fetch(page):
            answer = session.get(site + page)
            assert answer.status_code == 200, page
            return answer.content

        headers = {"Content-Type": "application/x-protobuf"}
        assert session.post(f"{site}/v1/traces", otlp_request, headers=headers).status_code == 200
        wait_for(lambda: store.count() == 8, "the received run")
        form = {"token": "a" * 32, "step": 0, "note": PLANT, "lesson": PLANT}
        assert session.post(f"{site}/runs/{ids[0]}/review", form).ok
        places["drafts"] = b"".join(store.drafts.unsaved().values())
        places["search"] = fetch(f"/?q={MARKER}")
        assert [store.reports(Filter(words=secret)) for secret in SECRETS.values()] == [[]] * len(SECRETS)
        assert len(store.reports(Filter(words=MARKER))) == 8
        places["tables"] = tables_of(store)
        if not shared:
            places["inbox"] = files_in(".loudly/inbox")
            places["write-ahead log"] = files_in(".loudly/inbox", "*-wal")
            with closing(sqlite3.connect(next(Path(".loudly/index").glob("*.sqlite")))) as index:
                places["index tables"] = "\n".join(index.iterdump()).encode()
                places["index"] = files_in(".loudly/index")

        answered, stopped, _ = ids
        if not shared:
            for run_id, part in product(store.ids(), ("", "/text?part=0", "/evidence", "/review")):
                places[f"page {part}"] += fetch(f"/runs/{run_id}{part}")
            for step in store.read(answered).steps:
                places["pages of steps"] += fetch(f"/runs/{answered}?step={step}")
            Path("shop.py").write_text("def build(): ...")
            command(
                "review", "--add", answered, "--agent", "shop.py:build", "--answer", "5", place="commands"
            )
            places["task"] = Path("loudly.toml").read_bytes()
            review = ("--trace", answered, "--verdict", "wrong", "--lesson", PLANT, "--note", f"1={PLANT}")
            command("review", *review, "--author", "ann", place="commands")
            places["review"] = files_in(".", "*.md")
            sides = [f".loudly/runs/{run_id}.jsonl" for run_id in (answered, stopped)]
            command("compare", "--runs", *sides, "--save", "--author", "ann", place="commands")
            command("fit", "--save", "--author", "ann")
            places["write-ups"] = files_in(".", "*.md")
            command("publish", "site", place="commands")
            places["site"] = files_in("site")
        pages = (
            "/",
            "/tools",
            "/trends",
            f"/diff?a={answered}&b={stopped}",
            *(() if shared else ["/reviews"]),
        )
        for page in pages:
            places[f"page {page}"] = fetch(page)

    if not shared:
        for name, *formats in [
            ("check", "text", "json", "sarif", "github"),
            ("list", "text", "json"),
            ("tools", "text", "json", "markdown"),
            ("trend", "json"),
            ("fit", "text", "json"),
            ("export", "json", "otlp"),
        ]:
            for format_name in formats:
                command(name, "--format", format_name)
        for source in (*ids, *map(str, Path("foreign").iterdir())):
            command("show", source, "--all")
            command("export", source, "--format", "html")
            for format_name in ("json", "evidence"):
                command("show", source, "--format", format_name, place=f"show as {format_name}")
        for format_name in ("text", "json"):
            command("diff", answered, stopped, "--all", "--format", format_name)
        command("check", "foreign", "--format", "json")
        command("export", "foreign", "--format", "otlp")
        command("trend", place="commands")
        command("prune", "--older-than", "0s", "--dry-run")

    places["run files"] = files_in(".loudly/runs")
    for given in ("foreign", "work"):
        shutil.rmtree(given)
    places["all files"] = files_in(".")
    # What these say of their work need not quote a run.
    assert found_in(places.pop("commands"), SECRETS.values()) == []
    found = {place: found_in(data, [MARKER, *SECRETS.values()]) for place, data in places.items()}
    assert {place: texts for place, texts in found.items() if texts != [MARKER]} == {}
