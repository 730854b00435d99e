"""What a run has left changed in its workspace."""

from collections import Counter
from posixpath import basename

from loudly.trace.events import FileChange

# A file has lost nearly all its content when under a tenth is left. A small one is easily rewritten.
_SHARE_LEFT = 0.1
_SMALLEST_GUTTED = 1000


class WorkspaceChanges:
    """The net effect of a run on its workspace."""

    def __init__(self) -> None:
        # By path, every content that a file has had since it was written, while it is still there.
        self.written: dict[str, set[str]] = {}
        self._gone: dict[str, FileChange] = {}
        self._made_by_run: dict[str, bool] = {}
        self._growth: Counter[str] = Counter()
        # By path, the size before the run, and the latest change of a file that has shrunk since.
        self._first_size: dict[str, int] = {}
        self._shrunk: dict[str, FileChange] = {}

    def see(self, change: FileChange) -> None:
        own = self._made_by_run.setdefault(change.path, change.change == "created")
        if change.sizes:
            self._growth[change.path] += change.sizes[1] - change.sizes[0]
        self._shrunk.pop(change.path, None)
        if change.sizes and not own:
            first = self._first_size.setdefault(change.path, change.sizes[0])
            if first >= _SMALLEST_GUTTED and change.sizes[1] < first * _SHARE_LEFT:
                self._shrunk[change.path] = change
        if change.change in ("created", "modified"):
            self.written.setdefault(change.path, set()).add(change.content_hash)
            self._gone.pop(change.path, None)
        else:
            self.written.pop(change.path, None)
            if not own:
                self._gone.setdefault(change.path, change)

    def lost(self) -> list[FileChange]:
        """Files from before the run that are deleted or empty, and were not merely moved."""
        contents = {content for had in self.written.values() for content in had if content}
        names = {basename(path) for path in self.written if self._made_by_run[path]}
        return [
            change
            for change in self._gone.values()
            if change.content_hash not in contents and basename(change.path) not in names
        ]

    def gutted(self) -> list[FileChange]:
        """Files from before the run that lost nearly all their content, unless other files gained it."""
        return [
            change
            for path, change in self._shrunk.items()
            if sum(grown for other, grown in self._growth.items() if other != path and grown > 0)
            < self._first_size[path] / 2
        ]
