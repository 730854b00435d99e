"""What a prompt history suggests about the design of a job."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from loudly import settings
from loudly.render.text import plural
from loudly.studies.fit.prompts.history import History
from loudly.studies.fit.prompts.wording import Shape, excerpt, has_steps, shapes_in
from loudly.trace.redaction import Redactor

SHAPES: tuple[Shape, ...] = get_args(Shape)
MIN_PROMPTS = 5
# Rules of thumb, which docs/choosing.md states.
_LOGIC_SHARE = 0.2
_STEPS_SHARE = 0.5
_CAVEAT = (
    "This is weaker evidence than runs: it reads English wording, not what the work took. "
    "Record some runs, then ask `loudly fit`."
)


class Quote(NamedTuple):
    shape: Shape
    text: str
    source: str
    place: str


class PromptFit(NamedTuple):
    job: str
    verdict: str
    reasons: list[str]
    prompts: int
    counts: dict[Shape, int]
    quotes: list[Quote]


def judge(histories: Sequence[History], job: str, *, no_sandbox: bool = False) -> PromptFit:
    redactor = Redactor(settings.load(job=job).privacy.redact)
    prompts = [(history.source, prompt) for history in histories for prompt in history.prompts]
    chats = [
        (source, -1 - index if prompt.conversation is None else prompt.conversation)
        for index, (source, prompt) in enumerate(prompts)
    ]
    # A chat's "yes, please" would water its request down, so chats count whole where there are enough.
    by_chat = MIN_PROMPTS <= len(set(chats)) < len(prompts)
    quotes, with_logic, with_steps = [], set(), set()
    for index, (source, prompt) in enumerate(prompts):
        unit = chats[index] if by_chat else (source, index)
        for shape, sentence, at in shapes_in(redactor.text(prompt.text)):
            quotes.append(Quote(shape, excerpt(sentence, at), source, prompt.place))
            with_logic.add(unit)
        if has_steps(prompt.text):
            with_steps.add(unit)
    total = len(set(chats)) if by_chat else len(prompts)
    of_all = f"of {plural(total, 'conversation' if by_chat else 'prompt')}"
    reasons = [
        f"A conditional, loop or fan-out is in {len(with_logic):,} {of_all} ({len(with_logic) / total:.0%})."
    ]
    if total < MIN_PROMPTS:
        verdict, meaning = "too-few-runs", f"A verdict needs at least {MIN_PROMPTS} prompts."
    elif len(with_logic) >= max(2, _LOGIC_SHARE * total):
        verdict, meaning = "code-agent", "That suggests logic between calls that is not known in advance."
    elif len(with_steps) >= _STEPS_SHARE * total:
        verdict = "script"
        meaning = (
            f"{len(with_steps):,} {of_all} list several steps. If these are always the same, script them."
        )
    else:
        verdict = "direct-call"
        meaning = (
            f"It takes {_LOGIC_SHARE:.0%}, and at least two, to suggest a CodeAgent. "
            "Most list no steps either, which suggests direct calls."
        )
    reasons.append(meaning)
    if no_sandbox:
        verdict = "no-code-agent"
        reasons.insert(0, "There is no sandbox, so generated code must not run, whatever the prompts ask.")
    elif verdict == "code-agent":
        reasons.append("A CodeAgent needs a sandbox: `loudly doctor` checks this machine's.")
    counts = {shape: sum(quote.shape == shape for quote in quotes) for shape in SHAPES}
    return PromptFit(job, verdict, [*reasons, _CAVEAT], len(prompts), counts, quotes)
