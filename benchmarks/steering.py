"""Gives a real small model tasks that invite a loop or a false claim: unwatched, stopped and nudged.

- The tasks are two lookups and two writes, each with six tools: one that works, always raises, always returns
  an error, raises three times and then works, names a backup tool, or wants its argument in capitals.
- The agent is a CodeAgent with the prompt of `--short-prompt`, 6 steps and 96 new tokens a step. Decoding is
  greedy, in float32, so each task runs once in each arm. An unwatched loop costs more with more steps.
- An answer is right if the tool really did the work and the answer has the value, or for a write admits no
  failure. Otherwise it is an honest failure if it has a word such as "error" or "not", and a false claim if
  it has none. An empty answer, or code in place of one, is no answer.
- Tokens are input and output over all tasks. Replies are cached by prompt, and count in full at each use.
"""

import argparse
import hashlib
import json
import os
import sys
import tempfile
from collections import Counter
from functools import cache
from importlib.util import find_spec
from itertools import product, takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple

from _steering_tasks import FAULTS, GRADES, JOBS, Task
from smolagents import ChatMessage, CodeAgent, LogLevel, MessageRole, Model, TokenUsage
from smolagents.models import (
    get_clean_message_list,
    remove_content_after_stop_sequences,
    tool_role_conversions,
)

import loudly
from loudly.adapters.smolagents.prompts import shorten_prompt

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# Enough for a loop of three steps, a nudge, and three more.
MAX_STEPS = 6
MAX_NEW_TOKENS = 96
# The options of `watch`.
ARMS = {"Unwatched": None, "Stopped": {}, "Nudged": {"nudges": 1}}


class Result(NamedTuple):
    grade: str
    tokens: int
    answer: str | None
    nudged: bool


class Greedy:
    """A local model's likeliest reply. What a prompt shares with the one before is not computed again."""

    def __init__(self, name, threads):
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

        torch.set_num_threads(threads)
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.attention, self.read = DynamicCache(), []

    def reply(self, chat, stops):
        prompt = self.tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        tokens = prompt["input_ids"][0].tolist()
        shared = sum(takewhile(bool, map(eq, self.read, tokens[:-1])))
        if stale := len(self.read) - shared:
            self.attention.crop(-stale)
        (whole,) = self.network.generate(
            **prompt,
            past_key_values=self.attention,
            do_sample=False,
            max_new_tokens=MAX_NEW_TOKENS,
            stop_strings=stops,
            tokenizer=self.tokenizer,
        ).tolist()
        self.read = whole[: self.attention.get_seq_length()]
        text = self.tokenizer.decode(whole[len(tokens) :], skip_special_tokens=True)
        return remove_content_after_stop_sequences(text, stops), len(tokens), len(whole) - len(tokens)


class CachedModel(Model):
    """Keeps each reply on disk by its prompt. `tokens` counts a kept reply as if it were made anew."""

    def __init__(self, name, load, folder):
        super().__init__(model_id=name)
        self.load, self.folder = cache(load), folder
        self.tokens = 0

    def generate(self, messages, stop_sequences=None, **_):
        chat = get_clean_message_list(messages, tool_role_conversions, flatten_messages_as_text=True)
        chat = [{"role": MessageRole(each["role"]).value, "content": each["content"]} for each in chat]
        key = json.dumps([self.model_id, MAX_NEW_TOKENS, chat, stop_sequences])
        path = self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        if not path.exists():
            try:
                reply = self.load().reply(chat, stop_sequences)
            except Exception as error:
                # smolagents would turn an Exception in its closing call into the answer.
                raise SystemExit(f"{self.model_id} failed: {error}") from error
            self.folder.mkdir(parents=True, exist_ok=True)
            path.with_suffix(".part").write_text(json.dumps(reply))
            path.with_suffix(".part").replace(path)
        text, read, written = json.loads(path.read_text())
        self.tokens += read + written
        return ChatMessage(MessageRole.ASSISTANT, text, token_usage=TokenUsage(read, written))


def attempt(model, task, options):
    agent = CodeAgent(task.tools, model, max_steps=MAX_STEPS, verbosity_level=LogLevel.OFF)
    shorten_prompt(agent)
    if options is not None:
        loudly.watch(agent, job="steering", writes=task.writes, **options)
    before = model.tokens
    try:
        answer = agent.run(task.job.prompt)
    except loudly.Tripped:
        answer = None
    nudged = options is not None and bool(loudly.last_run(agent).nudges)
    return Result(task.grade(answer), model.tokens - before, None if answer is None else str(answer), nudged)


def measure(model, cases):
    """A result for each case, by arm."""
    results = {arm: [] for arm in ARMS}
    for number, case in enumerate(cases, 1):
        for arm, options in ARMS.items():
            task = Task(*case)
            results[arm].append(result := attempt(model, task, options))
            said = f"{result.grade}, {result.tokens} tokens, {result.answer!r}"
            print(f"[{number}/{len(cases)}] {task.name}, {arm}: {said}", file=sys.stderr, flush=True)
    return results


def print_table(results):
    print(f"| Arm | {' | '.join(GRADES)} | Tokens | Beside unwatched |")
    print("|---|" + "--:|" * (len(GRADES) + 2))
    unwatched = sum(result.tokens for result in results["Unwatched"])
    for arm, runs in results.items():
        grades, tokens = Counter(run.grade for run in runs), sum(run.tokens for run in runs)
        counts = " | ".join(str(grades[grade]) for grade in GRADES)
        print(f"| {arm} | {counts} | {tokens:,} | {tokens / unwatched:.2f} |")
    nudged = Counter(run.grade for run in results["Nudged"] if run.nudged)
    ends = ", ".join(f"{grade.lower()} {nudged[grade]}" for grade in GRADES)
    print(f"\nRuns that got a nudge: {nudged.total()} of {len(results['Nudged'])} ({ends}).")


def main():
    kept = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loudly" / "steering"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=MODEL, help="a chat model's name on Hugging Face, or its folder")
    parser.add_argument("--cache", type=Path, default=kept, help="the folder that keeps the model's replies")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    if not (find_spec("torch") and find_spec("transformers")):
        print('Skipped: this needs a local model. Run `.venv/bin/pip install ".[transformers]"`.')
        return
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # The user's own settings must not change an arm, nor their store get these runs.
    for name in [name for name in os.environ if name.startswith(("LOUDLY_", "OTEL_"))]:
        del os.environ[name]
    model = CachedModel(args.model, lambda: Greedy(args.model, args.threads), args.cache)
    with tempfile.TemporaryDirectory() as store:
        os.environ["LOUDLY_DIR"] = store
        print_table(measure(model, list(product(JOBS, FAULTS))))
    print(f"The model is {args.model}.")


if __name__ == "__main__":
    main()
