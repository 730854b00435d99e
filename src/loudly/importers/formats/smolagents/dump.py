"""A saved memory: `RunResult.dict()`, full or succinct steps, or `write_memory_to_messages()`.

Cannot show: a CodeAgent's tool calls; a managed agent's steps; in messages, times and tokens by step.

Steps saved as `repr`, and the messages of `write_memory_to_messages()`, are first turned into such steps.
Each task in a memory becomes a run, which `continues` the one before it.

It reads JSON and JSON Lines, and the records of smolagents' benchmark scripts. A `repr` is parsed and never
evaluated, and an object in it stays text. A CodeAgent's tool calls are 0, and not unknown, if its code
calls nothing but builtins and what it imports or defines. Where a script saved only the run's
`token_counts`, their sum is exact and each step's share is an estimate. Messages do not list the calls of a
ToolCallingAgent's failed step, so those are taken from its reply or its error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from loudly.importers.formats.smolagents.benchmark_record import Summary, is_stepless_record, summary_of
from loudly.importers.formats.smolagents.dump_entries import (
    Entry,
    is_action,
    is_entry,
    is_unmistakable,
    parse_entry,
)
from loudly.importers.formats.smolagents.dump_tasks import TaskContext, run_of_task
from loudly.importers.formats.smolagents.memory_messages import (
    entries_of_messages,
    is_message,
    is_unmistakable_message,
)
from loudly.importers.formats.smolagents.prompts import plain_text
from loudly.importers.formats.smolagents.reprs import Unparsed, is_repr, parse_items
from loudly.importers.source import Record, Source
from loudly.trace.run import Run


@dataclass
class _Memory:
    entries: list[Any]
    line: int
    # What holds the entries: a RunResult, or a benchmark script's record.
    holder: dict[str, Any] = field(default_factory=dict)
    # Whether it was saved as steps in JSON, and neither as text nor as messages.
    is_json: bool = True

    @property
    def is_chat(self) -> bool:
        return any(map(is_message, self.entries))

    @property
    def output(self) -> Any:
        return self.holder.get("output") if "state" in self.holder else None

    def text_under(self, *keys: str) -> str | None:
        return next((value for key in keys if isinstance(value := self.holder.get(key), str)), None)


def recognises(source: Source) -> bool:
    head = source.head
    if not head:
        return _is_printed(source)
    memories = (_memory_in(value, 1) for value in head)
    return (
        _is_memory(head)
        or any(memory and memory.entries for memory in memories)
        or all(map(is_stepless_record, head))
    )


def _is_printed(source: Source) -> bool:
    """As `print(agent.memory.steps)` leaves it."""
    start = source.start(256).decode(source.encoding, "replace")
    return is_repr(start) and _is_memory(parse_items(source.text))


def read(source: Source) -> Iterator[Run]:
    for memory in _memories(source):
        tasks = _by_task(_entries(memory, source))
        prompt, previous = "", None
        # A run's id depends on its tokens and times, and steps in JSON have always been read without these.
        summary = Summary() if memory.is_json else summary_of(memory.holder)
        for entries in tasks:
            prompt = _system_prompt(entries) or prompt
            context = TaskContext(
                prompt,
                continues=previous,
                task=memory.text_under("task", "question")
                if memory.is_json
                else memory.text_under("question", "original_question", "task"),
                model=memory.text_under("model_id", "model"),
                output=memory.output if entries is tasks[-1] else None,
                summary=summary if entries is tasks[-1] else Summary(),
                is_chat=memory.is_chat,
            )
            run = run_of_task(source, entries, context)
            previous = run.id
            yield run


def _memories(source: Source) -> Iterator[_Memory]:
    """Each memory in the file. Entries at the top level are one memory for each array, or all together."""
    loose = _Memory([], 1)
    left_out, last_line, in_array = 0, 0, False
    for record, is_json in _items(source):
        same_line, last_line = record.line == last_line, record.line
        is_part = is_entry(record.value) or is_message(record.value) or isinstance(record.value, Unparsed)
        if is_part or (same_line and loose.entries and not _memory_in(record.value, 1)):
            is_next_array = in_array and not same_line and _starts_again(record.value, loose)
            if is_next_array or (loose.entries and _is_system_message(record.value) and loose.is_chat):
                yield loose
                loose = _Memory([], record.line)
            in_array = same_line
            loose.entries.append(record.value)
            loose.is_json = loose.is_json and is_json
        elif memory := _memory_in(record.value, record.line):
            yield memory
        else:
            left_out += 1
    if left_out:
        source.notes.append(f"{left_out} of the file's records hold no smolagents steps, and were left out")
    if _is_memory(loose.entries) or loose.is_chat:
        yield loose


def _items(source: Source) -> Iterator[tuple[Record, bool]]:
    """Each top-level item, and whether it was JSON. The repr of one step stands for that step."""
    if not source.head and _is_printed(source):
        yield from ((Record(value, 1), False) for value in parse_items(source.text))
        return
    for record in source.items():
        if is_repr(record.value) and not record.value.lstrip().startswith("["):
            yield from ((Record(value, record.line), False) for value in parse_items(record.value))
        else:
            yield record, True


def _is_system_message(value: Any) -> bool:
    return is_message(value) and str(value["role"]).lower().endswith("system")


def _starts_again(entry: Any, memory: _Memory) -> bool:
    return bool(memory.entries) and (not is_action(entry) or entry.get("step_number") in (0, 1))


def _is_memory(value: Any) -> bool:
    return isinstance(value, list) and any(
        is_unmistakable(v) or is_unmistakable_message(v) for v in _parsed(value)
    )


def _parsed(items: list[Any]) -> Iterator[Any]:
    for item in items:
        yield from parse_items(item) if is_repr(item) and not isinstance(item, Unparsed) else [item]


def _memory_in(value: Any, line: int, depth: int = 2) -> _Memory | None:
    saved = [value] if is_repr(value) else value
    if isinstance(saved, list) and _is_memory(entries := list(_parsed(saved))):
        is_json = not any(is_repr(item) or is_message(item) for item in saved)
        return _Memory(entries, line, is_json=is_json)
    if isinstance(value, dict) and depth:
        found = [memory for inner in value.values() if (memory := _memory_in(inner, line, depth - 1))]
        # Steps tell more than the messages that were made from them. A step's own input is no memory.
        found = [memory for memory in found if not memory.is_chat] or ([] if is_action(value) else found)
        if found:
            return _Memory(found[0].entries, line, value | found[0].holder, found[0].is_json)
    if is_stepless_record(value):
        return _Memory([], line, value, is_json=False)
    return None


def _entries(memory: _Memory, source: Source) -> list[Entry]:
    entries, is_chat = [], memory.is_chat
    if not memory.entries:
        return [parse_entry({"unread": "the steps: the script saved none, as it does when a run raises"})]
    for number, raw in enumerate(entries_of_messages(memory.entries) if is_chat else memory.entries, 1):
        where = f"entry {number} of the smolagents memory"
        if isinstance(raw, dict) and raw.keys() == {"text"}:
            # loudly's own NoticeStep: what a nudged or resumed model was told.
            raw = {"user_message": raw["text"]}
        elif not (is_chat or is_entry(raw)):
            if memory.is_json:
                raise source.unreadable(f"{where} is no task, plan or step", memory.line)
            # A FinalAnswerStep only repeats the last step's output.
            if isinstance(raw, dict) and raw.keys() == {"output"}:
                continue
            raw = {"unread": "a step whose repr is cut off or unknown"}
        try:
            entries.append(parse_entry(raw))
        except (msgspec.ValidationError, UnicodeError) as error:
            raise source.unreadable(f"{where}: {error}", memory.line) from None
    return entries


def _by_task(entries: list[Entry]) -> list[list[Entry]]:
    tasks: list[list[Entry]] = [[]]
    begun = False
    for entry in entries:
        if begun and entry.task is not None and not entry.is_action:
            tasks.append([])
        begun = begun or entry.task is not None or entry.is_action
        tasks[-1].append(entry)
    return tasks


def _system_prompt(entries: list[Entry]) -> str:
    for entry in entries:
        if entry.system_prompt:
            return entry.system_prompt
        messages = entry.model_input_messages
        first = messages[0] if entry.is_action and isinstance(messages, list) and messages else None
        if isinstance(first, dict) and str(first.get("role")).lower().endswith("system"):
            return plain_text(first)
    return ""
