"""What every page's route needs."""

from collections.abc import Collection
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse

from loudly.render.text import one_line
from loudly.store.base import Store
from loudly.store.words import SEARCH_RULE, is_search
from loudly.trace.run import Run
from loudly.web.templating import html


def page(request: Request, template: str, status: int = 200, **context: Any) -> HTMLResponse:
    """Every page says what was refused, above its form, so that the reader can mend it."""
    faults = faults_of(request)
    return HTMLResponse(html(template, filter_faults=faults, **context), max(status, 400 if faults else 0))


def refuse(request: Request, fault: str) -> None:
    """Notes what is wrong with a filter, for `page` to say."""
    request.state.faults = [*faults_of(request), fault]


def refuse_value(request: Request, name: str, expected: str, given: str) -> None:
    refuse(request, f"The value of {name} must be {expected}, not {one_line(given, 80)!r}.")


def faults_of(request: Request) -> list[str]:
    return getattr(request.state, "faults", [])


def parse_number(text: str) -> int | None:
    """A whole number from an address or a form, which fits 64 bits. None for anything else."""
    return int(text) if text.isdecimal() and len(text) < 19 else None


def whole_number(request: Request, name: str, most: int) -> int | None:
    """None if the address has none, or a bad one."""
    text = request.query_params.get(name, "").strip()
    if (number := parse_number(text)) and number <= most:
        return number
    if text:
        refuse_value(request, name, f"a whole number from 1 to {most:,}", text)
    return None


def page_number(request: Request, last: int = 999_999_999) -> int:
    return whole_number(request, "page", last) or 1


def one_of(request: Request, name: str, known: Collection[str]) -> str | None:
    """None if the address has none, or a bad one."""
    text = request.query_params.get(name, "")
    if text and text not in known:
        refuse_value(request, name, f"one of {', '.join(known)}", text)
    return text if text in known else None


def search_words(request: Request) -> str:
    """Of a search for runs. Bad ones too, for the form to keep."""
    words = request.query_params.get("q", "").strip()
    if words and not is_search(words):
        refuse_value(request, "the search q", SEARCH_RULE, words)
    return words


def store_of(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


def stored_id(store: Store, wanted: str) -> str:
    """From an id, a prefix of it, or "last". Only an id that the store itself lists may be read."""
    ids = store.ids(newest=1) if wanted == "last" else store.matching(wanted) if wanted else []
    if len(ids) != 1:
        raise HTTPException(404, "Several runs start with this id." if ids else "There is no such run.")
    return ids[0]


def stored_run(request: Request, wanted: str) -> Run:
    store = store_of(request)
    return store.read(stored_id(store, wanted))
