"""`loudly export`: runs as JSON or OTLP, a line a run, or one run as a page, or sent to a server."""

import argparse
import json
import os
import secrets
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from loudly.cli import filters, flags
from loudly.cli.output import UsageError, note
from loudly.cli.reading import Reading, note_undated
from loudly.render.otlp import to_otlp_json
from loudly.render.spans import spans_of
from loudly.render.text import plural, short_id
from loudly.settings.folders import user_path
from loudly.store.base import EVERY_RUN, Filter, count_undated
from loudly.trace.events import RunEnd
from loudly.trace.run import Run
from loudly.trace.runfile import to_document

_SUFFIXES = {"html": (".html", ".htm"), "otlp": (".otlp", ".otlp.json", ".otlp.jsonl")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_sources(parser)
    parser.add_argument(
        "--format",
        choices=("json", "otlp", "html"),
        help="json is loudly's own document; otlp is OTLP/JSON, for any tracing back end; "
        "html is one run (by default the last) as a page that needs no other file "
        "(default: html for an --output that ends in .html, otlp for .otlp or .otlp.json, else json)",
    )
    parser.add_argument(
        "--output", metavar="FILE", help="write to this file, which only you may read (default: stdout)"
    )
    parser.add_argument(
        "--to", metavar="URL", help="send to this OTLP/HTTP server the runs that it does not have yet"
    )
    parser.add_argument("--again", action="store_true", help="with --to: also send what was delivered before")
    filters.add_arguments(parser)
    parser.epilog = "json and otlp have a line a run. loudly reads both back, with the same findings."


def run(args: argparse.Namespace) -> int:
    if args.to is None and args.again:
        raise UsageError("--again needs --to URL")
    if args.to is not None and (args.output or args.format not in (None, "otlp")):
        raise UsageError("--to sends OTLP and writes no file: leave out --format and --output")
    wanted = filters.wanted(args)
    format_name = args.format or _format_of(args.output or "")
    sources = args.sources or ([_newest(wanted)] if format_name == "html" else [])
    # Catching up is about this machine's runs: a team's store holds those that have arrived already.
    catching_up = args.to is not None and not (sources or args.store)
    reading = filters.reading(sources, args.from_format, wanted, local=catching_up)
    if args.to is not None:
        from loudly.cli.export.sending import send

        return send(reading, args.to, again=args.again)
    lines = {"json": _json_lines, "otlp": _otlp_lines, "html": _page}[format_name](reading)
    if args.output in (None, "-"):
        sys.stdout.writelines(lines)
    else:
        try:
            _save(lines, user_path(args.output), reading)
        except OSError as error:
            raise UsageError(f"cannot write {args.output}: {error.strerror or error}") from None
    if reading.none_kept:
        note(filters.NO_MATCH)
    return 2 if reading.unreadable else 0


def _format_of(output: str) -> str:
    return next((name for name, suffixes in _SUFFIXES.items() if output.lower().endswith(suffixes)), "json")


def _newest(wanted: Filter) -> str:
    if wanted == EVERY_RUN:
        return "last"
    from loudly.store.opening import open_store

    store = open_store()
    note_undated(count_undated(store, wanted))
    if not (found := store.reports(wanted, 1)):
        raise UsageError(filters.NO_MATCH)
    return found[0].id


def _json_lines(reading: Reading) -> Iterator[str]:
    for each, report in reading:
        # Without an end, a run that is under way would read back as crashed.
        ending = [RunEnd(outcome=report.outcome, reason=report.reason)] if each.alive else []
        yield json.dumps(to_document(Run([*each.events, *ending])), separators=(",", ":")) + "\n"


def _otlp_lines(reading: Reading) -> Iterator[str]:
    for each, report in reading:
        if each.alive:
            note(f"run {short_id(each.id)} is under way: only the spans that have ended are exported")
        if spans := list(spans_of(each, report)):
            yield to_otlp_json(spans, each.start.job) + "\n"


def _page(reading: Reading) -> Iterator[str]:
    from loudly.web.run.export import export_html

    found = list(islice(reading, 2))
    if len(found) > 1:
        raise UsageError(
            "an HTML page takes one run, and there are several here. Name one by its id: "
            "`loudly list` shows the ids, after `loudly import` for a file of runs"
        )
    for each, report in found:
        yield export_html(each, report)


def _save(lines: Iterator[str], path: Path, reading: Reading) -> None:
    if path.exists() and not path.is_file():
        # A pipe or a device must not be replaced.
        with path.open("w", encoding="ascii", newline="\n") as stream:
            stream.writelines(lines)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".loudly-{secrets.token_hex(8)}.tmp")
    try:
        # Only its owner may read this file, and it keeps its mode when it is renamed.
        draft.touch(0o600, exist_ok=False)
        count = 0
        with draft.open("w", encoding="ascii", newline="\n") as file:
            for line in lines:
                file.write(line)
                count += 1
            file.flush()
            os.fsync(file.fileno())
        if not count:
            note(f"there is nothing to export, so {path} was not written")
        elif reading.unreadable and target.exists():
            note(f"{path} is left as it was, since not every source could be read")
        else:
            draft.replace(target)
            note(f"wrote {plural(count, 'run')} to {path}")
    finally:
        draft.unlink(missing_ok=True)
