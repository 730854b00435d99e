"""A coding agent's stream of events that was saved together with its stderr, as `2>&1` does."""

import re

from loudly.importers.source import Source

# The first event of Codex, Gemini CLI or Claude Code, after any lines of text. A fence marks a document.
_OPENING = re.compile(
    r'(?:(?!\{"|```).*\n)*+'
    r'\{"type": ?"(?:thread\.started|session\.created|init|system)",.*"(?:thread|session)_id"'
)


def without_stderr(source: Source) -> Source:
    """The same source, unless it is such a stream with lines of text in it."""
    if not _OPENING.match(source.start(2**14).decode(source.encoding, "replace")):
        return source
    if source.head and not source.json_fault:
        return source
    lines = source.text.split("\n")
    # What is left of a damaged event stays, so that it is reported as broken.
    kept = [line if line.startswith('{"') or '"type":' in line else "" for line in lines]
    events = Source(source.name, "\n".join(kept).encode(), source.path, source.privacy, source.notes)
    events.in_folder = source.in_folder
    if dropped := [at for at, line in enumerate(lines) if line.strip() and not kept[at]]:
        events.remark(f"{len(dropped)} line(s) of text, from line {dropped[0] + 1} on, were passed over")
    return events
