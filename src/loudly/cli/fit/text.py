"""A fit verdict for the terminal, and as a write-up."""

from datetime import UTC, datetime

import msgspec

from loudly.render.text import figure, one_line, plural, short_id, wrapped
from loudly.studies import writeups
from loudly.studies.fit.verdict import MIN_RUNS, Fit, path_text
from loudly.trace.cost.bill import dollars

_TOOLS_NAMED = 5
_METHOD = (
    "Each finished run is reduced to its tool calls, without retries and repeats. Generated code, arguments "
    "and results are searched for iterative search, fan-out and branching, and the runs are compared call by "
    f"call. A verdict needs {MIN_RUNS} runs. A shape counts when it steers two runs, and one run in ten. "
    "The saving is the share of tokens spent after each run's first model call. No model is asked."
)


def format_text(fit: Fit, width: int) -> str:
    lines = [f"{one_line(fit.job)}: {fit.verdict} ({plural(fit.runs, 'run')})"]
    lines += [part for reason in fit.reasons for part in wrapped(f"  {one_line(reason)}", width, "    ")]
    for title, rows in _sections(fit).items():
        lines += ["", f"  {title}"]
        lines += [part for row in rows for part in wrapped(f"    {one_line(row)}", width, "      ")]
    return "\n".join(lines)


def writeup_of(fit: Fit, author: str, versions: dict[str, str], command: str) -> writeups.Writeup:
    now = datetime.now(UTC).replace(microsecond=0)
    job = writeups.redacted(fit.job)
    parts = [f"## Verdict: {fit.verdict}", _block(fit, fit.reasons)]
    for title, rows in _sections(fit).items():
        parts += [f"## {title}", _block(fit, rows)]
    parts += ["## Method", _METHOD, "## To repeat it", writeups.fenced(command, "sh")]
    numbers = {
        "runs": fit.runs,
        "left_out": sum(fit.left_out.values()),
        "shapes": {each.shape: each.runs for each in fit.shapes},
        "tokens": {k: v for k, v in msgspec.to_builtins(fit.costs.tokens).items() if v is not None},
    }
    return writeups.Writeup(
        kind="fit",
        slug=f"{now:%Y-%m-%d}-fit-{job}",
        title=f"Does {job} need a CodeAgent?",
        author=author,
        date=now,
        job=job,
        verdict=fit.verdict,
        tools=tuple(dict.fromkeys(tool for path in fit.paths for tool in path.calls)),
        meta={"versions": versions, "command": writeups.redacted(command), **numbers},
        body="\n\n".join(parts),
    )


def _block(fit: Fit, rows: list[str]) -> str:
    lines = [part for row in rows for part in wrapped(one_line(writeups.redacted(row, fit.job)), 100)]
    return writeups.fenced("\n".join(lines))


def _sections(fit: Fit) -> dict[str, list[str]]:
    sections = {
        "Examples": [
            f"{shape.shape}: run {short_id(each.run)}"
            + (f", step {each.step}" if each.step else "")
            + f": {each.what}"
            for shape in fit.shapes
            for each in shape.examples
        ],
        "Commonest calls": [
            f"{plural(path.runs, 'run')}, such as {short_id(path.examples[-1])}: {path_text(path.calls)}"
            for path in fit.paths
        ],
        "Costs": [f"tokens: {_tokens(fit)}", f"sandbox: {_sandbox(fit)}", f"tool docs: {_tool_docs(fit)}"],
    }
    return {title: rows for title, rows in sections.items() if rows}


def _tokens(fit: Fit) -> str:
    tokens = fit.costs.tokens
    if tokens.per_run is None:
        return "unknown"
    step, run = (figure(each, estimated=tokens.estimated) for each in (tokens.per_step, tokens.per_run))
    text = f"{step} a step, {run} a run"
    if tokens.cost_per_run is not None:
        over = f" over the {tokens.priced_runs:,} with a price" if tokens.priced_runs < tokens.runs else ""
        text += f" ({dollars(tokens.cost_per_run, estimated=tokens.estimated)} a run{over})"
    if tokens.share_saved is None:
        return text
    return f"{text}; a design with one model call would save about {tokens.share_saved:.0%}"


def _sandbox(fit: Fit) -> str:
    sandbox = fit.costs.sandbox
    if not sandbox.unconfined_runs:
        return sandbox.reason
    return f"{sandbox.reason}; {plural(sandbox.unconfined_runs, 'run')} ran code unconfined"


def _tool_docs(fit: Fit) -> str:
    docs, parts = fit.costs.tool_docs, []
    if docs.problems:
        called = {tool for path in fit.paths for tool in path.calls}
        tools = sorted(docs.problems, key=lambda tool: tool not in called)
        named = "; ".join(f"`{tool}`: {', '.join(docs.problems[tool])}" for tool in tools[:_TOOLS_NAMED])
        if len(tools) > _TOOLS_NAMED:
            named += f"; {len(tools) - _TOOLS_NAMED:,} more, which --format json names"
        parts.append(f"problems in {len(docs.problems):,} of {plural(docs.checked, 'tool')} ({named})")
    elif docs.checked:
        parts.append(f"no problem in {plural(docs.checked, 'tool')}")
    if docs.unknown:
        parts.append(f"not checked for {plural(len(docs.unknown), 'tool')}, whose docs the runs do not show")
    return "; ".join(parts) or "the runs show no tool"
