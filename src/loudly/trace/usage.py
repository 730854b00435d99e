"""What one model call used, read from the words of any provider, framework or tracer."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import msgspec

_CHARACTERS_A_TOKEN = 4


class Usage(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Tokens. 0 is unknown, since services write 0 for what they do not know."""

    # All that the model read, `cached` and `cache_written` included.
    input: int = 0
    # All that the model wrote, `reasoning` included.
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    reasoning: int = 0
    # As the source gave it. Some give nothing else.
    total: int = 0
    estimated: bool = False
    # In US dollars, as the source reported it.
    cost: float | None = None

    @property
    def tokens(self) -> int | None:
        return self.total or self.input + self.output or None

    def __bool__(self) -> bool:
        return bool(self.total or self.input + self.output)

    def __add__(self, other: Self) -> Self:
        costs = [part.cost for part in (self, other) if part or part.cost is not None]
        return type(self)(
            input=self.input + other.input,
            output=self.output + other.output,
            cached=self.cached + other.cached,
            cache_written=self.cache_written + other.cache_written,
            reasoning=self.reasoning + other.reasoning,
            total=(self.tokens or 0) + (other.tokens or 0),
            estimated=self.estimated or other.estimated,
            cost=sum(filter(None, costs)) if costs and None not in costs else None,
        )


# A name is a key or an attribute, and "/" leads into a nested one. Dotted names are attributes of spans.
def _names(text: str) -> dict[str, str]:
    return dict(name.partition("/")[::2] for name in text.split())


# These hold the cached tokens too.
_WHOLE_INPUT = _names(
    "prompt_tokens promptTokens promptTokenCount prompt_token_count prompt_eval_count "
    "llm.token_count.prompt gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens"
)
_INPUT = _names("input_tokens inputTokens input inputUsage request_tokens")
_OUTPUT = _names(
    "completion_tokens output_tokens completionTokens outputTokens output outputUsage response_tokens "
    "candidatesTokenCount candidates_token_count eval_count "
    "llm.token_count.completion gen_ai.usage.output_tokens gen_ai.usage.completion_tokens"
)
_TOTAL = _names(
    "total_tokens totalTokens total tokens totalUsage totalTokenCount total_token_count "
    "llm.token_count.total gen_ai.usage.total_tokens llm.usage.total_tokens"
)
_CACHED = _names(
    "prompt_tokens_details/cached_tokens input_tokens_details/cached_tokens input_token_details/cache_read "
    "prompt_token_details/cache_read cache_read_tokens cached_input_tokens cachedInputTokens cached_tokens "
    "cached prompt_cache_hit_tokens cachedContentTokenCount cached_content_token_count "
    "llm.token_count.prompt_details.cache_read gen_ai.usage.cache_read.input_tokens "
    "gen_ai.usage.cache_read_input_tokens gen_ai.usage.details.cache_read_tokens"
)
_CACHE_WRITTEN = _names(
    "input_token_details/cache_creation prompt_token_details/cache_creation cache_write_tokens "
    "llm.token_count.prompt_details.cache_write gen_ai.usage.cache_creation.input_tokens "
    "gen_ai.usage.cache_creation_input_tokens gen_ai.usage.cache_write_input_tokens "
    "gen_ai.usage.details.cache_write_tokens"
)
_REASONING = _names(
    "completion_tokens_details/reasoning_tokens output_tokens_details/reasoning_tokens "
    "output_token_details/reasoning completion_token_details/reasoning details/reasoning_tokens "
    "reasoning_output_tokens reasoning_tokens reasoningTokens "
    "llm.token_count.completion_details.reasoning gen_ai.usage.reasoning.output_tokens"
)
# Anthropic, Bedrock and Langfuse count these beside the input, and Gemini and Langfuse beside the output.
_CACHED_APART = _names("cache_read_input_tokens cacheReadInputTokens input_cached_tokens input_cache_read")
_CACHE_WRITTEN_APART = _names("cache_creation_input_tokens cacheWriteInputTokens input_cache_creation")
_REASONING_APART = _names(
    "thoughtsTokenCount thoughts_token_count thoughts output_reasoning_tokens output_reasoning"
)
# OpenRouter, LiteLLM, ATIF, LangSmith, Langfuse, OpenInference and Logfire. The preferred come first.
_COST = _names(
    "cost cost_usd response_cost total_cost totalCost calculatedTotalCost "
    "llm.cost.total gen_ai.usage.cost operation.cost"
)
_COST_PARTS = (
    ("llm.cost.prompt", "llm.cost.completion"),
    ("gen_ai.usage.input_cost", "gen_ai.usage.output_cost"),
)
_COST_NAMES = frozenset(_COST).union(*_COST_PARTS)
_PARTS = (
    *(_WHOLE_INPUT, _INPUT, _OUTPUT, _TOTAL, _CACHED, _CACHE_WRITTEN, _REASONING),
    *(_CACHED_APART, _CACHE_WRITTEN_APART, _REASONING_APART),
)
_INNER_NAMES = {inner for part in _PARTS for inner in part.values() if inner}
_ALL_NAMES = frozenset({"iterations"}.union(*_PARTS, _INNER_NAMES, _COST_NAMES))
# Those of the conventions for spans.
SPAN_NAMES = frozenset(name for name in _ALL_NAMES if "." in name)
# For each name: which of `_PARTS` it counts, and the nested name. The names that are preferred come last.
_PLACES = [(name, at, inner) for at, part in enumerate(_PARTS) for name, inner in reversed(part.items())]


