"""What a change does to real traces: the ids, events and findings of every run, compared between two commits.

    python benchmarks/corpus.py --data FOLDER                      # HEAD beside the working tree
    python benchmarks/corpus.py v1 main --only otlp,langfuse       # two commits, two sub-folders
    python benchmarks/corpus.py --ignore role,model.usage          # without these fields of events
    python benchmarks/corpus.py --show refetch                     # each difference whose kind has this word
    python benchmarks/corpus.py --write runs.json                  # save the newer side's runs as well

It exits 1 if anything differs. Each side is read by its own `loudly import` and `loudly check`, so its
modules may have moved. A sub-folder is read once for each state of the code, and then comes from the cache.
"""

import argparse
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections import defaultdict
from difflib import SequenceMatcher
from itertools import zip_longest
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
CACHE = Path(tempfile.gettempdir()) / f"loudly-corpus-{os.getuid()}"
ABSENT = "(absent)"
EXAMPLES = 2
WIDTH = 90


def check_out(repository, commit, into):
    """Put the code of a commit, or with None that of the working tree, in `into`. Returns its digest."""
    if commit is None:
        shutil.copytree(
            repository / "src", into / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
        shutil.copy(repository / "pyproject.toml", into)
    else:
        archive = subprocess.run(
            ["git", "archive", commit, "src", "pyproject.toml"], cwd=repository, capture_output=True
        )
        if archive.returncode:
            fail(f"cannot check out {commit}: {archive.stderr.decode().strip()}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(into)
    write_metadata(into)
    return digest((path.relative_to(into), path.read_bytes()) for path in files_in(into / "src"))


def write_metadata(checkout):
    """Hide the installed loudly's entry points, which name modules that another commit may not have."""
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    folder = checkout / "src" / "loudly-0.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Name: loudly\nVersion: {project.get('version', 0)}\n")
    lines = []
    for group, points in project.get("entry-points", {}).items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (folder / "entry_points.txt").write_text("\n".join(lines))


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def digest(items):
    return hashlib.sha256(repr(list(items)).encode()).hexdigest()[:16]


def snapshot(checkout, code_digest, folder, cache):
    data_digest = digest((path, path.stat().st_size, path.stat().st_mtime) for path in files_in(folder))
    saved = cache / f"{folder.name}-{code_digest}-{data_digest}.json"
    if not saved.exists():
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial = saved.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(read_folder(checkout, folder)))
        partial.replace(saved)
    return json.loads(saved.read_text())


def read_folder(checkout, folder):
    """Each run's report and events, by its file and id, and why each other file gave no run."""
    with tempfile.TemporaryDirectory() as project:
        imported = loudly(checkout, project, "import", folder, "--store", "store")
        checked = loudly(checkout, project, "check", folder)
        stored = {path.stem: path for path in Path(project, "store").rglob("*.jsonl")}
        runs = {}
        for report in checked["runs"]:
            source = os.path.relpath(report.pop("source"), folder.parent)
            lines = stored[report["id"]].read_bytes().splitlines() if report["id"] in stored else []
            runs[f"{source} {report['id']}"] = {**report, "events": [json.loads(line) for line in lines]}
    unread = {}
    for document in (imported, checked):
        for verdict in ("skipped", "unreadable"):
            for entry in document[verdict]:
                source = os.path.relpath(entry["source"], folder.parent)
                unread[source] = " ".join([verdict, *(str(v) for k, v in entry.items() if k != "source")])
    return {"runs": runs, "unread": unread}


