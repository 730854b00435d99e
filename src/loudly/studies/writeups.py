"""Reviews, fit verdicts and comparisons, as Markdown files in the user's repository.

A file opens with TOML between two `+++` lines, which people may edit. Its name is its slug.
"""

import os
import re
import secrets
import tomllib
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from loudly import settings
from loudly.decoding import decode_text
from loudly.render.markdown import code_span, fence_for
from loudly.render.text import safe
from loudly.studies.toml_text import toml_lines
from loudly.trace.errors import Unreadable
from loudly.trace.redaction import Redactor

Kind = Literal["review", "fit", "compare"]

MAX_BYTES = 2_000_000
_MAX_SLUG = 80
_KEYS = ("kind", "title", "author", "date", "job", "verdict", "tools", "rules", "meta")


@dataclass(frozen=True)
class Writeup:
    kind: Kind
    # The file's name without `.md`. `save` makes a safe name of any text.
    slug: str
    title: str
    author: str
    # With its time zone.
    date: datetime
    job: str
    verdict: str
    tools: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    # Plain data. A key whose value is None is not saved.
    meta: dict[str, Any] = field(default_factory=dict)
    # Markdown.
    body: str = ""
    # Where it was read from.
    path: Path | None = field(default=None, compare=False)


class Loaded(NamedTuple):
    # The newest first.
    writeups: list[Writeup]
    broken: list[Unreadable]


def save(writeup: Writeup) -> Path:
    """Never overwrites: a slug that is taken gets `-2`, `-3` and so on."""
    folder, slug = settings.reviews_folder(), slugify(writeup.slug)
    data = _bytes_of(writeup)
    if len(data) > MAX_BYTES:
        raise settings.SettingsError(f"a write-up may hold at most {MAX_BYTES:,} bytes, not {len(data):,}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise settings.SettingsError(
            f"{folder} cannot hold write-ups ({error.strerror}): set `reviews_dir` in loudly.toml"
        ) from None
    # It gets its name only when it is whole: the first half of a review would count as one.
    part = folder / f".{slug}.{secrets.token_hex(4)}.part"
    try:
        with part.open("xb") as file:
            file.write(data)
            # The viewer empties a review's draft next, so this must be on disk first.
            file.flush()
            os.fsync(file.fileno())
        paths = (folder / (f"{slug}-{number}.md" if number > 1 else f"{slug}.md") for number in count(1))
        return next(path for path in paths if _linked(part, path))
    finally:
        part.unlink(missing_ok=True)


def saved_as(writeup: Writeup) -> Path | None:
    """The file that holds this very write-up. Ctrl-C can end `save` after the file has its name."""
    data = _bytes_of(writeup)
    for path in settings.reviews_folder().glob(f"{slugify(writeup.slug)}*.md"):
        with suppress(OSError):
            if path.stat().st_size == len(data) and path.read_bytes() == data:
                return path
    return None


def load_all() -> Loaded:
    """Of the folder itself, not its subfolders. A README is no write-up."""
    loaded = Loaded([], [])
    for path in settings.reviews_folder().glob("*.[mM][dD]"):
        if path.stem.lower() != "readme" and not path.name.startswith("."):
            try:
                loaded.writeups.append(load(path))
            except Unreadable as error:
                loaded.broken.append(error)
    # Of two with one date, the later was saved under the longer or higher name.
    loaded.writeups.sort(key=lambda each: (each.date, len(each.slug), each.slug), reverse=True)
    loaded.broken.sort(key=lambda error: error.source)
    return loaded


def load(path: Path) -> Writeup:
    """Raises `Unreadable`, with the cause."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError(f"a write-up is a file of at most {MAX_BYTES:,} bytes")
        text = decode_text(path.read_bytes())
        return _parsed(re.sub(r"\r\n?", "\n", text), path)
    except UnicodeDecodeError:
        raise Unreadable(str(path), "it is not UTF-8: save it as UTF-8") from None
    except (OSError, ValueError, OverflowError, RecursionError) as error:
        raise Unreadable(str(path), str(error)) from None


def author(declared: str | None = None) -> str:
    """The declared name, else git's `user.name`. Raises `SettingsError` when there is neither."""
    name = " ".join((declared or "").split()) or _git_name()
    if not name:
        raise settings.SettingsError("a write-up needs an author: give --author NAME, or set git's user.name")
    return name


