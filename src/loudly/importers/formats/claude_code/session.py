"""A session's lines, sorted into the main conversation and those of its sub-agents."""

import math
import re
from collections import defaultdict
from collections.abc import Container
from typing import Any

from loudly.importers.chats.coding_tools import shell_result
from loudly.importers.chats.transcript import COMPACTED, STEPS_NOT_PRINTED, Transcript
from loudly.importers.json_values import as_dict, as_list, as_text, count, first, seconds
from loudly.importers.messages import Message, Request, Result, SubAgent, text_of
from loudly.importers.missing_data import CALLS_AND_RESULTS
from loudly.trace.usage import read_cost, read_usage

Line = dict[str, Any]

_WITHOUT_ACTIONS = """
    system summary attachment queue-operation file-history-snapshot file-history-delta last-prompt ai-title
    custom-title tag agent-name agent-color agent-setting mode permission-mode pr-link worktree-state
    attribution-snapshot content-replacement task-summary bridge-session speculation-accept stream_event
    rate_limit_event tool_progress tool_use_summary auth_status prompt_suggestion keep_alive control_request
    control_response control_cancel_request
"""
BOOKKEEPING = frozenset(_WITHOUT_ACTIONS.split())
# A line of an unknown type can hold an action only under one of these.
_CONTENT_KEYS = frozenset({"message", "content", "data", "payload", "input", "tool_use_id", "toolUseResult"})
_WRITES = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_SHELLS = ("Bash", "PowerShell")
_HAND_OVERS = ("Task", "Agent")
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (-?\d{1,10})(?:\n|$)")
# Such as "acompact-fffbd0".
_PURPOSE = re.compile(r"a([a-z_]+)-[0-9a-f]+$")
_LOCAL_OUTPUT = ("<local-command-", "<bash-input>", "<bash-stdout>", "<bash-stderr>")
_COMMANDS = ("<command-name>", "<command-message>")