def loudly(checkout, project, *arguments):
    """Run a checkout's command in an empty project, so that nobody's settings apply."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LOUDLY_")}
    environment |= {"PYTHONPATH": str(checkout / "src"), "HOME": project, "XDG_CONFIG_HOME": project}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", "loudly", *arguments, "--format", "json"]
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    try:
        return json.loads(done.stdout)
    except ValueError:
        fail(f"loudly {arguments[0]} {arguments[1]} failed:\n{done.stderr}")


def differences(old, new, ignored=()):
    """Yields the kind of each difference between two snapshots, its place, and the two values."""
    for source, before, after in changed_fields(old["unread"], new["unread"]):
        yield "files not read", source, before, after
    for name in sorted(old["runs"].keys() | new["runs"].keys()):
        before, after = old["runs"].get(name), new["runs"].get(name)
        if before is None or after is None:
            yield (
                f"ids {'lost' if before else 'gained'}",
                name,
                *(r["id"] if r else ABSENT for r in (before, after)),
            )
            continue
        for field, was, now in changed_fields(before, after):
            if field == "events":
                yield from event_differences(name, was, now, ignored)
            elif field == "findings":
                yield from finding_differences(name, was, now)
            elif field not in ignored:
                yield f"figure {field}", name, was, now


def event_differences(run, old, new, ignored):
    old, new = ([without(e, ignored, e["kind"]) for e in events] for events in (old, new))
    for before, after in paired(
        old, new, lambda event: (event["kind"], event.get("step"), event.get("name"))
    ):
        event = before or after
        place = f"{run} {event.get('id', '')}"
        if before and after:
            for field, was, now in changed_fields(before, after):
                yield f"event field {event['kind']}.{field}", place, was, now
        else:
            yield (
                f"events {'lost' if before else 'gained'}: {event['kind']}",
                place,
                before or ABSENT,
                after or ABSENT,
            )


def finding_differences(run, old, new):
    for before, after in paired(
        old, new, lambda finding: (finding["rule"], finding["step"], finding["tool"])
    ):
        finding = before or after
        place = f"{run} step {finding['step']}"
        if before and after:
            for field, was, now in changed_fields(before, after):
                yield f"findings changed: {finding['rule']}.{field}", place, was, now
        else:
            kind = f"findings {'lost' if before else 'gained'}: {finding['rule']} ({finding['severity']})"
            yield kind, place, *(each["message"] if each else ABSENT for each in (before, after))


def paired(old, new, key):
    """Line up two lists by `key`, so that a new item does not shift the rest. None is no partner."""
    old_keys, new_keys = list(map(key, old)), list(map(key, new))
    if old_keys == new_keys:
        yield from zip(old, new, strict=True)
        return
    for tag, i, j, k, m in SequenceMatcher(None, old_keys, new_keys, autojunk=False).get_opcodes():
        if tag == "equal":
            yield from zip(old[i:j], new[k:m], strict=True)
        else:
            yield from ((item, None) for item in old[i:j])
            yield from ((None, item) for item in new[k:m])


def changed_fields(old, new):
    for field in sorted(old.keys() | new.keys()):
        if old.get(field, ABSENT) != new.get(field, ABSENT):
            yield field, old.get(field, ABSENT), new.get(field, ABSENT)


def without(value, ignored, path):
    """`value` less the ignored fields, each named alone (`role`) or by its path (`run.tools.role`)."""
    if ignored and isinstance(value, list):
        return [without(item, ignored, path) for item in value]
    if ignored and isinstance(value, dict):
        kept = (field for field in value if field not in ignored and f"{path}.{field}" not in ignored)
        return {field: without(value[field], ignored, f"{path}.{field}") for field in kept}
    return value


def excerpts(before, after):
    """Both values as JSON, cut to the part where they begin to differ."""
    texts = [json.dumps(value, sort_keys=True) for value in (before, after)]
    alike = next((i for i, (a, b) in enumerate(zip_longest(*texts)) if a != b), 0)
    start = max(0, alike - WIDTH // 3) if max(map(len, texts)) > WIDTH else 0
    return [
        ("..." if start else "") + t[start : start + WIDTH] + ("..." if t[start + WIDTH :] else "")
        for t in texts
    ]


def print_summary(by_kind, show):
    for kind, found in sorted(by_kind.items()):
        print(f"{len(found):6}  {kind}")
        for place, before, after in found[:EXAMPLES] if show is None else found if show in kind else []:
            print("          {}\n            - {}\n            + {}".format(place, *excerpts(before, after)))


def fail(message):
    print(f"error: {message}", file=sys.stderr)
    raise SystemExit(2)


def names(text):
    return text.split(",")


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old", nargs="?", default="HEAD", help="a commit (default: HEAD)")
    parser.add_argument("new", nargs="?", help="a commit (default: the working tree)")
    parser.add_argument(
        "--data",
        metavar="FOLDER",
        default=os.environ.get("LOUDLY_TEST_DATA"),
        help="holds a sub-folder for each set of traces (default: $LOUDLY_TEST_DATA)",
    )
    parser.add_argument("--only", metavar="NAME,...", type=names, help="these sub-folders alone")
    parser.add_argument(
        "--ignore", metavar="FIELD,...", type=names, default=[], help="fields of events or reports"
    )
    parser.add_argument(
        "--show",
        metavar="WORD",
        nargs="?",
        const="",
        help="list every difference, or those of the kinds with WORD",
    )
    parser.add_argument("--write", metavar="FILE", type=Path, help="save the newer side's runs as JSON")
    parser.add_argument("--cache", metavar="FOLDER", type=Path, default=CACHE, help="(default: %(default)s)")
    parser.add_argument(
        "--repository", metavar="FOLDER", type=Path, default=REPOSITORY, help="(default: this one)"
    )
    return parser.parse_args()


def main():
    args = parse_arguments()
    if not args.data or not Path(args.data).is_dir():
        fail("name a folder of traces with --data or LOUDLY_TEST_DATA")
    data = Path(args.data).resolve()
    folders = (
        [data / name for name in args.only] if args.only else sorted(filter(Path.is_dir, data.iterdir()))
    )
    if missing := [folder.name for folder in folders if not folder.is_dir()]:
        fail(f"{data} has no sub-folder {', '.join(missing)}")
    by_kind, written, runs = defaultdict(list), {}, 0
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        sides = [
            (Path(to), check_out(args.repository, commit, Path(to)))
            for commit, to in ((args.old, first), (args.new, second))
        ]
        for folder in folders:
            old, new = (snapshot(*side, folder, args.cache) for side in sides)
            runs += len(old["runs"].keys() | new["runs"].keys())
            for kind, *difference in differences(old, new, set(args.ignore)):
                by_kind[kind].append(difference)
            if args.write:
                written[folder.name] = new
    if not runs:
        fail(f"neither side read a run in the sub-folders of {data}")
    if args.write:
        args.write.write_text(json.dumps(written, indent=1))
    print_summary(by_kind, args.show)
    count = sum(map(len, by_kind.values()))
    print(f"{count} differences in {runs} runs, from {args.old} to {args.new or 'the working tree'}.")
    if count and args.show is None:
        print("To list them all, add --show. For some kinds, add --show WORD.")
    return 1 if count else 0


if __name__ == "__main__":
    sys.exit(main())
