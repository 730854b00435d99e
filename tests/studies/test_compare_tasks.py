from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from story import Story

from loudly.settings import SettingsError
from loudly.studies.compare.tasks import from_file, from_flags, judge_recorded
from loudly.trace.errors import Unreadable
from loudly.values.tags import TAG

FILES = {
    "t.csv": 'task,answer\n"Café, large?",7.25\nOpen?,\n',
    "excel.csv": "Task;Answer;Notes\nCafé, large?;7.25;new\nOpen?;\n;\n",
    "t.toml": '[[task]]\ntask = "Café, large?"\nanswer = 7.25\n[[task]]\ntask = "Open?"\n',
    "t.json": '[{"task": "Café, large?", "answer": 7.25}, {"task": "Open?"}]',
    "t.jsonl": '{"task": "Café, large?", "answer": 7.25}\n\n{"task": "Open?", "answer": null}\n',
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_format_gives_the_same_tasks(name, encoding):
    Path(name).write_text(FILES[name], encoding=encoding, newline="\r\n")
    tasks = from_file(Path(name))
    assert [(task.text, task.is_right("It is $7.25.")) for task in tasks] == [
        ("Café, large?", True),
        ("Open?", None),
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"task,answer\nOne, two?,3", "row 2 has more cells"),
        (b"task,anwser\nx,3", "did you mean `answer`"),
        (b"task;answer\nx;7,25", "row 2: the comma in the answer 7,25 is ambiguous"),
        (b"task,expected\nx,3", "unknown key `expected`"),
        (b"x,3", "row 1: a header"),
        (b"task\nx\nx", "row 2 and row 3 are the same"),
        (b"task\n", "no task"),
        (b"task\ncaf\xe9", "line 2 is not UTF-8"),
    ],
)
def test_a_bad_file_names_its_cause(data, cause):
    Path("t.csv").write_bytes(data)
    with pytest.raises(SettingsError, match=cause):
        from_file(Path("t.csv"))


def test_an_answer_with_a_leading_zero_is_text():
    [task] = from_flags(["Which agent?"], ["007"])
    assert (task.is_right("007"), task.is_right("7")) == (True, False)


@given(st.sampled_from(list(FILES)), st.integers(0, 70), st.binary(max_size=3))
def test_a_damaged_file_gives_tasks_or_a_message(name, place, junk):
    data = FILES[name].encode()
    Path(name).write_bytes(data[:place] + junk + data[place + 2 :])
    try:
        outcome = all(task.text for task in from_file(Path(name)))
    except SettingsError as error:
        outcome = name in str(error)
    assert outcome


def test_a_damaged_answer_names_its_run():
    run = Story(task="Sum?").step("final_answer(3)").end().answer(3).build.finish()
    tasks = {task.text: task for task in from_flags(["Sum?"], ["3"])}
    assert judge_recorded(run, tasks) is True
    run.answer.value = {TAG: "no such kind"}
    with pytest.raises(Unreadable, match="story"):
        judge_recorded(run, tasks)
