import random
import re

import pytest
from sample_runs import healthy, looping, run_of, step
from story import Story

from loudly.render.evidence import MIN_TOKENS, evidence, token_ceiling
from loudly.render.outline import format_outline
from loudly.render.step import format_step
from loudly.render.terminal import format_finding
from loudly.render.text import cells, one_line, percent
from loudly.rules.stored_run import check_run
from loudly.trace import events as ev
from loudly.trace.findings import Finding
from loudly.trace.run import Run


def outline(run, **options):
    return format_outline(run, check_run(run, None), **options)


def finding(**fields):
    return Finding(rule="some-rule", severity="warning", message="what", help="do this", step=1, **fields)


def test_a_finding_underlines_its_spot():
    run = run_of(step(1, code="order = get()\ntotal = order.split()\nprint(total)"))
    assert format_finding(finding(line=2, columns=(8, 19)), run).splitlines() == [
        "some-rule: what [warning]",
        "  --> run aaaa1111, step 1, line 2",
        "   |",
        " 1 | order = get()",
        " 2 | total = order.split()",
        "   |         ^^^^^^^^^^^",
        "help: do this",
    ]


@pytest.mark.parametrize("before", ["\t", "'\u65e5\u672c' + ", "'\x1b' + ", "x" * 500, "\x0c"])
def test_carets_stay_under_the_spot(before):
    spot = finding(line=1, columns=(len(before), len(before) + 4))
    line, carets = format_finding(spot, run_of(step(1, code=before + "spot + 1"))).splitlines()[3:5]
    assert carets[cells(line[: line.index("spot")]) :] == "^^^^"


def test_a_line_outside_the_code_is_still_reported():
    assert "line 99" in format_finding(finding(line=99), healthy())


def test_repeats_and_cycles_fold():
    assert re.search(r"2-40 +3,900 +error +\(the same, 39 more times\)", outline(looping(times=40)))
    assert "(the same 2 lines, 2 more times)" in outline(run_of(*(step(n, "ab"[n % 2]) for n in range(1, 7))))


def test_paging_is_not_folded():
    assert "the same" not in outline(run_of(*(step(n, result=f"page {n}") for n in range(1, 5))))


def test_a_long_run_fits_a_screen_and_keeps_its_tokens():
    run = run_of(*(step(n, f"note {n}", f"saved {n}") for n in range(1, 501)))
    text = outline(run)
    assert len(text.splitlines()) < 40
    assert re.search(r"6-495 +49,000 .*490 steps left out", text)
    assert "note 250" in outline(run, whole=True)


def test_managed_agents_are_indented():
    hand_over = [ev.AgentStart(id="g", name="scribe", step=1, task="Write.")]
    text = outline(run_of(step(1, "outer"), hand_over, step(2, "inner", agent="g")))
    outer, inner = (line.index("save_note(") for line in text.splitlines() if "save_note(" in line)
    assert inner == outer + 2
    assert "[scribe] Write." in text


def test_evidence_holds_only_the_steps_that_prove():
    run = run_of(step(1, "unrelated"), *(step(n, result="Error: full", ok=False) for n in (2, 3, 4)))
    text = evidence(run, check_run(run, None), 2000)
    assert "no-progress-loop" in text
    assert "Error: full" in text
    assert "unrelated" not in text


@pytest.mark.parametrize("seed", range(40))
def test_evidence_keeps_its_limit_and_its_fence(seed):
    rng = random.Random(seed)
    pieces = ["`", "\n```\n", "`" * 9, "\r", "\u2028", "\x1b[2J", "\U0001f600", "word ", "7", "\ud800"]
    run = looping("".join(rng.choices(pieces, k=rng.choice([5, 100, 3000]))))
    limit = rng.choice([MIN_TOKENS, 150, 400, 3000])
    text = evidence(run, check_run(run, None), limit)
    _, opening, *body, closing = text.splitlines()
    assert token_ceiling(text) <= limit
    assert opening == closing + "text"
    assert closing not in "\n".join(body)


def test_controls_become_text():
    assert one_line("a\x1b[2J\u202e\x9b\r[red]b\nc") == r"a\x1b[2J\u202e\x9b\r[red]b c"


def test_the_verdict_hides_no_error():
    assert outline(looping()).startswith("success, with 1 error: ")


def test_a_stopped_run_says_its_finding_once_and_folds_its_last_step():
    run = looping()
    [found] = check_run(run).findings
    run.events[-3].error = ev.StepError(message="Stopped.", hash="x", kind="stopped")
    run.events[-2:] = [ev.RunEnd(outcome="stopped", reason=f"{found.rule}: {found.message}")]
    text = outline(Run(run.events), width=200)
    assert text.startswith("stopped by no-progress-loop\n")
    assert text.count(found.message) == 1
    assert "(the same, 2 more times)" in text


def test_a_finding_about_the_answer_quotes_it():
    run = run_of(step(1), answer="I saved it.")
    assert "   = answer: I saved it." in format_finding(finding(events=("a",)), run).splitlines()


def test_tight_evidence_gives_up_help_before_proof():
    run = looping()
    report = check_run(run)
    text = evidence(run, report, token_ceiling(evidence(run, report, 2000)) - 1)
    assert "help:" not in text
    assert "call: save_note(text='milk')" in text


def test_the_tightest_evidence_keeps_the_gravest_finding_with_its_proof():
    run = looping()
    report = check_run(run)
    report.findings.extend([finding()] * 50)
    text = evidence(run, report, 300)
    assert "some-rule" not in text
    assert "no-progress-loop" in text
    assert "call: save_note(text='milk')" in text


@pytest.mark.parametrize(
    ("then", "status"),
    [
        (lambda story: story.step(reply="Sorry, that failed."), "ok"),
        (lambda story: story.step(reply="Once more.").call("save", "Saved."), "retry"),
        (lambda story: story.step("print(1)"), "retry"),
        # The source hides the reply, which may hold an action.
        (lambda story: story.step(), "retry"),
    ],
)
def test_a_plain_reply_after_a_failure_is_no_retry(then, status):
    story = Story().step(reply="Saving.").call("save", OSError("disk full")).end()
    run = then(story).end().build.finish()
    assert f"step 2 of 2: {status}," in format_step(run, check_run(run), 2)


@pytest.mark.parametrize(
    ("share", "text"), [(0, "0%"), (0.004, "<1%"), (0.5, "50%"), (0.996, ">99%"), (1, "100%")]
)
def test_only_none_is_0_percent_and_only_all_is_100(share, text):
    assert percent(share) == text


def test_an_answer_that_was_not_kept_is_not_shown_as_empty():
    start, _, end = run_of().events
    assert "answer: (not recorded)" in outline(Run([start, ev.Answer(marks=("omitted",)), end]))
