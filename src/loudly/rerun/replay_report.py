"""What a replay found, as text and as JSON."""

from dataclasses import asdict, dataclass, field
from difflib import unified_diff
from typing import Any, Literal

from loudly.render.text import one_line, plural, short_id

What = Literal["calls", "output", "error", "answer"]

_SAYS: dict[What, str] = {
    "calls": "makes other calls",
    "output": "has another output",
    "error": "differs in its error",
    "answer": "leads to another answer",
}
_LINES, _WIDTH, _LEAD = 20, 200, 40


@dataclass(frozen=True)
class Difference:
    step: int
    # The managed agents' names, from the outermost, joined by "/". Empty for the run's own agent.
    agent: str
    what: What
    recorded: str | None
    replayed: str | None


@dataclass
class Replay:
    run_id: str
    # How many steps came out as recorded.
    steps: int = 0
    difference: Difference | None = None
    # Why the record does not let the replay go on.
    obstacle: str | None = None
    # None when no tool of today's is used.
    writes: Literal["declared", "guessed", "live"] | None = None
    kept_recorded: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Literal["same", "differs", "cannot-replay"]:
        return "differs" if self.difference else "cannot-replay" if self.obstacle else "same"

    def document(self) -> dict[str, Any]:
        fields = asdict(self)
        return {"id": fields.pop("run_id"), "verdict": self.verdict, **fields}

    def __str__(self) -> str:
        run, alike = f"run {short_id(self.run_id)}", plural(self.steps, "step")
        if found := self.difference:
            whose = f" (`{one_line(found.agent)}`)" if found.agent else ""
            lines = [f"{run} differs: step {found.step}{whose} {_SAYS[found.what]}", *_sides(found)]
        elif self.obstacle:
            how_far = f" past {alike}" if self.steps else ""
            lines = [f"{run} cannot be replayed{how_far}: {one_line(self.obstacle)}"]
        else:
            lines = [f"{run} replays the same: {alike}"]
        if self.writes == "live":
            lines.append("tools: today's, write tools included")
        elif self.writes:
            kept = one_line(", ".join(self.kept_recorded)) or "none"
            how = "declared" if self.writes == "declared" else "guessed from their names"
            lines.append(f"tools: today's; write tools stay recorded ({how}): {kept}")
        return "\n".join([*lines, *(f"note: {one_line(note)}" for note in self.notes)])


def _sides(found: Difference) -> list[str]:
    old, new = ("(none)" if side is None else side for side in (found.recorded, found.replayed))
    # From shortly before the place where they part, so that a long text cannot hide it.
    alike = next(
        (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new))
    )
    skipped = max(alike - _LEAD, 0) if max(len(old), len(new)) > _WIDTH else 0
    old, new = (("..." if skipped else "") + side[skipped:] for side in (old, new))
    if "\n" not in old + new:
        return [f"  recorded: {one_line(old, _WIDTH)}", f"  replayed: {one_line(new, _WIDTH)}"]
    before, after = (side.split("\n", _LINES)[:_LINES] for side in (old, new))
    changes = unified_diff(before, after, "recorded", "replayed", n=1, lineterm="")
    return [f"  {line[0]}{one_line(line[1:], _WIDTH)}" for line in changes if not line.startswith("@@")]