def fenced(text: str, language: str = "text") -> str:
    """Trace text, redacted, as a code block that nothing in it can close."""
    shown = safe(redacted(text)).strip("\n")
    fence = fence_for(shown)
    return f"{fence}{language}\n{shown}\n{fence}"


def inline(text: str) -> str:
    """A name or a phrase from a trace, redacted, as a code span on one line."""
    return code_span(" ".join(safe(redacted(text)).split()))


def redacted(text: str, job: str | None = None) -> str:
    """Without secrets, or what the `redact` patterns of the project and of the job match."""
    return Redactor(settings.load(job=job).privacy.redact).text(text)


def slugify(text: str) -> str:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.findall("[a-z0-9]+", plain))[:_MAX_SLUG].strip("-")
    # Windows keeps these names for devices, and a README would not be read back.
    is_reserved = re.fullmatch(r"|readme|con|prn|aux|nul|(com|lpt)\d", slug)
    return f"writeup-{slug}".strip("-") if is_reserved else slug


def _linked(part: Path, path: Path) -> bool:
    """Gives the file this name, unless it is taken."""
    try:
        path.hardlink_to(part)
    except OSError:
        # Some file systems have no hard links.
        return _moved(part, path)
    return True


def _moved(part: Path, path: Path) -> bool:
    """An empty file claims the name first, since a move would overwrite what another has just saved."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        part.replace(path)
    finally:
        if part.exists():
            path.unlink()
    return True


def _bytes_of(writeup: Writeup) -> bytes:
    return _text_of(writeup).encode(errors="backslashreplace")


def _text_of(writeup: Writeup) -> str:
    front = {key: getattr(writeup, key) for key in _KEYS if key != "meta"}
    lines = toml_lines(front | {"date": _moment(writeup.date)})
    if writeup.meta:
        lines += ["", "[meta]", *toml_lines(writeup.meta)]
    return "\n".join(["+++", *lines, "+++", "", writeup.body.strip("\n"), ""])


def _parsed(text: str, path: Path) -> Writeup:
    parts = re.split(r"(?m)^\+\+\+[ \t]*$", text, maxsplit=2)
    if len(parts) < 3 or parts[0].strip():
        raise ValueError("a write-up opens with TOML between two `+++` lines")
    # With the lines before it, so that an error names the file's own line.
    front = tomllib.loads("\n" * parts[0].count("\n") + parts[1])
    for key in front:
        if key not in _KEYS:
            hint = settings.suggestion(key, _KEYS) or "keys of your own go under [meta]"
            raise ValueError(f"unknown key `{key}`: {hint}")
    front = {"title": path.stem, "verdict": "", "meta": {}} | front
    for key in ("kind", "author", "date", "job", "title", "verdict"):
        if key not in front:
            raise ValueError(f"`{key}` is missing")
        if key != "date" and not isinstance(front[key], str):
            raise ValueError(f"`{key}` is text in quotes, not {front[key]!r}")
    if front["kind"] not in get_args(Kind):
        raise ValueError(f"`kind` is one of {', '.join(get_args(Kind))}, not {front['kind']!r}")
    if not isinstance(front["meta"], dict):
        raise ValueError("`meta` is a table: write [meta]")
    front |= {key: _names(key, front.get(key, [])) for key in ("tools", "rules")}
    front["date"] = _moment(front["date"])
    return Writeup(**front, slug=path.stem, body=parts[2].strip("\n"), path=path)


def _names(key: str, value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"`{key}` is a list of names in quotes, not {value!r}")
    return tuple(names)


def _moment(value: Any) -> datetime:
    """A bare day, or a time with no zone, is in UTC."""
    try:
        when = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        when = None
    if isinstance(when, datetime):
        return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)
    if isinstance(when, date):
        return datetime.combine(when, time(), UTC)
    raise ValueError(f"`date` is written as 2026-01-31, not {value!r}")


def _git_name() -> str:
    import subprocess

    command = ["git", "config", "user.name"]
    try:
        done = subprocess.run(
            command, cwd=settings.project_folder(), capture_output=True, timeout=10, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace").strip()
