"""Where coding agents keep their transcripts. Beside those lie caches and copies of the user's files."""

from pathlib import Path

# By the name of a program's home folder.
TRANSCRIPT_FOLDERS = {
    ".claude": {"projects"},
    ".codex": {"sessions", "archived_sessions"},
    ".gemini": {"tmp"},
}


def is_home(folder: Path) -> bool:
    """Whether it holds transcripts, unlike a project's `.claude` with its settings."""
    return any((folder / name).is_dir() for name in TRANSCRIPT_FOLDERS.get(folder.name, ()))


def holds_other_files(folder: Path) -> bool:
    """Whether a coding agent keeps this folder for anything but transcripts."""
    parent = folder.parent
    if is_home(parent):
        return folder.name not in TRANSCRIPT_FOLDERS[parent.name]
    if folder.name == "tool-results":
        return Path(f"{parent}.jsonl").exists()
    return parent.parts[-3:-1] == (".gemini", "tmp") and folder.name != "chats"
