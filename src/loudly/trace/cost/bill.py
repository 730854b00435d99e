"""The cost of a run's model calls, added up as they come."""

import json
from collections.abc import Iterable
from fnmatch import fnmatchcase

from loudly import settings
from loudly.settings.options import Prices
from loudly.trace.cost.price_list import edition, listed_rates
from loudly.trace.cost.rates import Rates, cost_at, rates_of
from loudly.trace.ended_agents import EndedAgents
from loudly.trace.events import AgentEnd, AgentStart, Event, ModelCall, RunStart

# Sums of floats end in noise, which must neither show nor pass a cap.
_DIGITS = 10


class Bill:
    def __init__(self, prices: Prices, events: Iterable[Event] = (), *, itemised: bool = True) -> None:
        """One that is not `itemised` keeps only the sums, and so does not grow with the run."""
        self.prices, self._itemised = prices, itemised
        self._start: RunStart | None = None
        # By agent.
        self._models: dict[str, str | None] = {}
        self._ended = EndedAgents(self._models)
        self._uncounted: set[str] = set()
        self._calls = 0
        self._has_tokens = False
        # Of the calls whose cost is known.
        self.at_least = 0.0
        self.estimated = False
        # The first call whose cost is unknown.
        self.unpriced: ModelCall | None = None
        # By the id of a model call, and by step. None is unknown.
        self.by_call: dict[str, float | None] = {}
        self.by_step: dict[int | None, float | None] = {}
        for event in events:
            self.see(event)

    def see(self, event: Event) -> None:
        if type(event) is ModelCall:
            self._add(event)
        elif type(event) is AgentStart:
            self._models[event.id] = event.model
        elif type(event) is AgentEnd:
            self._ended.add(event.id)
        elif type(event) is RunStart:
            self._start, self._models[""] = event, event.model

    @property
    def reported(self) -> float | None:
        """The whole run's cost, where its source states one."""
        return self._start.cost if self._start else None

    @property
    def total(self) -> float | None:
        """None unless all of it is known."""
        if self.reported is not None:
            return self.reported
        hides_calls = self._is_imported() and not self._has_all_tokens() and self._has_tokens
        return None if self.unpriced or hides_calls or not self._calls else self.at_least

    def why_unknown(self) -> tuple[str, str]:
        """The reason, and what to do about it."""
        call = self.unpriced
        if call is None or call.tokens is None:
            return "model calls have neither a cost nor token counts", _LOG_MORE
        model = self._model_of(call)
        if rates_for(model, self.prices) is not None:
            return "a model call does not tell its input tokens from its output tokens", _LOG_MORE
        return no_price(model)

    def _add(self, call: ModelCall) -> None:
        cost = call.cost
        self._has_tokens |= call.tokens is not None
        if cost is None and call.tokens is None:
            # It failed, or a later call holds its tokens.
            if call.error is not None or (self._is_imported() and self._has_all_tokens()):
                if call.error is None:
                    self._uncounted.add(call.agent)
                return
        elif cost is None and (rates := rates_for(self._model_of(call), self.prices, call.time)):
            cost = cost_at(rates, call, is_sum=call.agent in self._uncounted)
            self.estimated |= call.estimated
        self._uncounted.discard(call.agent)
        self._calls += 1
        if self._itemised:
            self._itemise(call, cost)
        self.at_least = round(self.at_least + (cost or 0), _DIGITS)
        if cost is None and self.unpriced is None:
            self.unpriced = call

    def _itemise(self, call: ModelCall, cost: float | None) -> None:
        before = self.by_step.get(call.step, 0.0)
        self.by_step[call.step] = None if cost is None or before is None else round(before + cost, _DIGITS)
        self.by_call[call.id] = cost and round(cost, _DIGITS)

    def _model_of(self, call: ModelCall) -> str | None:
        return call.model or self._models.get(call.agent)

    def _is_imported(self) -> bool:
        return self._start is not None and self._start.origin != "loudly"

    def _has_all_tokens(self) -> bool:
        return self._start is not None and "tokens" not in self._start.lacks


_LOG_MORE = "record `cost`, or `input_tokens` and `output_tokens`, with each model call"


def prices_of(start: RunStart) -> Prices:
    """Those that the run carries, over those of the project's settings."""
    try:
        return settings.load(job=start.job).options.prices | start.options.prices
    except settings.SettingsError:
        # Checking the run says what is wrong with them.
        return start.options.prices


def rates_for(model: str | None, prices: Prices, when: float | None = None) -> Rates | None:
    """The user's own come first: by the whole name, by the name without its provider, then by a glob."""
    model = model or ""
    if prices:
        names = (model, model.partition("/")[2], model.rpartition("/")[2], model.partition(":")[2])
        keys = [name for name in names if name in prices] or [
            key for key in prices if any(fnmatchcase(name, key) for name in names)
        ]
        if keys:
            return rates_of(prices[max(keys, key=len)])
    return listed_rates(model, when)


def no_price(model: str | None) -> tuple[str, str]:
    """That a model has no price, and how to give it one."""
    example = f'prices={{{json.dumps(model or "*")}: {{"input": 1.0, "output": 4.0}}}}'
    help = f"give it in dollars a million tokens, as in {example}"
    if model and not edition():
        help += ", or get list prices with: pip install genai-prices"
    return f"the price of the model {model!r} is unknown" if model else "a model call names no model", help


def dollars(cost: float | None, *, estimated: bool = False) -> str:
    """Cents from a dollar up, and three digits below, so that a small cost never reads as none."""
    if cost is None:
        return "?"
    places = 2 if cost >= 1 or cost <= 0 else min(2 - int(f"{cost:e}".partition("e")[2]), _DIGITS)
    whole, _, part = f"{cost:,.{places}f}".partition(".")
    return f"{'~' if estimated else ''}${whole}.{part.rstrip('0').ljust(2, '0')}"
