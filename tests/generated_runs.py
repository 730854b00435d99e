"""Runs made from a seed: the agents, what their models reply, and the options of `watch`."""

import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from agent_makers import make_tool
from rich.console import Console
from scripted import ScriptedModel, code
from smolagents import AgentLogger, CodeAgent, LogLevel, ToolCallingAgent
from smolagents.models import ChatMessage, ChatMessageToolCall, ChatMessageToolCallFunction, MessageRole

import loudly

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
# Short ones, since the stock prompts take most of a scripted run's time.
PROMPTS = {
    "system_prompt": "Work.",
    "planning": {
        "initial_plan": "Plan {{task}}",
        "update_plan_pre_messages": "So far:",
        "update_plan_post_messages": "Plan {{remaining_steps}} steps.",
    },
    "managed_agent": {"task": "{{task}}", "report": "{{final_answer}}"},
    "final_answer": {"pre_messages": "So far:", "post_messages": "Answer {{task}}"},
}

# Those whose result does not depend on the order of calls, and that never raise.
STEADY_TOOLS = ["look", "complain", "job_status", "huge", "secret", "odd", "nothing"]
TOOLS = [*STEADY_TOOLS, "look", "tick", "fail", "fail", "flaky", "save_note", "remove_note", "grow", "stream"]
HELPERS = ["helper", "junior"]
ARGUMENTS = [0, 1, 2, "a", "b", "é\n", [1], {"k": 1}, {"x": 1}, SECRET]
EXPRESSIONS = [*map(repr, ARGUMENTS), "kept", "'y' * 70000", "{1, 2}", "b'\\xff'", "float('nan')", "len"]
STATEMENTS = [
    "print({call})",
    "{call}",
    "last = {call}",
    "print({call}, {other})",
    "for i in range({n}):\n    print({call})",
    "for i in range({n}):\n    {call}\n    {other}",
    "for i in range({n}):\n    print({tool}(i))",
    "print([{tool}(x=i) for i in range({n})])",
    "print(len(list({call} for _ in range({n}))))",
    "print(list(map({tool}, range({n}))))",
    "try:\n    {call}\nexcept Exception as error:\n    print(error)",
    "for i in range({n}):\n    try:\n        {call}\n        break\n    except:\n        pass",
    "for i in range({n}):\n    try:\n        {tool}(i)\n    except ValueError:\n        continue",
    "try:\n    for i in range({n}):\n        {call}\nfinally:\n    final_answer('anyway')",
    "def again():\n    return {call}\nagain()",
    "again()",
    "alias = {tool}\nprint(alias(1), alias.name)",
    "grow(kept)\nprint(kept)",
    "rows = grow([])\nrows.append(5)\nprint(rows)",
    "print(list(stream({n})))",
    "{tool}()",
    "{tool}(1, 2, wrong=3)",
    "{tool} = 1",
    "y{n} = = 1",
    "y{n} = int('x')",
    "import socket",
    "print('thinking')",
]
ANSWERS = ["42", "I saved the note.", "Done: all files were updated.", "I could not save it.", "", SECRET]


@dataclass
class Member:
    writes_code: bool
    replies: list
    keywords: dict
    helper: "Member | None" = None


@dataclass
class Case:
    lead: Member
    options: dict
    # The keywords of each `run`.
    runs: list


def generate(seed):
    dice = random.Random(seed)
    choices = {
        "repeats": (0.3, dice.randint(2, 5)),
        "writes": (0.5, ["save_*", "remove_*"]),
        "polls": (0.2, [dice.choice(["job_*", "fail", "helper"])]),
        "expect_write": (0.12, True),
        "max_tokens": (0.12, dice.choice([20, 300, 3000])),
        "max_seconds": (0.15, dice.choice([600, 600, 0.01])),
        "stop": (0.15, False),
        "hashes_only": (0.2, True),
        "workspace": (0.35, True),
        "sandbox": (0.03, True),
    }
    options = {name: value for name, (chance, value) in choices.items() if dice.random() < chance}
    runs = [{"stream": dice.random() < 0.2}]
    if dice.random() < 0.2:
        runs.append({"reset": dice.random() < 0.3})
    return Case(_member(dice, depth=0), options, runs)


