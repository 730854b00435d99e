"""What an importer is, and which ones there are."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from loudly.importers.files.opening import is_large_binary
from loudly.importers.source import Source
from loudly.settings import SettingsError
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP = "loudly.importers"
_SAMPLE = 2**20
_OTLP_JSON = re.compile(rb'(?:\xef\xbb\xbf)?[\s\[]*\{\s*"resource(?:S|_s)pans"\s*:')
_TEMPO_JSON = re.compile(rb'\s*\{\s*"batches"\s*:\s*\[.*?"(?:scope|instrumentationLibrary)Spans"\s*:', re.S)
# The first field and its length, then a resource or a scope. Further on, a span's two ids.
OTLP_REQUEST = re.compile(rb"\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12]")
_OTLP_IDS = re.compile(rb"\n\x10.{16}\x12\x08", re.S)


class Importer(Protocol):
    """A module with these two functions."""

    def recognises(self, source: Source) -> bool:
        """Whether the content is in this format. Quick, and never raises, whatever the content."""

    def read(self, source: Source) -> Iterator[Run]:
        """The runs, in order. Raises `source.unreadable(cause, line)` for what it cannot make sense of."""


# Asked in this order, so the formats that are surest of themselves come first. pyproject.toml declares the
# same as entry points. Finding those takes longer than checking a run, so it waits until these all decline.
FORMATS = {
    "loudly": "loudly.importers.formats.run_file",
    "loudly-dump": "loudly.importers.formats.agent_trace.dump",
    "smolagents": "loudly.importers.formats.smolagents.dump",
    "notebook": "loudly.importers.formats.smolagents.notebook",
    "atif": "loudly.importers.formats.atif.trajectory",
    "swe-agent": "loudly.importers.formats.swe_agent",
    "openhands": "loudly.importers.formats.openhands.trajectory",
    "openhands-logs": "loudly.importers.formats.openhands.completion_logs",
    "mini-swe-agent": "loudly.importers.formats.mini_swe_agent",
    "claude-code": "loudly.importers.formats.claude_code.transcript",
    "codex": "loudly.importers.formats.codex.rollout",
    "gemini-cli": "loudly.importers.formats.gemini_cli.chat",
    "otlp": "loudly.importers.formats.otlp",
    "jaeger": "loudly.importers.formats.jaeger",
    "langfuse": "loudly.importers.formats.langfuse",
    "langsmith": "loudly.importers.formats.langsmith",
    "spans": "loudly.importers.formats.span_list",
    "anthropic": "loudly.importers.formats.anthropic",
    "openai": "loudly.importers.formats.openai",
    "smolagents-log": "loudly.importers.formats.smolagents.console_log",
    "messages": "loudly.importers.formats.any_messages",
}
# It takes any JSON with a conversation inside, so it is asked only after the plug-ins.
_LAST_RESORT = "messages"


def importer(name: str) -> Importer:
    return cast(Importer, import_module(FORMATS[name]) if name in FORMATS else _plug_ins()[name].load())


def format_names() -> Iterator[str]:
    yield from (name for name in FORMATS if name != _LAST_RESORT)
    yield from _plug_ins()
    yield _LAST_RESORT


def validate_format(name: str | None) -> None:
    if name is not None and name not in format_names():
        raise SettingsError(f"there is no format `{name}`: the formats are {', '.join(format_names())}")


def detect(source: Source) -> str | None:
    """The name of the source's format. An importer is loaded only if those before it decline."""
    # Asking the others first would import them, and have them decode all of an export that is one value.
    start = source.start(4096)
    if _OTLP_JSON.match(start) or _TEMPO_JSON.match(start) or is_otlp_protobuf(source):
        return "otlp"
    if is_large_binary(source):
        # Every other built-in format is text.
        return _first_to_recognise(source, _plug_ins())
    if source.size > 8 * _SAMPLE:
        # Large content is told by its start where that is enough, so that no importer loads it to decline.
        sample = Source(source.name, source.start(_SAMPLE), source.path, source.privacy)
        if sample.head and (name := _first_to_recognise(sample, format_names())):
            return name
    return _first_to_recognise(source, format_names())


def is_otlp_protobuf(source: Source) -> bool:
    start = source.start(16)
    opens_so = OTLP_REQUEST.match(start) or OTLP_REQUEST.match(start, 4)
    return bool(opens_so and _OTLP_IDS.search(source.start(2**16)))


def crash(name: str, source: Source, error: Exception) -> Unreadable:
    """An importer's own failure, as that of the file which it was given."""
    if isinstance(error, RecursionError):
        return source.unreadable("a value is nested too deeply")
    if isinstance(error, MemoryError):
        return source.unreadable("there is not enough memory to read it: split it")
    return source.unreadable(f"the {name} importer crashed with {type(error).__name__}: {str(error)[:200]}")


def _first_to_recognise(source: Source, names: Iterable[str]) -> str | None:
    failure: Unreadable | None = None
    for name in names:
        try:
            if importer(name).recognises(source):
                return name
        except Unreadable as error:
            failure = failure or error
        except Exception as error:
            failure = failure or crash(name, source, error)
    # The file may be in the very format whose importer failed, so it must not pass for no trace.
    if failure:
        raise failure
    return None


@cache
def _plug_ins() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    found = sorted(entry_points(group=GROUP), key=lambda point: point.name)
    return {point.name: point for point in found if point.name not in FORMATS}
