"""`replay` and `assert_replays`: a recorded run's replies again, with no model."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from smolagents import MultiStepAgent

from loudly import settings
from loudly.adapters.smolagents.replay.player import Player, ReplayContext
from loudly.adapters.smolagents.team import members, tool_names
from loudly.adapters.smolagents.watcher import Watcher
from loudly.checking.sources import Sources
from loudly.render.text import short_id
from loudly.rerun.playback import RecordedCalls
from loudly.rerun.replay_report import Replay
from loudly.rerun.replay_script import obstacle_to_replay, scripts_of
from loudly.rerun.write_tools import WriteTools
from loudly.trace.capture import Capture
from loudly.trace.report import Report
from loudly.trace.run import Run


def assert_replays(
    run: str | os.PathLike[str] | Report,
    agent: Any = None,
    *,
    writes: Sequence[str] | None = None,
    live_writes: bool = False,
    workspace: str | os.PathLike[str] | None = None,
    sandbox: Mapping[str, Any] | None = None,
) -> None:
    """Raise AssertionError, with the first step that differs, unless the run replays the same.

    Args:
        run: A run's file, its id, or what `last_run` gave.
        agent: Use this agent's tools in place of the recorded results. Its model is never called.
        writes: Names or globs of further tools that change the world, and so stay recorded.
        live_writes: Call the agent's write tools too.
        workspace: The code works in a copy of this folder.
        sandbox: Keywords of `Sandbox`.
    """
    __tracebackhide__ = True
    found = Sources([os.fspath(run.path if isinstance(run, Report) else run)]).one()
    result = replay(
        found, agent, writes=writes, live_writes=live_writes, workspace=workspace, sandbox=sandbox
    )
    if result.verdict != "same":
        raise AssertionError(str(result))


def replay(
    run: Run,
    agent: Any = None,
    *,
    writes: Sequence[str] | None = None,
    live_writes: bool = False,
    workspace: str | os.PathLike[str] | None = None,
    sandbox: Mapping[str, Any] | None = None,
) -> Replay:
    options = dict(sandbox or {})
    if agent is not None and not isinstance(agent, MultiStepAgent):
        raise TypeError(f"`agent` should be a smolagents agent, not {type(agent).__name__}")
    if options.get("unconfined") and (run.start.origin != "loudly" or run.start.imported):
        raise settings.SettingsError("code from an imported run runs only in the sandbox: drop --unconfined")
    result = Replay(run.id, obstacle=obstacle_to_replay(run, has_tools=agent is not None))
    if result.obstacle:
        return result
    held_back = None
    if agent is not None and live_writes:
        result.writes = "live"
    elif agent is not None:
        held_back = WriteTools(run, writes, _declared_writes(agent))
        result.kept_recorded = _write_tools_of(agent, held_back)
        declared = held_back.declared and all(map(held_back.is_declared, result.kept_recorded))
        result.writes = "declared" if declared else "guessed"
    with ExitStack() as cleanup:
        if workspace is not None:
            options["workspace"] = _copy(Path(workspace), cleanup)
        scripts, capture = scripts_of(run), Capture(settings.Privacy(redact=settings.load().privacy.redact))
        context = ReplayContext(
            run, scripts, RecordedCalls(run), capture, result, held_back, options, cleanup
        )
        Player(context, scripts[""], agent).play()
    if not result.steps:
        context.block("the record has no finished step")
    if result.difference and (earlier := run.start.resumes or run.start.continues):
        context.note(f"this run goes on from run {short_id(earlier)}, whose variables a replay does not have")
    if result.difference and run.start.workspace and workspace is None:
        context.note("the run had a workspace, and this replay began in an empty folder: see --workspace")
    return result


def _declared_writes(agent: Any) -> Sequence[str] | None:
    watcher = Watcher.find(agent)
    return watcher.setup.options.writes if watcher and watcher.setup else None


def _write_tools_of(agent: Any, writes: WriteTools) -> list[str]:
    """A managed agent counts only if it is declared to write."""
    tools = {name for name in tool_names(agent) if name in writes}
    agents = {name for member in members(agent) for name in member.managed_agents if writes.is_declared(name)}
    return sorted(tools | agents)


def _copy(folder: Path, cleanup: ExitStack) -> Path:
    if not folder.is_dir():
        raise settings.SettingsError(f"`workspace` names {folder}, which is not a folder")
    scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="loudly-replay-")))
    return Path(shutil.copytree(folder, scratch / "workspace", symlinks=True))
