"""The run file: one event a line, appended as things happen. docs/run-file.md describes the format."""

from loudly.trace.runfile.liveness import is_alive
from loudly.trace.runfile.reader import from_document, is_run_file, parse_run, read_run, to_document
from loudly.trace.runfile.writer import RunWriter, new_run_id

__all__ = [
    "RunWriter",
    "from_document",
    "is_alive",
    "is_run_file",
    "new_run_id",
    "parse_run",
    "read_run",
    "to_document",
]
