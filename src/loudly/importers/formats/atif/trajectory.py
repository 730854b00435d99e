"""Harbor's ATIF trajectories, with their sub-agents and continuations.

Cannot show: tool calls, where it has only observations.

A step is an agent step that is not copied context. Sub-agent and continuation files in the file's own
folder are joined to it. A missing one gets a note, and makes the tool calls unknown unless it only held the
harness's summary. When a folder is read, a file that is joined to a `.json` file beside it is listed as
skipped, so that it counts once. One that is named by itself, or lies in a subfolder, is also a run of its
own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from loudly.importers.builder import RunBuilder
from loudly.importers.files.opening import opened
from loudly.importers.formats.atif.referenced_files import (
    ReferencedFiles,
    Trajectory,
    is_trajectory,
    referring_files,
)
from loudly.importers.json_values import as_dict, as_list, as_text, seconds
from loudly.importers.messages import Message, Request, add_ending, read_reply, read_tools, text_of
from loudly.importers.missing_data import CALLS_AND_RESULTS
from loudly.importers.source import Source
from loudly.trace.builder import UNKNOWN
from loudly.trace.errors import NotATrace, Unreadable
from loudly.trace.run import Run
from loudly.trace.usage import read_usage

_Step = dict[str, Any]


def recognises(source: Source) -> bool:
    return any(map(is_trajectory, source.head))


def read(source: Source) -> Iterator[Run]:
    if source.in_folder and source.path and len(source.head) == 1:
        folder = source.path.parent.resolve()
        if whole := _joined_to(folder, folder.stat().st_mtime_ns).get(folder / source.path.name):
            raise NotATrace(source.name, f"part of the run in {whole.name}, and read with it")
    found = False
    for record in source.items():
        if _has_steps(record.value):
            found = True
            yield _Reader(source, record.value).read()
        else:
            source.notes.append(f"line {record.line}: left out, since it is no trajectory with steps")
    if not found:
        raise source.unreadable("an ATIF trajectory needs a list of `steps`")


@lru_cache(maxsize=4)
def _joined_to(folder: Path, modified: int) -> dict[Path, Path]:
    """For each file that is joined to another of its folder, that other. `modified` keeps the cache fresh."""
    parts = {path: _parts_of(path) for path in referring_files(folder)}
    joined = {part for listed in parts.values() for part in listed}
    joined_to: dict[Path, Path] = {}
    kept: set[Path] = set()
    # Of files that refer to each other in a ring, the first is kept.
    for path in sorted(parts, key=lambda path: path in joined):
        if path not in joined_to:
            kept.add(path)
            joined_to |= {part: path for part in parts[path] if part not in kept}
    return joined_to


def _parts_of(path: Path) -> list[Path]:
    """The files that are joined to it. A broken file has none, so that those are read on their own."""
    parts: list[Path] = []
    try:
        with path.open("rb") as file, opened(file, path.name, path, None) as source:
            for record in source.items() if recognises(source) else ():
                if _has_steps(record.value):
                    (reader := _Reader(source, record.value)).read()
                    parts += reader.referenced.joined.values()
    except (Unreadable, OSError, RecursionError):
        return []
    return parts


def _has_steps(value: Any) -> bool:
    return is_trajectory(value) and bool(as_list(value.get("steps")))


class _Reader:
    def __init__(self, source: Source, trajectory: Trajectory, *, for_id: bool = False) -> None:
        """`for_id` takes an answer tool for an ordinary one, as the first release did."""
        self._source, self._trajectory, self._for_id = source, trajectory, for_id
        name = as_text(as_dict(trajectory.get("agent")).get("name"))
        # Not the session's id: sub-agents share it, and scrubbed data sets give every run the same.
        self._run = RunBuilder(source, "atif", job=name, **_briefing(trajectory))
        self.referenced = ReferencedFiles(source, self._run.remark)
        self._saw_calls = self._saw_bare_results = self._saw_answer_tool = False

    def read(self) -> Run:
        if (answer := self._play(self._trajectory)) != "":
            self._run.answer(answer)
        steps = map(as_dict, as_list(self._trajectory.get("steps")))
        is_itemised = any(as_dict(step.get("metrics")).get("cost_usd") for step in steps)
        if not is_itemised and not self._trajectory.get("continued_trajectory_ref"):
            self._run.total_cost(as_dict(self._trajectory.get("final_metrics")).get("total_cost_usd"))
        if self._saw_bare_results and not self._saw_calls:
            self._run.lack("tool-calls", "tool-results")
        if any(map(_is_copied_work, as_list(self._trajectory.get("steps")))):
            # The answer may speak of what those calls did.
            self._run.lack("tool-calls")
            self._run.remark("steps copied from another trajectory were left out, with their tool calls")
        if joined := self.referenced.joined:
            self._run.remark(f"includes {', '.join(joined)}, whose steps count twice if listed as runs too")
        run = self._run.finish()
        if self._saw_answer_tool:
            # The id hashes the events, and must stay that of the runs which users have stored.
            run.start.run_id = _Reader(self._source, self._trajectory, for_id=True).read().id
        return run

    def _play(self, trajectory: Trajectory) -> Any:
        """Writes one agent's steps through all its continuations, and returns its last words."""
        answer: Any = ""
        begun = False
        part: Trajectory | None = trajectory
        while part is not None:
            self.referenced.add_embedded(part)
            for step in map(as_dict, as_list(part.get("steps"))):
                if step.get("is_copied_context") is True:
                    continue
                self._run.at(seconds(step.get("timestamp")))
                speaker = step.get("source")
                if speaker in ("agent", "assistant"):
                    with self._needing_every_file():
                        answer, begun = self._step(step, as_dict(part.get("agent"))), True
                    continue
                if speaker not in ("user", "system"):
                    self._run.unread(
                        "steps whose `source` is not agent, user or system", *CALLS_AND_RESULTS, "tokens"
                    )
                    answer = ""
                elif speaker == "user" and begun:
                    self._run.message(_text(step.get("message")))
                    answer = ""
                for result in _results(step):
                    self._hand_over(result)
            following = as_text(part.get("continued_trajectory_ref"))
            with self._needing_every_file():
                part = self.referenced.file(following) if following else None
            answer = "" if following else answer
        return answer

    @contextmanager
    def _needing_every_file(self) -> Iterator[None]:
        """Around the reading of files that hold the agent's work, which a harness's summaries do not."""
        before = self.referenced.missing
        yield
        if self.referenced.missing > before:
            self._run.lack("tool-calls", "actions")

    def _step(self, step: _Step, agent: dict[str, Any]) -> Any:
        """Writes one step, and returns the answer that it gives, or ""."""
        run, reply = self._run, read_reply(step.get("message"))
        message = reply.text
        add_ending(reply, as_dict(step.get("extra")))
        for what in reply.unread:
            run.unread(what, *reply.unread_affects)
        listed = [as_dict(call) for call in as_list(step.get("tool_calls"))]
        requests = [
            Request(name, call.get("arguments"), as_text(call.get("tool_call_id")))
            for call in listed
            if (name := as_text(call.get("function_name")))
        ]
        if len(requests) < len(listed) or (step.get("tool_calls") and not listed):
            run.unread("tool calls without a `function_name`", *CALLS_AND_RESULTS)
        run.start_step()
        if step.get("llm_call_count") != 0:
            run.model(
                message,
                requests=Message("assistant", requests=requests).asked,
                usage=read_usage(step.get("metrics")),
                model=as_text(step.get("model_name") or agent.get("model_name")) or None,
                cut_short=reply.cut_short,
            )
        results = _results(step)
        paired, unclaimed = _pair(requests, results)
        final = None
        for request, result in zip(requests, paired, strict=True):
            if request.is_answer and not self._for_id:
                final, self._saw_answer_tool = request, True
                continue
            if result is not None and self._hand_over(result):
                continue
            arguments = UNKNOWN if request.arguments is None else request.arguments
            call = run.tool_call(request.name, arguments, id=request.id)
            if result is not None and result.get("content") is not None:
                failed = as_dict(result.get("extra")).get("is_error") is True
                run.tool_result(call, _shown(result["content"]), ok=False if failed else None)
            elif results:
                run.tool_result_unknown(call)
        for result in unclaimed:
            if not self._hand_over(result) and result.get("source_call_id"):
                run.unread("the call that a tool result belongs to", "tool-calls")
        if step.get("observation") and not isinstance(as_dict(step["observation"]).get("results"), list):
            run.unread("an observation without a list of `results`", *CALLS_AND_RESULTS)
        shown = "\n".join(filter(None, (_shown(result.get("content")) for result in results)))
        run.end_step(shown)
        self._saw_calls |= bool(requests)
        self._saw_bare_results |= bool(shown) and not requests
        if final:
            return final.answer
        finished = any(request.name in ("mark_task_complete", "finish") for request in requests)
        return message if finished or not (step.get("tool_calls") or shown or reply.unread) else ""

    def _hand_over(self, result: dict[str, Any]) -> bool:
        """Plays the sub-agents that a result refers to, and says whether any was found."""
        found = False
        for reference in as_list(result.get("subagent_trajectory_ref")):
            if trajectory := self.referenced.subagent(as_dict(reference)):
                name = as_text(as_dict(trajectory.get("agent")).get("name")) or "sub-agent"
                self._run.start_agent(name, **_briefing(trajectory))
                report = self._play(trajectory)
                self._run.end_agent(_text(result.get("content")) or report or None)
                found = True
        return found


