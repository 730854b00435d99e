"""A model call is recorded with its model, and with what only the provider's own response tells."""

from types import SimpleNamespace

import pytest
from agent_makers import events, recorded
from openai.types.chat import ChatCompletion
from scripted import code
from smolagents import ChatMessage, CodeAgent, Model, OpenAIModel, TokenUsage

import loudly
from loudly.trace.events import ModelCall

ANSWER = code("final_answer(1)")


class Replying(Model):
    def __init__(self, raw=None, usage=None, model_id="mine"):
        super().__init__(model_id=model_id)
        self.raw, self.usage = raw, usage

    def generate(self, messages, **_):
        return ChatMessage("assistant", ANSWER, raw=self.raw, token_usage=self.usage)


class Unreadable:
    def __getattr__(self, name):
        raise RuntimeError(name)


def run_with(model, **options):
    agent = loudly.watch(CodeAgent([], model, verbosity_level=-1), **options)
    agent.run("Go.")
    return agent


def figures(agent):
    (call,) = events(recorded(agent), ModelCall)
    assert not call.estimated
    return (
        call.tokens,
        call.output_tokens,
        call.cached_tokens,
        call.cache_written_tokens,
        call.reasoning_tokens,
    )


def test_openais_cached_and_reasoning_tokens_are_recorded_and_its_response_is_not():
    response = ChatCompletion(
        id="only-in-the-raw-response",
        object="chat.completion",
        created=0,
        model="gpt-5-2025-08-07",
        choices=[{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ANSWER}}],
        usage={
            "prompt_tokens": 1000,
            "completion_tokens": 200,
            "total_tokens": 1200,
            "prompt_tokens_details": {"cached_tokens": 900},
            "completion_tokens_details": {"reasoning_tokens": 150},
        },
    )
    model = OpenAIModel("gpt-5", api_key="unused")
    model.client = SimpleNamespace(
        chat=SimpleNamespace(completions=SimpleNamespace(create=lambda **_: response))
    )
    agent = run_with(model)
    assert figures(agent) == (1200, 200, 900, 0, 150)
    assert recorded(agent).start.model == "gpt-5"
    assert response.id.encode() not in loudly.last_run(agent).path.read_bytes()


BEDROCK = {
    "usage": {
        "inputTokens": 10,
        "outputTokens": 5,
        "cacheReadInputTokens": 900,
        "cacheWriteInputTokens": 85,
        "totalTokens": 1000,
    }
}
GEMINI = SimpleNamespace(
    usage_metadata=SimpleNamespace(prompt_token_count=10, candidates_token_count=5, thoughts_token_count=70)
)


@pytest.mark.parametrize(
    ("raw", "usage", "expected"),
    [
        (BEDROCK, TokenUsage(10, 5), (1000, 5, 900, 85, 0)),
        (BEDROCK, None, (1000, 5, 900, 85, 0)),
        (GEMINI, TokenUsage(10, 5), (85, 75, 0, 0, 70)),
        # A model that made several requests for one reply, and kept the last response.
        (BEDROCK, TokenUsage(3000, 40), (3040, 40, 900, 85, 0)),
        ({"out": "text"}, TokenUsage(10, 5), (15, 5, 0, 0, 0)),
        (Unreadable(), TokenUsage(10, 5), (15, 5, 0, 0, 0)),
    ],
    ids=["bedrock", "only raw", "gemini", "several requests", "no usage", "unreadable"],
)
def test_tokens_that_smolagents_leaves_out_are_counted(raw, usage, expected):
    assert figures(run_with(Replying(raw, usage))) == expected


def completion(reason, **message):
    choice = {"index": 0, "finish_reason": reason, "message": {"role": "assistant", **message}}
    return ChatCompletion(id="1", object="chat.completion", created=0, model="gpt-5", choices=[choice])


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (completion("length"), "length"),
        (completion("length").model_dump(), "length"),
        (completion("content_filter"), "refused"),
        (completion("stop", refusal="I cannot."), "refused"),
        (completion("stop"), None),
        (BEDROCK | {"stopReason": "max_tokens"}, "length"),
        (BEDROCK | {"stopReason": "end_turn"}, None),
        pytest.param(Unreadable(), None, id="unreadable"),
    ],
)
def test_a_reply_that_was_cut_off_is_marked(raw, expected):
    (call,) = events(recorded(run_with(Replying(raw))), ModelCall)
    assert call.cut_short == expected


def test_cached_tokens_count_towards_the_cap():
    with pytest.raises(loudly.Tripped, match="budget-burn"):
        run_with(Replying(BEDROCK, TokenUsage(10, 5)), max_tokens=500)


def test_a_call_names_its_model_where_that_is_not_the_runs():
    class Escalating(Replying):
        def generate(self, messages, **_):
            agent.model = Replying(model_id="large")
            return ChatMessage("assistant", code("print(1)"))

    agent = loudly.watch(CodeAgent([], Escalating(model_id="small"), verbosity_level=-1))
    agent.run("Go.")
    run = recorded(agent)
    assert (run.start.model, [call.model for call in events(run, ModelCall)]) == ("small", [None, "large"])
