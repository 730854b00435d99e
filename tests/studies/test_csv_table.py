"""`compare` and `fit --prompts` take the same tables."""

from pathlib import Path

import pytest

from loudly.settings import SettingsError
from loudly.studies.compare.tasks import from_file
from loudly.studies.fit.prompts.reading import read
from loudly.trace.errors import Unreadable

FILE = Path("t.csv")
BODY = 'Task;Answer\n"Is the café open; now?";TRUE\n;\n"Two\nlines";7.25\n'


@pytest.mark.parametrize(
    "above", ["", "sep=;\n", '"sep=;"\n', "SEP=;\n\n", "Tasks, May\n\n", "Task;\n", "sep=;\nOur tasks;\n;\n"]
)
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_what_stands_above_the_header_changes_nothing(above, delimiter, encoding):
    FILE.write_text((above + BODY).replace(";", delimiter), encoding=encoding, newline="\r\n")
    texts = [f"Is the café open{delimiter} now?", "Two\nlines"]
    is_open, price = tasks = from_file(FILE)
    assert [task.text for task in tasks] == [prompt.text for prompt in read("t.csv").prompts] == texts
    assert [is_open.is_right(answer) for answer in (True, "true", False, 1)] == [True, True, False, False]
    assert price.is_right(7.25)


def test_a_code_fence_is_no_row():
    FILE.write_text("```csv\ntask\nIs it open?\n```\n")
    assert [task.text for task in from_file(FILE)] == ["Is it open?"]
    assert [(prompt.text, prompt.place) for prompt in read("t.csv").prompts] == [("Is it open?", "line 3")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"task,answer\n\nOne, two?,3", "row 3 has more cells"),
        (b'sep=;\nTitle\ntask;answer\n"a\nb";1\nc;2;3', r"row 4 \(line 6\) has more cells"),
        (b'Title\ntask;answer\na;1\n"b;2\nc;3', "row 4: a cell's quotes do not close"),
        (b"PK\x03\x04\xff", "not plain text"),
    ],
)
def test_a_refusal_names_its_row(data, cause):
    FILE.write_bytes(data)
    with pytest.raises(SettingsError, match=cause):
        from_file(FILE)
    with pytest.raises(Unreadable, match=cause):
        read("t.csv")


def test_a_bad_task_is_named_by_its_row_and_only_truth_values_lose_their_case():
    FILE.write_text("May\n\ntask,answer\nCity?,PARIS\n")
    assert from_file(FILE)[0].is_right("Paris") is False
    FILE.write_text("May\n\ntask,answer\nCity?,PARIS\n,3\n")
    with pytest.raises(SettingsError, match=r"t\.csv: row 5: `task` is missing"):
        from_file(FILE)


def test_a_code_page_is_guessed_for_prompts_but_not_for_tasks_that_will_be_run():
    FILE.write_bytes("task,answer\r\nTea,1\r\nA café for 3 €,2".encode("cp1252"))
    history = read("t.csv")
    assert [prompt.text for prompt in history.prompts] == ["Tea", "A café for 3 €"]
    assert history.notes == ["it is not valid Unicode, and was read as windows-1252"]
    with pytest.raises(SettingsError, match=r'line 3 is not UTF-8.*"CSV UTF-8"'):
        from_file(FILE)