def _briefing(trajectory: Trajectory) -> dict[str, Any]:
    agent = as_dict(trajectory.get("agent"))
    own: list[str] = []
    copied: list[str] = []
    prompt: list[str] = []
    for step in map(as_dict, as_list(trajectory.get("steps"))):
        is_copy = step.get("is_copied_context") is True
        if step.get("source") == "user":
            (copied if is_copy else own).append(_text(step.get("message")))
        elif step.get("source") == "system":
            prompt.append(_text(step.get("message")))
        elif not is_copy:
            break
    return {
        "task": "\n\n".join(own or copied[:1]),
        "prompt": "\n".join(prompt),
        "model": as_text(agent.get("model_name")) or None,
        "tools": read_tools(agent.get("tool_definitions")),
    }


def _is_copied_work(step: Any) -> bool:
    return as_dict(step).get("is_copied_context") is True and bool(step.get("tool_calls"))


def _results(step: _Step) -> list[dict[str, Any]]:
    return [as_dict(result) for result in as_list(as_dict(step.get("observation")).get("results"))]


def _pair(
    requests: list[Request], results: list[dict[str, Any]]
) -> tuple[list[dict[str, Any] | None], list[dict[str, Any]]]:
    """Each request's result, and the results left over. Those that name no call pair only one for one."""
    by_call: dict[str, list[dict[str, Any]]] = {}
    for result in reversed(results):
        by_call.setdefault(as_text(result.get("source_call_id")), []).append(result)
    unnamed = by_call.pop("", [])
    paired = [by_call[request.id].pop() if by_call.get(request.id) else None for request in requests]
    if len(unnamed) == paired.count(None):
        paired = [unnamed.pop() if result is None else result for result in paired]
    return paired, [result for rest in (unnamed, *by_call.values()) for result in reversed(rest)]


def _shown(content: Any) -> str:
    """A result with a stand-in for each image, so that two different screenshots differ."""
    images = [part for part in as_list(content) if as_dict(part).get("type") == "image"]
    return text_of([_text(content), *images]) if images else _text(content)


def _text(content: Any) -> str:
    """Content is text, or a list of text and image parts."""
    return read_reply(content).text
