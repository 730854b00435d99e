from sample_runs import healthy, save

from loudly.trace.runfile import read_run
from loudly.trace.runfile.tail import Tail


def test_each_event_is_given_once_wherever_the_writer_pauses(tmp_path):
    whole = save(healthy(), tmp_path / "runs")
    data, growing = whole.read_bytes(), tmp_path / "growing.jsonl"
    tail, events = Tail(growing), []
    for end in range(0, len(data) + 37, 37):
        growing.write_bytes(data[:end])
        events += tail.new_events()
    assert events == read_run(whole).events