def read_usage(*candidates: Any) -> Usage:
    """From the first mapping or object that holds any count. Never raises.

    >>> read_usage({"input_tokens": 10, "cache_read_input_tokens": 900, "output_tokens": 5}).tokens
    915
    """
    cost = None
    for raw in candidates:
        try:
            if raw is not None:
                usage = raw if isinstance(raw, Usage) else _read(raw)
                if usage:
                    return usage if cost is None else with_cost(usage, cost)
                cost = cost or usage.cost
        except Exception:
            # A live object's attribute may raise anything.
            continue
    return Usage(cost=cost)


def with_cost(usage: Usage, *reported: Any) -> Usage:
    """With the first of `reported` that is a cost, if any is."""
    cost = next(filter(None, map(read_cost, reported)), None)
    return usage if cost is None else msgspec.structs.replace(usage, cost=cost)


def read_cost(value: Any) -> float | None:
    """0 is unknown, since tracers write it for a model that they have no price for."""
    if value is None or isinstance(value, bool):
        return None
    try:
        cost = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return cost if 0 < cost < 1e9 else None


def estimate_tokens(characters: int) -> int:
    """For models that report none. Never zero, so that a budget still runs out."""
    return characters // _CHARACTERS_A_TOKEN + 1


def _read(raw: Any) -> Usage:
    fields = _fields(raw)
    # Anthropic's top level leaves out what a compaction used.
    if isinstance(rounds := fields.get("iterations"), list) and (summed := sum(map(_read, rounds), Usage())):
        return with_cost(summed, _cost_in(fields))
    counts = [0] * len(_PARTS)
    for name, at, inner in _places(_ALL_NAMES.intersection(fields)):
        if (value := fields[name]) is not None:
            counts[at] = _positive(_fields(value).get(inner) if inner else value) or counts[at]
    whole, read, written, total, cached_within, written_within, reasoning_within = counts[:7]
    cached, cache_written, reasoning = counts[7:]
    read = whole or read
    # Some wrappers keep the provider's names and add the parts in. Their total then shows it.
    adds_up = total == read + written
    if not whole and (not adds_up or cached + cache_written > read):
        read += cached + cache_written
    if not adds_up:
        written += reasoning
    return Usage(
        input=read,
        output=written,
        cached=cached or cached_within,
        cache_written=cache_written or written_within,
        reasoning=reasoning or reasoning_within,
        total=total and max(total, read + written),
        cost=_cost_in(fields),
    )


def _cost_in(fields: Mapping[str, Any]) -> float | None:
    if _COST_NAMES.isdisjoint(fields):
        return None
    cost = next(filter(None, (read_cost(fields[name]) for name in _COST if name in fields)), None)
    if fields.get("is_byok") is True:
        # With the user's own key, OpenRouter's cost is only its fee.
        upstream = read_cost(_fields(fields.get("cost_details")).get("upstream_inference_cost"))
        return upstream and upstream + (cost or 0)
    for names in _COST_PARTS:
        if cost is None and all(fields.get(name) is not None for name in names):
            cost = sum(read_cost(fields[name]) or 0 for name in names) or None
    return cost


# A provider or a tracer uses the same few names in every call.
@lru_cache(maxsize=64)
def _places(names: frozenset[str]) -> list[tuple[str, int, str]]:
    return [place for place in _PLACES if place[0] in names]


def _fields(raw: Any) -> Mapping[str, Any]:
    if isinstance(raw, (dict, Mapping)):
        return raw
    # pydantic keeps what a provider adds to a known model apart.
    held = getattr(raw, "__dict__", {}) | (getattr(raw, "__pydantic_extra__", None) or {})
    if not _ALL_NAMES.isdisjoint(held):
        return dict(held)
    # Slots, properties and class attributes.
    return {name: getattr(raw, name, None) for name in _ALL_NAMES}


def _positive(value: Any) -> int:
    if value is None or isinstance(value, bool):
        return 0
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return int(number) if 1 <= number < 2**53 else 0
