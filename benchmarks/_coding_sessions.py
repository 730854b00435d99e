"""Made-up Claude Code transcripts: an agent that mends one failing test after another."""

import json
import random
import uuid
from datetime import UTC, datetime, timedelta

NOUNS = ("order", "invoice", "refund", "ledger", "customer", "parcel", "tariff", "coupon", "basket", "quota")
VERBS = ("total", "round", "merge", "split", "parse", "rank", "settle", "convert")
CALLS_A_FIX = 7


def write_sessions(folder, sessions, fixes):
    """A project's folder. No two sessions share a file, an id or a result."""
    folder.mkdir()
    for number in range(sessions):
        session = Session(number)
        session.ask("The tests fail since the last merge. Find out why, and fix the code.")
        for fix in range(fixes):
            session.fix(f"{number}_{fix}")
        session.reply({"type": "text", "text": f"I fixed {fixes} rounding errors. All tests pass now."})
        lines = (json.dumps(line) + "\n" for line in session.lines)
        (folder / f"{session.id}.jsonl").write_text("".join(lines))
    return sorted(folder.iterdir())


class Session:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.id = self.new_id()
        self.lines = []
        self.time = datetime(2026, 1, 5, 9, tzinfo=UTC) + timedelta(hours=seed)

    def fix(self, suffix):
        """Run the tests, search, read the test and the code, edit, test again, and look at the diff."""
        module = f"{self.random.choice(NOUNS)}_{suffix}"
        source, tests = f"/shop/src/{module}.py", f"/shop/tests/test_{module}.py"
        names = [f"{verb}_{module}" for verb in VERBS]
        name, rate = self.random.choice(names), self.random.randrange(2, 99)
        old, new = (f"    return {call}(sum(amounts) * 1.{rate})" for call in ("int", "round"))
        code = "".join(self.function(each, old if each == name else "    return amounts") for each in names)
        checks = "".join(f"def test_{each}():\n    assert {each}(ROWS) == {rate}\n\n\n" for each in names)
        failure = f"E       assert {rate - 1} == {rate}\n\nFAILED {tests}::test_{name} - AssertionError"
        self.shell(f"pytest -q {tests}", f"Exit code 1\n{failure}\n{self.summary('1 failed, 7 passed')}")
        self.call("Grep", {"pattern": name, "path": "/shop"}, f"Found 2 files\n{source}\n{tests}")
        self.call("Read", {"file_path": tests}, numbered(checks))
        self.call("Read", {"file_path": source}, numbered(code))
        edit = {"file_path": source, "old_string": old, "new_string": new}
        self.call("Edit", edit, f"The file {source} has been updated.", {"originalFile": code})
        self.shell(f"cd /shop && pytest -q {tests} 2>&1 | tail -5", f"........\n{self.summary('8 passed')}")
        self.shell(f"git diff {source}", f"--- a{source}\n+++ b{source}\n@@ -9 +9 @@\n-{old}\n+{new}")

    def function(self, name, ending):
        one, other = self.random.sample(NOUNS, 2)
        return (
            f'def {name}(rows):\n    """The amount of each {one} that has no {other} yet."""\n'
            f"    amounts = []\n    for row in rows:\n        if row.{other} is None:\n"
            f"            amounts.append(row.{one}.amount * {self.random.randrange(1000)})\n{ending}\n\n\n"
        )

    def summary(self, counts):
        return f"{counts} in {self.random.uniform(0.1, 9):.2f}s"

    def shell(self, command, output):
        details = {"stdout": output, "stderr": "", "interrupted": False}
        self.call("Bash", {"command": command}, output, details)

    def call(self, tool, arguments, output, details=None):
        call = f"toolu_{self.new_id()}"
        words = f"Next I will use {tool} to see how the {self.random.choice(NOUNS)} is worked out."
        request = {"type": "tool_use", "id": call, "name": tool, "input": arguments}
        self.reply({"type": "text", "text": words}, request)
        failed = output.startswith("Exit code")
        result = {"type": "tool_result", "tool_use_id": call, "content": output, "is_error": failed}
        self.add({"role": "user", "content": [result]}, toolUseResult=details or {"content": output})

    def ask(self, text):
        self.add({"role": "user", "content": text})

    def reply(self, *blocks):
        """Each block has a line of its own, which repeats the reply's id and usage."""
        usage = {"input_tokens": 4, "cache_read_input_tokens": 20_000, "output_tokens": 90}
        message = {"id": f"msg_{self.new_id()}", "role": "assistant", "model": "claude-sonnet-4-5"}
        for block in blocks:
            self.add(message | {"content": [block], "usage": usage})

    def add(self, message, **fields):
        self.time += timedelta(seconds=self.random.uniform(0.1, 4))
        parent = self.lines[-1]["uuid"] if self.lines else None
        place = {"parentUuid": parent, "isSidechain": False, "cwd": "/shop", "sessionId": self.id}
        stamp = {"uuid": self.new_id(), "timestamp": self.time.isoformat(timespec="milliseconds")}
        self.lines.append(place | {"type": message["role"], "message": message} | stamp | fields)

    def new_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))


def numbered(text):
    return "\n".join(f"{number:6}\t{line}" for number, line in enumerate(text.splitlines(), 1))
