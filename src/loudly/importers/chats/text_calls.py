"""Turns calls that a reply writes as text, and the message that reports on them, into requests and results.

A model also shows code and tags to people. So a notation counts only in a chat that gives a sign of acting
by it: a program's report follows such a reply, or the system prompt teaches it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from msgspec.structs import replace

from loudly.importers.chats.coding_tools import Finish, swe_agent_request
from loudly.importers.chats.notations import fenced_calls, react_calls, react_sections, tagged_calls
from loudly.importers.messages import Message, Request, Result

_HEADING = re.compile(
    r"\s*(?:(?:EXECUTION RESULT|Execution output) of \[[^\]\n]{1,100}\]"
    r"|OBSERVATION|Observation(?: \d{1,4})?):\s?"
)
_NEXT_HEADING = re.compile(r"\n(?=EXECUTION RESULT of \[)")
_RESPONSE = re.compile(r"\s*<(tool_response|tool_result|observation|execution_results?)>")
_REPORT = re.compile(
    r"\s*(?:<returncode>|exit ?code: -?\d|```(?:tool_)?output\s"
    r"|(?:code output|execution (?:result|output|logs)s?):)",
    re.IGNORECASE,
)
# A person may write these too, so they count only where the system prompt says that code is run.
_PLAIN_REPORT = re.compile(r"\s*(?:output|result|stdout|stderr|error):", re.IGNORECASE)
_RUNS_CODE = re.compile(r"\b(?:(?:be|is|are|gets?) (?:executed|run)|(?:I|we) will (?:execute|run))\b")
_REJECTION = re.compile(
    r"\s*(?:Missing required parameters? for function"
    r"|Parameter '\w+' is (?:not allowed|expected)|Invalid Format"
    r"|Function '[^'\n]*' not found|Your output was not formatted correctly"
    r"|Please always provide EXACTLY ONE)"
)
_SWE_AGENT_PROMPT = "bash-$"


@dataclass(frozen=True)
class _Notation:
    name: str
    calls: Callable[[str], list[Request | None]]
    # How a system prompt teaches it.
    signs: tuple[str, ...] = ()


_TAGS = _Notation("a tag", tagged_calls, ("<tool_call>", "<function="))
_REACT = _Notation("`Action:`", react_calls, ("Action Input:", "action_input"))
_FENCES = _Notation("a fence", fenced_calls)


def with_text_calls(turns: list[Message]) -> list[Message]:
    """The turns with those calls filled in. The turns that were given stay as they are."""
    notation = _notation_in_use(turns)
    if notation is None:
        return [_doubted(turn) for turn in turns]
    read = list(turns)
    has_headings = any(map(_is_report, turns))
    for at, turn in enumerate(turns):
        if _may_hold_calls(turn):
            following = turns[at + 1] if at + 1 < len(turns) else None
            read[at], report = _exchange(notation, turn, following, has_headings)
            if report:
                read[at + 1] = report
    return read


def _may_hold_calls(turn: Message) -> bool:
    return turn.role == "assistant" and not turn.requests


def _words(reply: Message) -> str:
    """Without the thoughts, in which a model drafts calls that it does not make."""
    before, closing, after = reply.text.partition("</think>")
    return after if closing and ("<think>" in before or "<function=" not in before) else reply.text


def _notation_in_use(turns: list[Message]) -> _Notation | None:
    prompt = "\n".join(turn.text for turn in turns if turn.role == "system")
    runs_code = _RUNS_CODE.search(prompt)
    reported = [
        _words(reply)
        for reply, following in pairwise(turns)
        if _may_hold_calls(reply)
        and (_is_report(following) or (runs_code and _PLAIN_REPORT.match(following.text)))
    ]
    for notation in (_TAGS, _REACT, _FENCES):
        if any(any(notation.calls(text)) for text in reported):
            return notation
    for notation in (_TAGS, _REACT):
        if any(sign in prompt for sign in notation.signs):
            return notation
    replies = [_words(turn).lstrip() for turn in turns if _may_hold_calls(turn)]
    if any(text.startswith("Thought:") and "\nAction Input:" in text for text in replies):
        return _REACT
    return _TAGS if any(text.startswith(_TAGS.signs) and _ends_with_call(text) for text in replies) else None


def _ends_with_call(text: str) -> bool:
    return text.rstrip().endswith(("</function>", "</tool_call>")) and any(tagged_calls(text))


def _doubted(turn: Message) -> Message:
    if _may_hold_calls(turn) and _ends_with_call(_words(turn)):
        return _with_unread(turn, "whether the call with which a reply ends was run")
    return turn


def _with_unread(turn: Message, what: str) -> Message:
    return replace(turn, unread=[*turn.unread, what])


def _is_report(turn: Message) -> bool:
    if turn.role != "user":
        return turn.role == "tool"
    text = turn.text
    opens_so = _HEADING.match(text) or _RESPONSE.match(text) or _REPORT.match(text)
    return bool(opens_so) or text.rstrip().endswith(_SWE_AGENT_PROMPT)


def _exchange(
    notation: _Notation, reply: Message, following: Message | None, has_headings: bool
) -> tuple[Message, Message | None]:
    """The reply with its requests, and what takes the place of the following message."""
    text = _words(reply)
    if following and following.role == "user" and _REJECTION.match(following.text):
        return reply, replace(following, role="rejection")
    is_reported = following is not None and _is_report(following)
    found = notation.calls(text)
    if notation is _TAGS and is_reported and not found:
        found = tagged_calls(text, quoted_too=True)
    if notation is _FENCES:
        found = _fences_that_ran(found, text, following)
    # The ids pair each result with its call, in this reply alone.
    requests = [replace(call, id=f"text-{number}") for number, call in enumerate(found) if call]
    if None in found or (is_reported and not found):
        reply = _with_unread(reply, f"a call in a chat that writes its calls with {notation.name}")
    reply = replace(reply, requests=requests)
    if notation is _REACT and not is_reported:
        reply = _with_own_sections(reply, text, following)
    if following is None or not reply.requests or reply.results or reply.requests[-1].is_answer:
        return reply, None
    if following.role == "tool":
        shown = "".join(result.content or "" for result in following.results)
        if _RESPONSE.match(shown) and len(_bodies(shown)) == len(requests):
            return reply, replace(following, results=_results(shown, requests))
        # The source's own ids are not known here, so order pairs them.
        return replace(reply, requests=[replace(request, id="") for request in requests]), None
    if following.role == "user" and (is_reported or not has_headings or notation is _FENCES):
        return reply, replace(following, role="tool", parts=[], results=_results(following.text, requests))
    return reply, None


def _fences_that_ran(
    found: list[Request | None], text: str, following: Message | None
) -> list[Request | None]:
    calls = [call for call in found if call]
    if following is None:
        # An answer may show code too. An action ends its reply.
        acts = calls and text.rstrip().endswith("```") and "final_answer(" not in text
        return [calls[-1]] if acts else []
    if calls and following.text.rstrip().endswith(_SWE_AGENT_PROMPT):
        return [swe_agent_request("".join(calls[-1].arguments.values()))]
    if following.text.lstrip().startswith("<returncode>"):
        # A shell reports, so any other code was only quoted.
        commands = [call for call in calls if call.name == "bash"]
        return [*commands[-1:]]
    if _is_report(following) or _PLAIN_REPORT.match(following.text):
        return found
    # It looks like the chat's other actions, but nothing says that it ran.
    return [None] if calls and text.rstrip().endswith("```") else []


def _with_own_sections(reply: Message, text: str, following: Message | None) -> Message:
    """A ReAct reply may hold its answer, and some frameworks append the observation to it."""
    sections = react_sections(text)
    observed = [body for label, body in sections if label == "Observation"]
    answers = [body for label, body in sections if label == "Final Answer"]
    if observed and following and not answers and len(observed) == len(reply.requests) == 1:
        return replace(reply, results=[Result(observed[0], reply.requests[0].id)])
    if observed and reply.requests:
        reply = _with_unread(reply, "the observations inside a reply, which the model may have made up")
        reply = replace(reply, requests=[])
    if answers and not reply.requests:
        return replace(reply, requests=[Finish("Final Answer", {"message": answers[-1]})])
    return reply


def _results(text: str, requests: list[Request]) -> list[Result]:
    bodies: list[str | None] = [*_bodies(text)]
    if len(requests) == 1:
        bodies = ["\n".join(_bodies(text))]
    # Where one report covers several calls, what each of the earlier ones gave is unknown.
    if len(bodies) == 1:
        bodies = [*[None] * (len(requests) - 1), *bodies]
    ids = [request.id for request in requests]
    return [Result(body, ids[at] if at < len(ids) else "surplus") for at, body in enumerate(bodies)]


def _bodies(text: str) -> list[str]:
    if tag := _RESPONSE.match(text):
        return [part.rsplit(f"</{tag[1]}>", 1)[0].strip() for part in text.split(f"<{tag[1]}>")[1:]]
    parts = _NEXT_HEADING.split(text)
    return [part[heading.end() :] if (heading := _HEADING.match(part)) else part for part in parts]