class Session:
    def __init__(self, copied: Container[str] = ()) -> None:
        """`copied` has the ids of the replies that count with another transcript."""
        self.main = Transcript()
        self.id = ""
        # The last reply that was left out as a copy.
        self.last_copied = ""
        self._copied = copied
        # By the agent's id, or else by the id of its call or of its first line.
        self._agents: dict[str, Transcript] = defaultdict(lambda: Transcript(unread=self.main.unread))
        self._call_of_agent: dict[str, str] = {}
        # Progress lines repeat a part of what sub-agents did. They stand in where the files are missing.
        self._progress: dict[str, list[Line]] = defaultdict(list)
        self._reports: dict[str, Line] = {}
        self._chain_of_line: dict[str, str] = {}
        self._replies: dict[str, Message] = {}
        self._requests: dict[str, Request] = {}
        self._copied_calls: set[str] = set()
        self._is_agents_file: bool | None = None
        self._turns_totalled = 0
        self._cost_so_far = 0.0

    def add(self, line: Line, agent: str = "") -> None:
        """`agent` is given for the lines of a sub-agent's own file."""
        kind, uuid = as_text(line.get("type")), as_text(line.get("uuid"))
        if uuid in self._chain_of_line:
            return
        agent = agent or self._agent_of(line)
        if uuid:
            self._chain_of_line[uuid] = agent
        if kind in ("user", "assistant"):
            self._add_message(line, self._agents[agent] if agent else self.main)
        elif kind == "progress":
            data, call = as_dict(line.get("data")), as_text(line.get("parentToolUseID"))
            if data.get("type") == "agent_progress":
                self._progress[call].append(as_dict(data.get("message")))
                self.link(as_text(data.get("agentId")), call)
        elif kind == "result" and not agent:
            self._add_ending(line)
        elif kind not in BOOKKEEPING and not (kind and _CONTENT_KEYS.isdisjoint(line)):
            self.main.add_unknown("lines of the type", kind)

    def link(self, agent: str, call: str) -> None:
        if agent and call:
            self._call_of_agent.setdefault(agent, call)

    def finish(self) -> Transcript:
        """The main conversation, with each sub-agent's under the call that started it."""
        waiting = {key: call for key, call in self._requests.items() if call.name in _HAND_OVERS}
        unclaimed = []
        for name, agent in self._agents.items():
            if not agent.replies:
                continue
            if (call := self._requests.get(self._call_of_agent.get(name, name))) and not call.sub_agent:
                waiting.pop(call.id, None)
                self._hand_over(call, agent)
            else:
                unclaimed.append((name, agent))
        for name, agent in unclaimed:
            task = next((turn.text for turn in agent.turns if turn.role == "user"), None)
            key = next((k for k, c in waiting.items() if as_dict(c.arguments).get("prompt", "") == task), "")
            if key:
                self._hand_over(waiting.pop(key), agent)
            else:
                self._add_aside(name, agent)
        for key, call in waiting.items():
            self._recover(key, call)
        return self.main

    def _agent_of(self, line: Line) -> str:
        if call := as_text(line.get("parent_tool_use_id")):
            return call
        is_sidechain = line.get("isSidechain") is True
        if self._is_agents_file is None and "message" in line:
            self._is_agents_file = is_sidechain
        if not is_sidechain or self._is_agents_file:
            return ""
        chain = self._chain_of_line.get(as_text(line.get("parentUuid")))
        return as_text(line.get("agentId")) or chain or as_text(line.get("uuid")) or "sidechain"

    def _add_message(self, line: Line, into: Transcript) -> None:
        body = as_dict(line.get("message"))
        message = into.read({"role": line["type"], **body}, seconds(line.get("timestamp")))
        if any("type" not in as_dict(block) for block in as_list(body.get("content"))):
            into.unread["a block without a type"] = CALLS_AND_RESULTS
        if "content" not in body:
            into.unread["a line whose message is missing"] = (*CALLS_AND_RESULTS, "tokens")
        elif message.role == "assistant":
            self._add_reply(message, line, into)
        else:
            self._add_user(message, line, into)
        if into is self.main and not self._is_agents_file:
            self.id = as_text(line.get("sessionId"))

    def _add_reply(self, piece: Message, line: Line, into: Transcript) -> None:
        key = as_text(line["message"].get("id"))
        if key in self._copied:
            self._copied_calls.update(request.id for request in piece.requests)
            if into is self.main:
                self.last_copied = key
                into.turns = [turn for turn in into.turns if turn.role != "user"]
            return
        if line.get("isApiErrorMessage") or (piece.model == "<synthetic>" and line.get("error")):
            into.add(Message("assistant", error=piece.text or "API error", time=piece.time))
            return
        if piece.model == "<synthetic>":
            return  # The program's own words, such as "No response requested."
        piece.requests = [r for r in piece.requests if not (r.id and r.id in self._requests)]
        for request in piece.requests:
            request.writes = request.name in _WRITES
            self._requests[request.id] = request
        if (reply := self._replies.get(key)) is None:
            into.add(piece)
            if key:
                self._replies[key] = piece
            return
        piece.parts = [part for part in piece.parts if part not in reply.parts]
        reply.extend(piece)
        # Each line repeats the usage, as far as it was known when the line was written.
        reply.usage = max(reply.usage, piece.usage, key=lambda usage: usage.tokens or 0)

    def _add_user(self, message: Message, line: Line, into: Transcript) -> None:
        details = as_dict(first(line, "toolUseResult", "tool_use_result"))
        if results := [self._result(r, details) for r in message.results if r.id not in self._copied_calls]:
            into.add(Message("tool", results=results, time=message.time))
        text = message.text
        if text.startswith("[Request interrupted by user"):
            into.interrupted = True
        elif text.startswith("<local-command-std"):
            # The program answered the command before this itself, so that was no prompt.
            if into.turns and into.turns[-1].role == "user" and into.turns[-1].text.startswith(_COMMANDS):
                into.turns.pop()
        elif line.get("isCompactSummary") and into.turns:
            into.remarks.append(COMPACTED)
        elif text and not (message.results or line.get("isMeta") or text.startswith(_LOCAL_OUTPUT)):
            into.add(Message("user", message.parts, time=message.time))

    def _result(self, result: Result, details: Line) -> Result:
        request = self._requests.get(result.id)
        name, text = request.name if request else "", result.content or ""
        # The program marks each failure, so a file that merely opens with "Error" is none.
        result.ok = result.ok is not False
        if name in _HAND_OVERS and result.ok:
            self._reports[result.id] = details
            self.link(as_text(details.get("agentId")), result.id)
        elif name in _HAND_OVERS:
            self._reports[result.id] = {"totalToolUseCount": 0}
        elif name in _SHELLS and not result.ok and (code := _EXIT_CODE.match(text)):
            return shell_result(text[code.end() :], int(code[1]), result.id)
        elif name in _SHELLS and result.ok and "stdout" in details:
            unsure = ("backgroundTaskId", "returnCodeInterpretation", "interrupted")
            result.exit_code = None if any(map(details.get, unsure)) else 0
        return result

    def _add_ending(self, line: Line) -> None:
        """The last line of the printed output. With `--output-format json` it is the only one."""
        main, subtype, text = self.main, as_text(line.get("subtype")), as_text(line.get("result"))
        failed = line.get("is_error") is True or subtype.startswith("error")
        if not any(turn.role == "assistant" for turn in main.turns[self._turns_totalled :]):
            main.add(Message("assistant", [] if failed else [text], model=_main_model(line)))
            if (count(line.get("num_turns")) or 0) > 1:
                main.unread[STEPS_NOT_PRINTED] = CALLS_AND_RESULTS
        elif text and not failed and not (last := main.replies[-1]).text and not last.requests:
            last.parts = [text]
        # Here `iterations` covers only the last call, and the rest the whole turn.
        main.add_total(read_usage(as_dict(line.get("usage")) | {"iterations": None}), self._turns_totalled)
        self._turns_totalled = len(main.turns)
        # It adds up over the turns of one process. If it falls, another process went on with the session.
        cost = read_cost(line.get("total_cost_usd")) or 0
        self._cost_so_far = cost if cost >= self._cost_so_far else math.inf
        if subtype.startswith("error_max"):
            main.gave_up = f"Claude Code ended with {subtype}"
        elif failed:
            main.crashed = text or text_of(line.get("errors") or subtype)
        elif (structured := line.get("structured_output")) is not None and main.turns[-1].role == "tool":
            main.add(Message("assistant", [text_of(structured)]))
        main.cost = read_cost(self._cost_so_far)

    def _recover(self, key: str, call: Request) -> None:
        """A sub-agent without lines of its own."""
        agent, report = Transcript(unread=self.main.unread), self._reports.get(key, {})
        for line in self._progress.get(key, ()):
            if line.get("type") in ("user", "assistant"):
                self._add_message(line, agent)
        calls = sum(len(reply.requests) for reply in agent.replies)
        if calls != report.get("totalToolUseCount"):
            agent.unread["all steps of a sub-agent, since its file is missing"] = (
                *CALLS_AND_RESULTS,
                "tokens",
            )
        self._hand_over(call, agent)

    def _hand_over(self, call: Request, agent: Transcript) -> None:
        report, replies = self._reports.get(call.id, {}), agent.replies
        # Progress lines and the printed output leave out the last reply. The report has it, with its usage.
        if report.get("content") and (not replies or replies[-1].requests):
            last = agent.read({"role": "assistant", "content": report["content"]})
            last.usage, last.model = read_usage(report.get("usage")), replies[-1].model if replies else None
            agent.add(last)
        if agent.replies:
            name = as_text(as_dict(call.arguments).get("subagent_type")) or "general-purpose"
            call.sub_agent = SubAgent(name, agent.turns)

    def _add_aside(self, name: str, agent: Transcript) -> None:
        """A sub-agent that the program started by itself, such as the one that compacts the context."""
        turns, time = self.main.turns, agent.replies[0].time or math.inf
        at = next((at for at, turn in enumerate(turns) if (turn.time or 0) > time), len(turns))
        purpose = _PURPOSE.match(name)
        turns.insert(at, Message("tool", aside=SubAgent(purpose[1] if purpose else "sub-agent", agent.turns)))


def _main_model(ending: Line) -> str | None:
    used = as_dict(ending.get("modelUsage"))
    return max(used, key=lambda model: count(as_dict(used[model]).get("outputTokens")) or 0, default=None)