def generate_steered(seed):
    """The case of this seed, with nudges and the other options that answer an error short of `Tripped`."""
    case, dice = generate(seed), random.Random(f"steered {seed}")
    if dice.random() < 0.4:
        # Few managers in `generate` get as far as a hand-over.
        lead = case.lead
        lead.helper = _member(dice, depth=1)
        asking = code("helper('Go')") if lead.writes_code else _asking([("helper", {"task": "Go"})])
        lead.replies[:0] = [asking] * dice.randint(1, 2)
    case.options |= {
        "stop": True,
        "nudges": dice.choice([0, 1, 1, 2, 5]),
        "on_stop": dice.choice(["raise", "answer"]),
        "stop_scope": dice.choice(["run", "agent", "agent"]),
        "repeats": dice.choice([2, 3, {"*": 2, "fail": 5}]),
        "warn": dice.choice([[], [], [], ["no-progress-loop:fail"], ["repeated-error", "silent-*"]]),
        "stop_on": dice.choice([[], ["no-progress-loop"]]),
    }
    return case


def _member(dice, depth):
    writes_code = dice.random() < 0.65
    helper = _member(dice, depth + 1) if depth < 2 and dice.random() < 0.2 else None
    tools = dice.sample(TOOLS, 3) + ([HELPERS[depth]] * 2 if helper else [])
    action = _code if writes_code else _calls
    replies = []
    for _ in range(dice.randint(0, 3)):
        shape = dice.random()
        if shape < 0.6:
            replies.append(action(dice, tools))
        elif shape < 0.78:
            replies += [action(dice, tools) for _ in range(dice.randint(1, 2))] * dice.randint(2, 4)
        elif shape < 0.88:
            replies += [_one_call(writes_code, "fail", n) for n in range(dice.randint(4, 7))]
        elif shape < 0.94:
            replies.append(_one_call(writes_code, "remove_note", "note.txt"))
        else:
            replies.append(dice.choice(["No action, (just words.", "", ConnectionError("model down")]))
    replies.append(_one_call(writes_code, "final_answer", dice.choice(ANSWERS)))
    keywords = {
        "max_steps": dice.choice([2, 5, 12, 12, 12]),
        "planning_interval": dice.choice([None, None, None, 1, 3]),
        "stream_outputs": dice.random() < 0.2,
        "final_answer_checks": [_is_short] if dice.random() < 0.1 else [],
    }
    return Member(writes_code, replies, keywords, helper)


def _is_short(answer, memory, agent=None):
    return len(str(answer)) < 20


def _code(dice, tools):
    def call():
        tool = dice.choice(tools)
        return f"{tool}({dice.choice(['', 'task=' if tool in HELPERS else 'x='])}{dice.choice(EXPRESSIONS)})"

    lines = [
        dice.choice(STATEMENTS).format(
            call=call(), other=call(), tool=dice.choice(tools), n=dice.randint(1, 6)
        )
        for _ in range(dice.randint(1, 2))
    ]
    if dice.random() < 0.08:
        lines.append(f"final_answer({call()})")
    return code("\n".join(lines))


def _calls(dice, tools):
    def arguments(tool):
        name, value = "task" if tool in HELPERS else "x", dice.choice(ARGUMENTS)
        return dice.choice([{name: value}] * 6 + [value, {}, {"wrong": 1}])

    tool = dice.choice([*tools, *tools, "unknown"])
    beside = dice.choices(STEADY_TOOLS, k=dice.choice([0, 0, 1, 3]))
    return _asking([(tool, arguments(tool)), *((name, {"x": dice.randint(0, 1)}) for name in beside)])


