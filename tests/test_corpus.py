import json
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def looping_chat():
    messages = [{"role": "user", "content": "Save the note."}]
    for n in range(3):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "save", "arguments": "{}"}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": "Not yet."})
    return messages


def test_it_shows_what_the_working_tree_changes_and_nothing_else(tmp_path):
    repository, chats = tmp_path / "repository", tmp_path / "data" / "chats"
    shutil.copytree(
        ROOT / "src", repository / "src", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
    )
    shutil.copy(ROOT / "pyproject.toml", repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        subprocess.run([*git, *command], cwd=repository, check=True, capture_output=True)
    chats.mkdir(parents=True)
    (chats / "loop.json").write_text(json.dumps(looping_chat()))

    def corpus(*arguments):
        places = ["--repository", repository, "--data", chats.parent, "--cache", tmp_path / "cache"]
        command = [sys.executable, ROOT / "benchmarks" / "corpus.py", *places, *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    same = corpus()
    assert (same.returncode, same.stdout) == (0, "0 differences in 1 runs, from HEAD to the working tree.\n")

    for module in (repository / "src").rglob("*.py"):
        renamed = module.read_text().replace('"no-progress-loop"', '"stuck"').replace('"openai"', '"chat"')
        module.write_text(renamed)
    changed = corpus("--ignore", "run.origin")
    assert changed.returncode == 1, changed.stderr
    assert "1  findings lost: no-progress-loop (error)" in changed.stdout
    assert "1  findings gained: stuck (error)" in changed.stdout
    assert "event field" not in changed.stdout
    assert "1  event field run.origin" in corpus().stdout
    assert corpus("--only", "absent").returncode == 2
