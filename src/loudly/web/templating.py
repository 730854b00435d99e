"""Templates to HTML. Every value is escaped unless it is `Markup`, and trace text never is."""

import re
from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from loudly.render.text import duration, plural, safe, short_id
from loudly.settings.tags import spell_tag
from loudly.trace.cost.bill import dollars

STATIC = Path(__file__).parent / "static"


class InlineStyle(NamedTuple):
    css: Markup
    # For the page's security policy.
    digest: str


def inline_style(*sheets: str) -> InlineStyle:
    """In ASCII, so that no pipe or editor changes the style from under its hash."""
    css = "".join((STATIC / name).read_text(encoding="utf-8") for name in sheets)
    css = re.sub(r"[^\x00-\x7f]", lambda match: f"\\{ord(match[0]):x} ", css)
    return InlineStyle(Markup(css), b64encode(sha256(css.encode()).digest()).decode())


def html(template: str, **context: Any) -> str:
    # A lone surrogate in a trace must not make the page unsendable.
    return _environment().get_template(template).render(context).encode(errors="replace").decode()


def url(*parts: object, fragment: str = "", **query: object) -> str:
    """`url("runs", id, step=3)` is `/runs/ID?step=3`. Empty values are left out."""
    path = "/" + "/".join(quote(str(part), safe="", errors="replace") for part in parts)
    asked = urlencode(
        {key: value for key, value in query.items() if value not in (None, "")}, doseq=True, errors="replace"
    )
    return path + (f"?{asked}" if asked else "") + (f"#{quote(fragment)}" if fragment else "")


def number(value: float | None) -> str:
    return "?" if value is None else f"{value:,.0f}"


def moment(seconds: float | None) -> str:
    """In the time zone of the machine that renders the page."""
    try:
        return (
            "?" if seconds is None else f"{datetime.fromtimestamp(seconds, UTC).astimezone():%Y-%m-%d %H:%M}"
        )
    except (OverflowError, OSError, ValueError):
        return "?"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(url=url, spell_tag=spell_tag)
    environment.filters.update(number=number, duration=duration, moment=moment, plural=plural)
    environment.filters.update(dollars=dollars)
    # `visible` spells out control characters. Jinja's own `safe` would switch escaping off.
    environment.filters.update(visible=safe, short_id=short_id)
    return environment
