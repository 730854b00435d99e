"""Writes the fixtures of the current run file version and store schema. Those that exist are never touched.

Run `python tests/formats/write_fixtures.py`. A store's fixtures need PostgreSQL's server.
"""

import getpass
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir, closing, suppress
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1]))

from formats import samples, shop
from formats.contents import ALERTS, COLLECTOR, COMPARE, DRAFT, HERE, ONE_BLOCK, command, contents
from postgres import Postgres, programs
from smolagents import AgentError, tool

import loudly
from loudly.adapters.smolagents.scripted import code
from loudly.importers.reading import read_runs
from loudly.outlets.otlp.delivery import Delivery
from loudly.outlets.otlp.endpoint import endpoint
from loudly.receiver import wire
from loudly.receiver.alert_outbox import Outbox
from loudly.receiver.alerting import Alerter
from loudly.receiver.inbox import Inbox
from loudly.receiver.inbox_databases import database_of
from loudly.receiver.intake import Intake
from loudly.render.otlp import to_otlp_protobuf
from loudly.render.spans import spans_of
from loudly.rules.stored_run import check_run
from loudly.store import migrations
from loudly.store.opening import open_store
from loudly.studies.review.draft import Draft, Entry
from loudly.trace.events import FORMAT_VERSION

CHAT = [
    {"role": "user", "content": shop.TASK},
    {"role": "assistant", "content": "Ripe or green?"},
    {"role": "user", "content": "Ripe."},
    {"role": "assistant", "content": "21.75"},
]
# So that the spans are due, whatever a machine's clock says.
LONG_AGO = 1e9


def watched(agent, **options):
    with suppress(loudly.Tripped, AgentError):
        loudly.watch(agent, job="prices", **options).run(shop.TASK)
    return Path(loudly.last_run(agent).path)


def finished():
    """Its code cites the reply, and its output cites the tool's result."""
    read = code(f"# {shop.PAGE}\nprint(read_leaflet())")
    return watched(shop.agent(shop.LOOK_UP, f"Thought: Is there an offer?\n{read}", shop.ANSWER))


def team():
    clerk = shop.agent(shop.LOOK_UP, shop.ANSWER, name="clerk", description="Knows the prices.")
    replies = "1. Ask the clerk.\n2. Answer.", code("1 / 0"), code("final_answer(clerk(task='Mangoes?'))")
    return watched(shop.agent(*replies, managed_agents=[clerk], planning_interval=9))


def stopped():
    return watched(shop.agent(shop.LOOK_UP))


def nudged():
    """It recovers. It has tags and a cost too."""
    agent = shop.agent(*[shop.LOOK_UP] * 3, shop.ANSWER)
    prices = {"*": {"input": 1.0, "output": 4.0, "cached": 0.1}}
    return watched(agent, nudges=1, max_cost=0.5, prices=prices, tags={"user": "u-17"})


def stopped_agent():
    clerk = shop.agent(shop.LOOK_UP, name="clerk", description="Knows the prices.")
    loudly.watch(clerk, max_tokens=100_000)
    replies = code("print(clerk(task='Mangoes?'))"), shop.LOOK_UP, shop.ANSWER
    return watched(shop.agent(*replies, managed_agents=[clerk]), stop_scope="agent")


def answered_after_stop():
    return watched(shop.agent(*[shop.LOOK_UP] * 3, "Three mangoes cost 21.75."), on_stop="answer")


def interrupted():
    @tool
    def pause() -> None:
        """Ends the run after this step."""
        agent.interrupt()

    agent = shop.agent(shop.LOOK_UP, code("pause()"), shop.ANSWER)
    agent.tools[pause.name] = pause
    return watched(agent)


def resumable():
    return watched(shop.agent(shop.LOOK_UP, ConnectionError("the model is down")))


def crashed():
    """As a kill leaves it, in the middle of writing a tool's result."""
    path = finished()
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b'"tool_result"') + 30])
    return path


def out_of_time():
    released = threading.Event()

    def wait():
        released.wait()

    with suppress(loudly.Tripped), loudly.AgentTrace("waiting", max_seconds=1) as trace:
        trace.tool(wait)()
    released.set()
    return trace.path


def values():
    with loudly.AgentTrace("values", stop=False) as trace:
        for name in samples.VALUES:
            trace.tool(samples.sample)(name)
        trace.log("answer", text="That is one of each.")
    return trace.path


def by_hand():
    def fetch(page, password):
        return shop.PAGE * (70 if page == "long" else 1)

    def save(text):
        Path("workspace/page.txt").write_text(text)

    Path("workspace").mkdir()
    # A lower limit keeps the file small. A reader does not know the limit.
    limit = patch("loudly.trace.capture.MAX_STORED", 11_000)
    with limit, loudly.AgentTrace("notes", task="Save the page.", workspace="workspace") as trace:
        trace.log("model", input_tokens=120, output_tokens=30, cost=0.00024)
        trace.log("plan", steps=["Fetch the page", "Save it"])
        trace.tool(save, writes=True)(trace.tool(fetch)("short", password="open-sesame-1234"))
        trace.tool(fetch)("long", password="")
        trace.log("progress", pages=2)
        trace.log("answer", text="I saved the page.")
    trace.dump("dump.json")
    return trace.path


def hashes_only():
    return watched(shop.agent(shop.LOOK_UP, shop.ANSWER), hashes_only=True)


def imported():
    Path("chat.json").write_text(json.dumps(CHAT))
    command("import", "chat.json", "--store", "chats")
    [path] = Path("chats/runs").glob("*.jsonl")
    return path