def _one_call(writes_code, tool, value):
    if writes_code:
        return code(f"{tool}({value!r})")
    return _asking([(tool, {"answer" if tool == "final_answer" else "x": value})])


def _asking(calls):
    made = [
        ChatMessageToolCall(ChatMessageToolCallFunction(name=name, arguments=given), f"call_{n}", "function")
        for n, (name, given) in enumerate(calls)
    ]
    return ChatMessage(MessageRole.ASSISTANT, "", made)


class _Unprintable:
    def __repr__(self):
        raise RuntimeError("no repr")


@dataclass
class World:
    """One case's agents and tools, with all that they were asked."""

    case: Case
    folder: object
    calls: list = field(default_factory=list)
    agents: list = field(default_factory=list)

    def __post_init__(self):
        self.folder.mkdir(parents=True)
        (self.folder / "note.txt").write_text("old")
        self._counts = Counter()
        self._tools = [self._logged(function) for function in self._functions()]
        self.agent = self._agent(self.case.lead)

    def run(self, keywords):
        output = self.agent.run("Do the job", additional_args={"kept": []}, **keywords)
        return list(output)[-1].output if keywords.get("stream") else output

    def close(self):
        for agent in self.agents:
            if isinstance(agent, CodeAgent):
                agent.cleanup()

    def _agent(self, member, depth=0):
        def reply(messages):
            if self.case.options.get("max_seconds", 1) < 1:
                time.sleep(0.004)
            is_plan = messages[-1].content[0]["text"].startswith("Plan ")
            return "1. Call look.\n2. Call save_note." if is_plan else next(replies, member.replies[-1])

        replies = iter(member.replies)
        keywords = {
            **member.keywords,
            "managed_agents": [self._agent(member.helper, depth + 1)] if member.helper else [],
            "prompt_templates": PROMPTS,
            "logger": AgentLogger(LogLevel.OFF, Console(quiet=True)),
        }
        if depth:
            keywords |= {"name": HELPERS[depth - 1], "description": "Helps."}
        if member.writes_code and self.case.options.get("sandbox"):
            keywords["executor"] = loudly.Sandbox()
        kind = CodeAgent if member.writes_code else ToolCallingAgent
        self.agents.append(kind(self._tools, ScriptedModel([reply]), **keywords))
        return self.agents[-1]

    def _logged(self, function):
        def logged(x):
            self.calls.append((function.__name__, repr(x)))
            return function(x)

        return make_tool(logged, function.__name__)

    def _count(self, key):
        self._counts[key] += 1
        return self._counts[key]

    def _functions(self):
        note = self.folder / "note.txt"

        def look(x):
            return {"about": repr(x)[:20]}

        def tick(x):
            return self._count("tick")

        def job_status(x):
            return "running"

        def complain(x):
            return "Error: disk full"

        def fail(x):
            raise ValueError("no such record")

        def flaky(x):
            if self._count("flaky") % 3:
                raise TimeoutError(f"timed out with {SECRET}")
            return "ok"

        def save_note(x):
            note.write_text(repr(x))
            return "saved"

        def remove_note(x):
            note.unlink(missing_ok=True)
            return "removed"

        def grow(x):
            x.append(len(x))
            return x

        def stream(x):
            yield from range(3)

        def huge(x):
            return "row\n" * 30_000

        def secret(x):
            return {"password": repr(x)[:9], "text": f"token {SECRET}"}

        def odd(x):
            circle = []
            circle.append(circle)
            values = [threading.Lock(), circle, _Unprintable(), 10**5000, "\ud800", {(1, 2): b"\0"}]
            return values[len(repr(x)) % len(values)]

        def nothing(x):
            return None

        steady = [look, job_status, complain, huge, secret, odd, nothing]
        return [*steady, tick, fail, flaky, save_note, remove_note, grow, stream]
