"""A review as a write-up, with the parts of the run that bear it out.

Its `[meta]` holds `run`, `task` (a hash), `answer` (the check's verdict), `findings` and `false_alarms` (each
`RULE` or `RULE:TOOL`), and the `fingerprint` of tools, prompt and model. People may add keys of their own.
"""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from loudly import settings
from loudly.render.content import sections
from loudly.render.lessons import kind_of
from loudly.render.terminal import format_figures, format_finding
from loudly.render.text import one_line, short_id
from loudly.store.tool_rows import called_in_code
from loudly.studies.judging import Judgement
from loudly.studies.known_answers import KnownTask
from loudly.studies.review.lessons import section_body
from loudly.studies.review.schedule import fingerprint
from loudly.studies.review.verdict import WHOLE_RUN, FalseAlarms, Opinion, answer_line, suggested_verdict
from loudly.studies.writeups import Writeup, author, fenced, inline, redacted
from loudly.trace.events import Code, ModelCall
from loudly.trace.report import Report
from loudly.trace.roles import role_of
from loudly.trace.run import Run

_MAX_EXCERPT = 2000
_MAX_FINDINGS = 20
_MAX_CALLS_SHOWN = 12
_STEPS_OF_A_WRONG_ANSWER = 3


def writeup_of(
    run: Run,
    report: Report,
    task: KnownTask | None,
    judgement: Judgement | None,
    opinion: Opinion,
    now: datetime,
) -> Writeup:
    """Whatever the person's verdict, it says what the check made of the answer, if there was a check."""
    job = task.job if task else run.start.job.strip() or "unnamed"
    asked = task.task if task else run.start.task.strip() or "Not recorded."
    false_alarms, lesson = opinion.false_alarms, redacted(opinion.lesson, job).strip()
    if judgement:
        line, (is_right, answer) = answer_line(report, judgement, false_alarms), judgement
    else:
        line, is_right = "Answer not checked", opinion.verdict != "wrong"
        answer = (run.answer and run.answer.text) or "The trace holds no answer."

    blocks = [f"**{line}.** Run {inline(short_id(run.id))}: {report.outcome}, {format_figures(report)}."]
    if lesson:
        blocks += ["## Lesson", section_body(lesson)]
    blocks += ["## Task", _excerpt(asked, job), "## Answer", _excerpt(answer, job)]
    blocks += _finding_blocks(run, report, false_alarms, job)
    for number in _steps_to_quote(run, report, opinion, is_right=is_right):
        blocks.append(f"## Step {number}")
        if note := opinion.notes.get(number, "").strip():
            blocks.append(section_body(redacted(note, job)))
        blocks += _step_blocks(run, number, job)
    if overall := redacted(opinion.notes.get(WHOLE_RUN, ""), job):
        blocks += ["## The whole run", fenced(overall)]

    tools = [*(f.tool for f in report.findings if f.tool), *(call.start.tool for call in run.calls)]
    tools += [name for name in called_in_code(run) if role_of(name) != "answer"]
    return Writeup(
        kind="review",
        slug=f"{now.date()}-{job}",
        title=one_line(lesson.partition("\n")[0], 100) or one_line(f"{job}: {line.lower()}"),
        author=author(opinion.author),
        date=now,
        job=job,
        verdict=opinion.verdict,
        tools=tuple(sorted(set(tools))),
        rules=tuple(sorted({f.rule for f in report.findings if f not in false_alarms})),
        meta={
            "run": run.id,
            "answer": judgement and suggested_verdict(report, judgement, false_alarms),
            "findings": sorted(set(map(kind_of, report.findings))),
            "false_alarms": sorted({kind_of(f) for f in report.findings if f in false_alarms}),
            "fingerprint": msgspec.to_builtins(fingerprint(run)),
            "task": task and task.key,
        },
        body="\n\n".join(blocks),
    )


def _finding_blocks(run: Run, report: Report, false_alarms: FalseAlarms, job: str) -> Iterator[str]:
    if report.findings:
        yield "## Findings"
    for finding in report.findings[:_MAX_FINDINGS]:
        yield inline(kind_of(finding)) + (", marked as a false alarm:" if finding in false_alarms else ":")
        yield _excerpt(format_finding(finding, run), job)
    if len(report.findings) > _MAX_FINDINGS:
        yield f"And {len(report.findings) - _MAX_FINDINGS:,} more."


def _steps_to_quote(run: Run, report: Report, opinion: Opinion, *, is_right: bool) -> list[int]:
    """Those that the person noted. Failing that and a finding, the steps that led to the answer."""
    noted = sorted(step for step, note in opinion.notes.items() if step != WHOLE_RUN and note.strip())
    if noted or (is_right and not opinion.false_alarms.issuperset(report.findings)):
        return noted
    return sorted(run.steps)[-1 if is_right else -_STEPS_OF_A_WRONG_ANSWER :]


def _step_blocks(run: Run, number: int, job: str) -> Iterator[str]:
    step = run.steps.get(number)
    if step is None:
        return
    if step.code:
        yield _excerpt(step.code.code, job, "python")
    # The model's reply would only repeat the code.
    hidden = (Code, ModelCall) if step.code else ()
    events = [event for event in run.events if event.step == number and not isinstance(event, hidden)]
    parts = [f"{label}: {text}".rstrip(": \n") for event in events for label, text in sections(event)]
    if len(parts) > _MAX_CALLS_SHOWN:
        half = _MAX_CALLS_SHOWN // 2
        parts[half:-half] = [f"... {len(parts) - 2 * half:,} more"]
    if parts:
        yield _excerpt("\n".join(parts), job)


def _excerpt(text: str, job: str, language: str = "text") -> str:
    if settings.load(job=job).privacy.hashes_only:
        return "Left out, since `hashes_only` is set."
    # Redacted before it is cut, since half of a secret would not be recognised.
    text, half = redacted(text, job), _MAX_EXCERPT // 2
    if len(text) > _MAX_EXCERPT:
        text = f"{text[:half]}\n... {len(text) - 2 * half:,} characters left out\n{text[-half:]}"
    return fenced(text, language)
