"""List prices, from the data that the optional genai-prices bundles. Nothing is downloaded.

Importing it takes longer than most commands do, so what it says of a model is kept in the user's cache.
"""

import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from loudly.trace.cost.rates import Rates, Tiers

_MOST_CACHED = 1000
# These say how a model was reached, and not who bills for it.
_ROUTES = ("litellm_proxy", "litellm", "models", "responses")
# LiteLLM's names for providers, where genai-prices has others.
_PROVIDERS = {"vertex_ai": "google", "together_ai": "together", "fireworks_ai": "fireworks", "bedrock": "aws"}


class _Listing(msgspec.Struct, frozen=True):
    # Rates, each with the time from which it holds. Empty for a model that is not listed.
    periods: list[tuple[float, Rates | None]] = []
    # Its rates change within a day, so the library is asked each time.
    by_the_hour: bool = False


@cache
def edition() -> str:
    """Such as "genai_prices-0.4.2". Empty where it is not installed."""
    spec = find_spec("genai_prices")
    if spec is None or spec.origin is None:
        return ""
    # importlib.metadata is slow to import too.
    package = Path(spec.origin).parent
    found = (path.stem for path in package.parent.glob("genai_prices-*.dist-info"))
    return max(found, default=f"genai_prices-{package.stat().st_mtime_ns}")


def listed_rates(model: str, when: float | None = None) -> Rates | None:
    """Those that held at `when`, in seconds since the epoch, or else now."""
    if not model or not edition():
        return None
    listing = _listing(model)
    if when is None or not 0 < when < 2**34:
        when = time.time()
    if listing.by_the_hour:
        return _rates(_find(model).get_prices(datetime.fromtimestamp(when, UTC)))
    return next((rates for since, rates in reversed(listing.periods) if since <= when), None)


@lru_cache(maxsize=_MOST_CACHED)
def _listing(model: str) -> _Listing:
    path = _cache_file()
    try:
        known = msgspec.json.decode(path.read_bytes(), type=dict[str, _Listing])
    except (OSError, ValueError, msgspec.DecodeError):
        known = {}
    if model not in known:
        known[model] = _look_up(model)
        if len(known) <= _MOST_CACHED:
            with suppress(OSError, UnicodeError):
                content, draft = msgspec.json.encode(known), path.with_suffix(f".{os.getpid()}")
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(content)
                draft.replace(path)
    return known[model]


def _cache_file() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 - never raises
    # The number rises when a listing changes its shape or its meaning.
    return Path(home, "loudly", f"{edition()}.1.json")


def _look_up(model: str) -> _Listing:
    if (found := _find(model)) is None:
        return _Listing()
    changes = [each.constraint for each in found.prices] if isinstance(found.prices, list) else []
    days = [getattr(change, "start_date", None) for change in changes if change is not None]
    if not all(days):
        return _Listing(by_the_hour=True)
    starts = sorted(datetime(day.year, day.month, day.day, tzinfo=UTC) for day in days if day)
    starts.insert(0, datetime.fromtimestamp(0, UTC))
    return _Listing([(start.timestamp(), _rates(found.get_prices(start))) for start in starts])


@lru_cache(maxsize=_MOST_CACHED)
def _find(model: str) -> Any:
    """A prefix that names no provider, such as `ollama/`, is kept: that model may well cost nothing."""
    name = "/".join(part for part in model.lower().split("/") if part not in _ROUTES)
    tries: list[tuple[str | None, str]] = [(None, name)]
    prefix, *after = re.split("[/:]", name, maxsplit=1)
    if after:
        tries.insert(0, (_PROVIDERS.get(prefix, prefix), after[0]))
    if "anthropic." in name or "amazon." in name:
        tries.insert(0, ("aws", name.removeprefix("bedrock/").removeprefix("converse/")))
    for provider, rest in tries:
        if provider or "/" not in rest:
            with suppress(LookupError):
                return _bundled().find_provider_model(rest, None, provider, None)[1]
    return None


@cache
def _bundled() -> Any:
    """Not the library's current snapshot, which the user's program may have replaced."""
    from genai_prices.data import providers
    from genai_prices.data_snapshot import DataSnapshot

    return DataSnapshot(providers=providers, from_auto_update=False)


def _rates(prices: Any) -> Rates | None:
    read, written, cached, cache_written = (
        _tiers(getattr(prices, f"{part}_mtok", None))
        for part in ("input", "output", "cache_read", "cache_write")
    )
    # A model with no prices at all is free. One with others only is not billed by the token.
    if not read and any(value is not None for value in vars(prices).values()):
        return None
    request = float(getattr(prices, "requests_kcount", None) or 0) / 1000
    return Rates(read or [(0, 0.0)], written or [(0, 0.0)], cached, cache_written, request)


def _tiers(price: Any) -> Tiers:
    if price is None:
        return []
    if hasattr(price, "tiers"):
        return [(0, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
    return [(0, float(price))]
