import json
import random
from argparse import Namespace
from contextlib import suppress

import pytest

from loudly.cli.fit import prompts as fit_prompts
from loudly.studies import writeups
from loudly.studies.fit.prompts.reading import read
from loudly.studies.fit.prompts.verdict import judge
from loudly.studies.fit.prompts.wording import shapes_in
from loudly.trace.errors import Unreadable

A, B = "If it is empty, try the café.", "Get the price."
CHAT = [
    {"role": "system", "content": "For each order, check it."},
    {"role": "user", "content": [{"type": "text", "text": A}]},
    {"role": "assistant", "content": "Retry until it works."},
    {"role": "user", "content": [{"type": "tool_result", "content": "If so, stop."}]},
    {"role": " User", "content": B},
]
FILES = {
    "lines.txt": f"{A}\n{B}\n",
    "list.md": f"# Prompts\n\n- {A}\n- {B}\n",
    "chat.md": f"**User:** {A}\n\n**Assistant:** If so, stop.\n\n**User:** {B}\n",
    "comma.csv": f'id,prompt,text\n1,"{A}",x\n2,{B},y\n',
    "semicolon.csv": f'Export\n\nid;Question\n1;{A}\n2;"Get the\nprice."\n',
    "one.csv": f"prompt\n{A}\n{B}\n",
    "roles.csv": f"role;content\nuser;{A}\nassistant;No.\nuser;{B}\n",
    "chat.json": json.dumps({"messages": CHAT}),
    "chat.jsonl": "\n".join(map(json.dumps, CHAT)),
    "records.json": json.dumps([{"prompt": A}, {"prompt": B}]),
}


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loudly.toml").write_text("redact = ['CUST-[0-9]+']\n")

    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return name

    return write


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        (A, ["conditional"]),
        ("If it is stale, rebuild the index.", ["conditional"]),
        ("Book the early one unless it costs more.", ["conditional"]),
        ("Keep searching until you have three sources.", ["loop"]),
        ("Search until 3 results agree.", ["loop"]),
        ("For each supplier, get a quote, and skip it if it is late.", ["conditional", "fan-out"]),
        ("Cancel all of my upcoming flights.", ["fan-out"]),
        ("If it costs more, could you help me change the date?", ["conditional"]),
        ("I'm not sure yet if I want to change it.", []),
        ("Send it, if you don\u2019t mind.", []),
        ("Thanks for all the help, for example with this.", []),
        ("Please check if it shipped.", []),
        ("Run the sale until Friday.", []),
        ("Send the report every Monday.", []),
        ("Explain:\n```\nif empty, try again\nfor each x\n```", []),
        ('Translate "if it rains, go home" and `for each`.', []),
    ],
)
def test_shapes_and_look_alikes(text, shapes):
    assert [shape for shape, _, _ in shapes_in(text)] == shapes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_prompts(write, name, encoding):
    history = read(write(name, FILES[name].replace("\n", "\r\n"), encoding))
    assert [" ".join(prompt.text.split()) for prompt in history.prompts] == [A, B]


def test_an_ambiguous_column_can_be_named(write):
    write("a.csv", f"task,question\nx,{B}\n")
    with pytest.raises(Unreadable, match=r"ambiguous: write a\.csv:COLUMN"):
        read("a.csv")
    assert read("a.csv:question").prompts[0].text == read("a.csv:2").prompts[0].text == B


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no prompts"),
        ("\0\0\0\x18ftypmp42", "not plain"),
        ('id,prompt\n1,"a', "quotes do"),
        ("id,prompt\n1,a,b", "cells"),
    ],
)
def test_bad_files_name_the_cause(write, text, cause):
    with pytest.raises(Unreadable, match=cause):
        read(write("a.csv", text))


def test_damaged_files_are_read_or_refused(write):
    dice = random.Random(0)
    for name, text in list(FILES.items()) * 30:
        at = dice.randrange(len(text))
        damaged = (
            text[:at] + dice.choice(['"', ",", "\n", "\n```\n", "{", ""]) + text[at + dice.randrange(9) :]
        )
        with suppress(Unreadable):
            assert read(write(name, damaged)).prompts


@pytest.mark.parametrize(
    ("lines", "no_sandbox", "verdict"),
    [
        ([A] * 4, False, "too-few-runs"),
        ([A] * 2 + [B] * 8, False, "code-agent"),
        ([A] * 2 + [B] * 9, False, "direct-call"),
        (["Fetch the sales, then send them."] * 5, False, "script"),
        ([A], True, "no-code-agent"),
    ],
)
def test_verdicts(write, lines, no_sandbox, verdict):
    assert judge([read(write("a.txt", "\n".join(lines)))], "job", no_sandbox=no_sandbox).verdict == verdict


def test_report_and_write_up(write, capsys):
    name = write("a.txt", "If CUST-123456 is late, call \x1b[31m them.\n" * 5)
    options = {"prompts": [name], "job": "orders", "no_sandbox": False, "author": "a model"}
    assert fit_prompts.run(Namespace(**options, format="json", save=True)) == 0
    [job] = json.loads(capsys.readouterr().out)["jobs"]
    assert (job["verdict"], job["counts"]) == ("code-agent", {"conditional": 5, "loop": 0, "fan-out": 0})
    [saved] = writeups.load_all().writeups
    assert (saved.kind, saved.meta["command"]) == ("fit", "loudly fit --prompts a.txt --job orders")
    fit_prompts.run(Namespace(**options, format="text", save=False))
    for text in (capsys.readouterr().out, saved.body):
        assert "weaker evidence" in text
        assert "123456" not in text
        assert "\x1b" not in text


def test_real_chats_give_their_user_turns(shared_data):
    path = shared_data / "tau-airline" / "gpt-4o-airline.json"
    runs = json.loads(path.read_bytes())
    turns = [turn["content"] for run in runs for turn in run["traj"] if turn["role"] == "user"]
    assert [prompt.text for prompt in read(str(path)).prompts] == turns
