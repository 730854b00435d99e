"""A model's rates, and what a call costs at them."""

import msgspec

from loudly.settings.options import Price
from loudly.trace.events import ModelCall

# Dollars a million tokens, each with the size of input above which it holds. The lowest size comes first.
Tiers = list[tuple[int, float]]


class Rates(msgspec.Struct, frozen=True):
    input: Tiers
    output: Tiers
    # Where these are empty, such tokens cost what other input does.
    cached: Tiers = []
    cache_written: Tiers = []
    # Dollars a call, whatever its size.
    request: float = 0.0


def rates_of(price: Price) -> Rates | None:
    if "input" not in price or "output" not in price:
        return None
    cached, written = (price.get(part, price["input"]) for part in ("cached", "cache_written"))
    return Rates([(0, price["input"])], [(0, price["output"])], [(0, cached)], [(0, written)])


def cost_at(rates: Rates, call: ModelCall, *, is_sum: bool = False) -> float | None:
    """`is_sum`: the call holds the tokens of several, so its size says nothing of their tier."""
    if call.tokens is None or (call.output_tokens is None and rates.input != rates.output):
        return None
    written = call.output_tokens or 0
    read = max(call.tokens - written, 0)
    size = 0 if is_sum else read
    parts = (
        (max(read - call.cached_tokens - call.cache_written_tokens, 0), rates.input),
        (call.cached_tokens, rates.cached or rates.input),
        (call.cache_written_tokens, rates.cache_written or rates.input),
        (written, rates.output),
    )
    return rates.request + sum(tokens * _rate(tiers, size) for tokens, tiers in parts) / 1e6


def _rate(tiers: Tiers, size: int) -> float:
    return next((rate for above, rate in reversed(tiers) if size > above), tiers[0][1])
