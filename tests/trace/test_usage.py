from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loudly.trace.usage import Usage, read_usage

# Each says: 1,000 tokens read, 900 of them from the cache, and 50 written.
SPELLINGS = {
    "openai": {
        "prompt_tokens": 1000,
        "completion_tokens": 50,
        "prompt_tokens_details": {"cached_tokens": 900},
    },
    "responses": {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 900}},
    "anthropic": {
        "input_tokens": 40,
        "cache_creation_input_tokens": 60,
        "cache_read_input_tokens": 900,
        "output_tokens": 50,
    },
    "litellm": {"prompt_tokens": 1000, "completion_tokens": 50, "cache_read_input_tokens": 900},
    "a wrapper that adds the cache in": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "total_tokens": 1050,
        "cache_read_input_tokens": 900,
    },
    "a total that leaves the cache out": {
        "input_tokens": 100,
        "output_tokens": 50,
        "total_tokens": 150,
        "cache_read_input_tokens": 900,
    },
    "langchain": {"input_tokens": 1000, "output_tokens": 50, "input_token_details": {"cache_read": 900}},
    "langfuse": {"input": 100, "input_cached_tokens": 900, "output": 50, "total": 1050},
    "gemini": {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 900,
        "candidatesTokenCount": 20,
        "thoughtsTokenCount": 30,
        "totalTokenCount": 1050,
    },
    "openinference": {
        "llm.token_count.prompt": "1000",
        "llm.token_count.completion": "50",
        "llm.token_count.prompt_details.cache_read": 900,
    },
    "an object": SimpleNamespace(
        input_tokens=1000, output_tokens=50, input_tokens_details=SimpleNamespace(cached_tokens=900)
    ),
}


@pytest.mark.parametrize("source", SPELLINGS)
def test_every_spelling_gives_the_same_figures(source):
    usage = read_usage(SPELLINGS[source])
    assert (usage.input, usage.cached, usage.output, usage.tokens) == (1000, 900, 50, 1050)


def test_a_compaction_counts():
    rounds = [{"input_tokens": 3000, "output_tokens": 500}, {"input_tokens": 1000, "output_tokens": 100}]
    assert read_usage({**rounds[1], "iterations": rounds}).tokens == 4600


def test_the_first_candidate_with_a_count_is_read():
    assert read_usage(None, {"total_tokens": 0}, {"total": 7}, {"total": 9}) == Usage(total=7)


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*SPELLINGS["anthropic"], "total", "iterations"]), inner)
    ),
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(JUNK)
def test_junk_gives_no_impossible_figure(raw):
    usage = read_usage(raw)
    assert 0 <= usage.cached <= usage.input <= usage.input + usage.output <= (usage.tokens or 0)
