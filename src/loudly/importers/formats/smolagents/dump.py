"""A smolagents memory saved as JSON: `RunResult.dict()`, full or succinct steps, or JSON Lines of those.

Each task in a memory becomes a run, which `continues` the one before it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from loudly.importers.formats.smolagents.dump_entries import (
    Entry,
    is_action,
    is_entry,
    is_telling,
    parse_entry,
)
from loudly.importers.formats.smolagents.dump_tasks import Setting, run_of_task
from loudly.importers.formats.smolagents.prompts import text_of
from loudly.importers.source import Source
from loudly.trace.run import Run


@dataclass
class _Memory:
    entries: list[Any]
    line: int
    # What holds the entries: a RunResult, or a benchmark script's record.
    holder: dict[str, Any] = field(default_factory=dict)

    @property
    def output(self) -> Any:
        return self.holder.get("output") if "state" in self.holder else None

    def said(self, *keys: str) -> str | None:
        return next((value for key in keys if isinstance(value := self.holder.get(key), str)), None)


def recognises(source: Source) -> bool:
    return any(is_telling(value) or _memory_in(value, 1) for value in source.head)


def read(source: Source) -> Iterator[Run]:
    for memory in _memories(source):
        tasks = _by_task(_entries(memory, source))
        prompt, previous = "", None
        for entries in tasks:
            prompt = _system_prompt(entries) or prompt
            setting = Setting(
                prompt,
                continues=previous,
                task=memory.said("task", "question"),
                model=memory.said("model_id", "model"),
                output=memory.output if entries is tasks[-1] else None,
            )
            run = run_of_task(source, entries, setting)
            previous = run.id
            yield run


def _memories(source: Source) -> Iterator[_Memory]:
    """Each memory in the file. Entries at the top level are one memory for each array, or all together."""
    loose = _Memory([], 1)
    strangers, last_line, in_array = 0, 0, False
    for record in source.items():
        same_line, last_line = record.line == last_line, record.line
        if is_entry(record.value) or (same_line and loose.entries and not _memory_in(record.value, 1)):
            if in_array and not same_line and _starts_again(record.value, loose):
                yield loose
                loose = _Memory([], record.line)
            in_array = same_line
            loose.entries.append(record.value)
        elif memory := _memory_in(record.value, record.line):
            yield memory
        else:
            strangers += 1
    if strangers:
        source.notes.append(f"{strangers} of the file's records hold no smolagents steps, and were left out")
    if any(map(is_telling, loose.entries)):
        yield loose


def _starts_again(entry: dict[str, Any], memory: _Memory) -> bool:
    return bool(memory.entries) and (not is_action(entry) or entry.get("step_number") in (0, 1))


def _is_memory(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_telling, value))


def _memory_in(value: Any, line: int, depth: int = 2) -> _Memory | None:
    if _is_memory(value):
        return _Memory(value, line)
    if isinstance(value, dict) and depth:
        for inner in value.values():
            if memory := _memory_in(inner, line, depth - 1):
                return _Memory(memory.entries, line, value | memory.holder)
    return None


def _entries(memory: _Memory, source: Source) -> list[Entry]:
    entries = []
    for number, raw in enumerate(memory.entries, 1):
        where = f"entry {number} of the smolagents memory"
        if not is_entry(raw):
            raise source.unreadable(f"{where} is no task, plan or step", memory.line)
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
            return text_of(first)
    return ""
