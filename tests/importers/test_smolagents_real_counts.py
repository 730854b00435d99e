"""Real smolagents files, against counts made from their raw text without any importer."""

import json
import re
from itertools import pairwise

import pytest

from loudly.importers.reading import read_runs


def figures(run):
    ends = [step.end for step in run.steps.values()]
    ending = None if run.answer is None else "made up" if run.answer.made_up else "answered"
    return len(ends), sum(bool(end and end.error) for end in ends), run.tokens, ending


def test_benchmark_records(shared_data):
    paths = sorted((shared_data / "smolagents-benchmark").glob("*.jsonl"))
    assert paths
    for path in paths:
        for line, run in zip(path.read_bytes().splitlines(), read_runs(path), strict=True):
            record = json.loads(line)
            saved, counts = record["intermediate_steps"], record["token_counts"]
            tokens = counts.get("total_tokens") or counts["input"] + counts["output"]
            if isinstance(saved, str):
                closed = saved.count("error=AgentMaxStepsError(")
                steps, errors = saved.count("ActionStep("), len(re.findall(r"\berror=Agent\w+\(", saved))
            else:
                responses = [m["content"][0]["text"] for m in saved if m["role"] == "tool-response"]
                failures = [text for text in responses if "Now let's retry" in text]
                closed = sum("Reached max steps" in text for text in failures)
                # An error that names a call may follow that call's observation.
                pairs = pairwise(saved)
                twice = sum(a["role"] == b["role"] and "Call id" in b["content"][0]["text"] for a, b in pairs)
                steps, errors = len(responses) - twice, len(failures)
            assert figures(run) == (
                steps - closed,
                errors - closed,
                tokens,
                "made up" if closed else "answered",
            )
            assert run.answer.text == str(record["answer"])
            assert not [note for note in run.notes if "could not read" in note]
            if record["agent_action_type"] == "tool-calling":
                listed = " ".join(m["content"][0]["text"] for m in saved if m["role"] == "tool-call")
                names = re.findall(
                    r"'function': \{'name': '(\w+)'|Error executing tool '(\w+)'",
                    listed + str(failures).replace("\\'", "'"),
                )
                assert run.tool_calls == sum(
                    a + b not in ("final_answer", "python_interpreter") for a, b in names
                )
            elif run.tool_calls is not None:
                assert run.tool_calls == 0


@pytest.mark.parametrize("folder", ["smolagents-dumps", "code-agent-hotpot"])
def test_dumps(shared_data, folder):
    paths = sorted((shared_data / folder).glob("*.json"))
    assert paths
    for path in paths:
        dump = json.loads(path.read_bytes())
        actions = [step for step in dump["steps"] if "step_number" in step]
        steps = [step for step in actions if "AgentMaxStepsError" not in str(step.get("error"))]
        usages = [step.get("token_usage") or {} for step in dump["steps"]]
        tokens = sum(usage.get("input_tokens", 0) + usage.get("output_tokens", 0) for usage in usages)
        ending = "answered" if dump["state"] == "success" else "made up"
        (run,) = read_runs(path)
        assert figures(run) == (
            len(steps),
            sum(bool(s.get("error")) for s in steps),
            tokens or None,
            ending,
        ), path


# A row that is padded with spaces belongs to a reply, which only quotes an error.
ERROR = (
    r"^(?:Code (?:execution|parsing) (?:failed|exceeded)|Check \w+ failed|Executing code yielded an error"
    r"|Error (?:in|while|when|executing) (?:code|gen|tool|pars|exec))(?!.*  $)"
)


@pytest.mark.parametrize("folder", ["smolagents-dumps", "smolagents-console-judged", "smolagents-console"])
def test_console_logs(shared_data, folder):
    paths = sorted((shared_data / folder).glob("*.log"))
    assert paths
    wrong = []
    for path in paths:
        text = re.sub(r"\x1b\[[\d;]*m", "", path.read_text(encoding="utf-8"))
        runs = list(read_runs(path))
        steps = re.split(r"━ Step \d+ ━", text)[1:]
        wanted = [len(steps), sum(bool(re.search(ERROR, step, re.M)) for step in steps)]
        got = [sum(figures(run)[at] for run in runs) for at in (0, 1)]
        if text.count(" New run ") == 1:
            sums = re.findall(r"Input tokens:\s+([\d,]+)\s+\|\s+Output\s+tokens:\s+([\d,]+)", text)
            tokens = sum(int(number.replace(",", "")) for number in sums[-1]) if sums else 0
            answered = "answered" if re.search(r"^(Out - )?Final answer:", text, re.M) else None
            wanted += [tokens or None, "made up" if "Reached max " in text else answered]
            got += [sum(model.tokens or 0 for model in runs[-1].models) or None, figures(runs[-1])[3]]
            # Planning and a step that was killed print no counts, which leaves the total unknown.
            is_whole = len(sums) >= len(steps) and not re.search(r"(Initial|Updated) plan", text)
            assert runs[-1].tokens in ((tokens or None,) if is_whole else (tokens, None)), path
        if got != wanted:
            wrong.append((path.name, got, wanted))
    assert not wrong, "\n".join(map(str, wrong))
