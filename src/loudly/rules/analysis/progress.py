"""What counts as progress. Every loop rule asks here, through `Facts.progress`.

Not progress: a duration or a timestamp in a result, a fresh id in the receipt of a declared write, a file
that returns to content it has had, and a reminder that came before. Edits that undo each other repeat their
calls, so they need no workspace to be seen as a cycle.
Progress: any other change in a result, such as a number that moves, and a new observation or image that
a step callback shows the model.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from loudly.rules.analysis.english import first_verb, name_words, word_set
from loudly.rules.analysis.history import Recent, Seen
from loudly.rules.analysis.steady_text import LONGEST_READ, digitless, steady_hash, without_times
from loudly.rules.analysis.writes import READING
from loudly.settings import Options, matches
from loudly.trace import events as ev
from loudly.trace.hashing import text_hash
from loudly.trace.patterns import lazy_pattern

# Results are kept until their call comes again, so that most are never read.
_KEPT_RESULTS = 128
_SHORT_OUTPUT = 200
_WAITING = word_set("sleep wait pause")
# Tools whose whole point is a time.
_TIMING = word_set(
    "time clock now datetime timestamp stopwatch timer elapsed uptime latency benchmark measure"
)
# Tools that hand out the next item: its id or its time is the news.
_TAKING = word_set("next pop take claim dequeue")
_SHELL_SLEEP = r"""(?i)(?:^|[;&|(\n]|\bdo |\bthen |-l?c ["']) *(?:start-)?sleep +(?!0(?![.\d]))[\d$.-]"""


class Progress:
    """`Facts` shows it each event before the rules see it. The attributes are about that event."""

    def __init__(self, options: Options) -> None:
        self.options = options
        # Of a ToolResult. With the same call, two results have the same key if only noise tells them apart.
        self.result_key = ""
        # Of a FileChange: the file has not had this content before.
        self.file_is_new = False
        # Of a StepEnd: a callback showed the model an observation or an image that it had not seen.
        self.view_is_new = False
        # Of a Message: it is not a harness's reminder over again.
        self.message_is_new = False
        # Since the last message: a call has worked, and the model has spoken after the latest call.
        self._has_worked = self._has_replied = False
        # The tools that have given different results for the same arguments, failures aside.
        self.varying: set[str] = set()
        self._first_results: Recent[ev.ToolResult | tuple[str, str]] = Recent(_KEPT_RESULTS)
        self._first_outputs: Recent[ev.StepEnd] = Recent(_KEPT_RESULTS)
        self._seen = Seen()
        self._steps_with_receipts = Seen(64)

    def see_result(self, call: ev.ToolCall | None, result: ev.ToolResult) -> None:
        self.result_key = exact = result.result_hash
        self._has_worked, self._has_replied = self._has_worked or result.ok, False
        if call is None or not call.arguments_hash or not exact:
            return
        is_write = call.writes or matches(call.tool, self.options.writes)
        if is_receipt := result.ok and is_write and not _is_named(call.tool, _TAKING):
            self._steps_with_receipts.put(call.step, True)
        if (result.size or 0) > LONGEST_READ:
            return
        asked = (call.tool, call.arguments_hash, result.ok)
        first = self._first_results.setdefault(asked, result)
        if isinstance(first, ev.ToolResult):
            if first.result_hash == exact:
                return
            first = (first.result_hash, steady_result(first, is_receipt))
            self._first_results.put(asked, first)
        if exact != first[0]:
            steady = steady_result(result, is_receipt)
            self.result_key = first[0] if steady == first[1] else steady
            if result.ok and steady != first[1]:
                self.varying.add(call.tool)

    def see_file(self, change: ev.FileChange) -> None:
        if change.change in ("deleted", "emptied"):
            # The hash is that of the content which was lost.
            self._seen.put((change.path, change.content_hash), True)
            self.file_is_new = self._seen.is_new((change.path, change.change))
        else:
            self.file_is_new = not change.content_hash or self._seen.is_new(
                (change.path, change.content_hash)
            )

    def see_model(self, model: ev.ModelCall) -> None:
        self._has_replied = not is_empty_reply(model)

    def see_message(self, message: ev.Message) -> None:
        # Someone who got a report and says "check again" asks for the repeat.
        is_request = self._has_worked and self._has_replied
        self._has_worked = self._has_replied = False
        is_new = not message.text_hash or self._seen.is_new(("message", message.text_hash))
        self.message_is_new = is_new or is_request

    def see_step_end(self, end: ev.StepEnd) -> None:
        self.view_is_new = bool(end.view_hash) and self._seen.is_new(("view", end.agent, end.view_hash))
        # The first view is no change yet. Where two repeats stop a run, there is no time to await a second.
        if self.view_is_new and self._seen.is_new(("any view", end.agent)):
            self.view_is_new = self.options.repeats_of() == 2

    def output_key(self, end: ev.StepEnd) -> str:
        """Equal for two steps whose outputs only noise tells apart. Empty if the output is unknown."""
        has_receipt = bool(self._steps_with_receipts.get(end.step))
        if has_receipt or end.marks or not _SHORT_OUTPUT < len(end.output) <= LONGEST_READ:
            return _steady(end, end.output, has_receipt) or end.output_hash
        # Reading an output is slow, so it waits until a second one differs from it in digits alone.
        shape = hash(digitless(end.output))
        first = self._first_outputs.setdefault(shape, end)
        if first.output_hash == end.output_hash:
            return end.output_hash
        steady = without_times(end.output)
        return first.output_hash if steady == without_times(first.output) else text_hash(steady)


def steady_result(result: ev.ToolResult, is_receipt: bool = False) -> str:
    """A hash that leaves noise out, to compare the results of different calls. It reads the whole result."""
    if result.ok and not is_receipt and (_is_named(result.tool, _TIMING) or _is_named(result.tool, _TAKING)):
        return result.result_hash
    return _steady(result, result.result, is_receipt) or result.result_hash


def is_empty_reply(model: ev.ModelCall) -> bool:
    """An imported reply that was not recorded looks the same, so this alone proves no loop."""
    return not (model.marks or model.requests or model.error or model.reply.strip())


def waits(call: ev.ToolCall) -> bool:
    """Whether the call lets time pass: a wait tool, a `wait` action, or a command with a `sleep`."""
    return call.sleeps or is_wait_tool(call.tool) or arguments_sleep(call.arguments)


@lru_cache(maxsize=256)
def is_wait_tool(tool: str) -> bool:
    return first_verb(tool, _WAITING | READING) in _WAITING


def arguments_sleep(arguments: Mapping[Any, Any]) -> bool:
    for name, value in arguments.items():
        if type(value) is list and 0 < len(value) < 8 and all(type(word) is str for word in value):
            value = f"{' '.join(value)}\n{value[-1]}"
        if type(value) is not str:
            continue
        if name == "action" and value == "wait":
            return True
        if "leep " in value and lazy_pattern(_SHELL_SLEEP).search(value):
            return True
    return False


def view_hash(added: str, images: list[str]) -> str:
    """Of the text that callbacks added to an observation, and the hashes of the step's images."""
    # A harness that counts the steps aloud tells nothing about the world.
    counter = r"(?i)\b(?:step|turn|iteration)s?\W{1,3}\d+|\b\d+ (?:steps?|turns?|iterations?)\b"
    text = without_times(lazy_pattern(counter).sub("", added))
    return text_hash(" ".join([text, *images])) if added or images else ""


def _steady(event: ev.ToolResult | ev.StepEnd, content: Any, is_receipt: bool) -> str:
    if not event.marks:
        return steady_hash(content, is_receipt)
    # What was stored of a marked value is not the whole of it, so the builder has worked these out.
    return event.steady_hashes[is_receipt] if event.steady_hashes else ""


@lru_cache(maxsize=1024)
def _is_named(tool: str, words: frozenset[str]) -> bool:
    return not words.isdisjoint(name_words(tool))