def write_run_files(target):
    makers = finished, team, stopped, resumable, crashed, out_of_time, values, by_hand, hashes_only, imported
    makers += nudged, stopped_agent, answered_after_stop, interrupted
    paths = {f"{make.__name__.replace('_', '-')}.jsonl": make() for make in makers} | {
        "dump.json": "dump.json"
    }
    for name, path in paths.items():
        (target / name).write_bytes(Path(path).read_bytes().replace(os.fsencode(Path.cwd()), b"/project"))
    return {name: contents(*read_runs(target / name)) for name in paths}


def leave_spans(store, run):
    spans, _ = wire.decode(to_otlp_protobuf(spans_of(run, check_run(run)), run.start.job), wire.PROTOBUF)
    with closing(Inbox(database_of(store), lambda: LONG_AGO)) as inbox:
        inbox.add(Intake().arrivals(spans))


def note_as_sent(run):
    delivery = Delivery(endpoint(COLLECTOR), run.start, Path(".loudly"))
    delivery.add(spans_of(run, check_run(run)))
    with patch("loudly.outlets.otlp.delivery.post"):
        delivery.send_batch()


def leave_work(store, run):
    """A review that is not saved yet, and a server's alert that has not arrived."""
    draft = Draft(key=DRAFT, run=run.id, job=run.start.job, reviewer="0" * 16)
    draft.entries[1] = Entry(note="It asks again.")
    with store.drafts.editing(DRAFT) as edit:
        draft.write(edit)
    Path("loudly.toml").write_text(ALERTS)
    with closing(database_of(store)) as database:
        Alerter(Outbox(database, lambda: LONG_AGO)).consider(run, has_root=True)
    Path("loudly.toml").unlink()


def postgres_dump(waiting, stuck):
    with Postgres() as server:
        url = server.new_database()
        command("import", "--store", url)
        leave_spans(open_store(url), waiting)
        leave_work(open_store(url), stuck)
        stored = {run_id: contents(open_store(url).read(run_id)) for run_id in open_store(url).ids()}
        dump = [programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
        text = subprocess.run(dump, stdout=subprocess.PIPE, text=True, check=True).stdout
    # Comments name the server's build, and only psql knows the commands with a backslash.
    return re.sub(r"(?m)^(--.*|\\(un)?restrict .*|)\n", "", text), stored


def write_store(target):
    [waiting] = read_runs(path := stopped())
    path.unlink()
    torn = shutil.move(crashed(), "torn.jsonl")
    command("import", torn)
    [sent] = read_runs(stopped())
    note_as_sent(sent)
    nudged()
    reviewed = finished().stem
    Path("loudly.toml").write_text(f'[[review]]\njob = "prices"\ntask = "{shop.TASK}"\nanswer = 21.75\n')
    verdict = "--verdict=right", "--lesson=One call is enough.", "--note=1=It asks once.", "--author=Reviewer"
    command("review", "--trace", reviewed, *verdict)
    Path("loudly.toml").unlink()
    shutil.copy(HERE / "shop.py", ".")
    command(*COMPARE, ONE_BLOCK)
    store = open_store()
    leave_spans(store, waiting)
    leave_work(store, sent)
    runs = {run_id: contents(store.read(run_id)) for run_id in store.ids()}
    dump, shared = postgres_dump(waiting, sent)
    (target / "postgres.sql").write_text(dump, encoding="utf-8")
    shutil.copytree("reviews", target / "reviews")
    # A store tells git to ignore it.
    left_out = shutil.ignore_patterns(".gitignore", "*-wal", "*-shm", "*.sqlite*")
    shutil.copytree(".loudly", target / "folder", ignore=left_out)
    for path in Path(".loudly").rglob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            database.execute("VACUUM INTO ?", (str(target / "folder" / path.relative_to(".loudly")),))
    return {"folder": runs, "postgres": shared, "waiting": {waiting.id: contents(waiting)}, "sent": sent.id}


def refuse_private(target, scratch):
    names = map(re.escape, (getpass.getuser(), socket.gethostname()))
    places = map(re.escape, map(str, (scratch, HERE.parents[1], Path.home(), sys.prefix)))
    private = re.compile("|".join([*places, *(rf"\b{name}\b" for name in names)]).encode())
    for path in filter(Path.is_file, target.rglob("*")):
        data = path.read_bytes()
        # The SQL dump holds run files and spans in hex.
        data += b"".join(bytes.fromhex(text.decode()) for text in re.findall(rb"'\\x([0-9a-f]+)'", data))
        if found := private.search(data):
            sys.exit(f"{path.name} would hold {found[0].decode()!r}, which is this machine's")


def main():
    writers = {f"run-file-{FORMAT_VERSION}": write_run_files, f"store-{migrations.VERSION}": write_store}
    missing = [name for name in writers if not (HERE / name).exists()]
    if not missing:
        sys.exit(f"{' and '.join(writers)} exist, and are never written again. Raise the version first.")
    for variable in [name for name in os.environ if name.startswith(("LOUDLY_", "OTEL_"))]:
        del os.environ[variable]
    for name in missing:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            os.environ["LOUDLY_DIR"] = str(Path.cwd() / ".loudly")
            (target := Path.cwd() / name).mkdir()
            expected = writers[name](target)
            (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
            refuse_private(target, Path.cwd())
            shutil.copytree(target, HERE / name)
        print(f"Wrote {name}.")


if __name__ == "__main__":
    main()
