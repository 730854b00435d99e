import os
import stat

import pytest
from sample_runs import healthy, looping, save

import loudly
from loudly.cli.main import main
from loudly.importers.reading import read_runs


@pytest.mark.parametrize("format_name", ["json", "otlp"])
def test_runs_are_written_a_line_each_and_read_back(format_name, tmp_path, capsys):
    runs = [healthy(run_id="aaaa1111"), looping(run_id="bbbb2222")]
    command = ["export", *(str(save(run, tmp_path / "runs")) for run in runs), "--format", format_name]
    out = tmp_path / "out.jsonl"
    out.write_text("old")
    assert main([*command, "--output", str(out)]) == main(command) == 0
    assert capsys.readouterr().out == out.read_text()
    assert len(out.read_text().splitlines()) == 2
    assert {run.id: run.events for run in read_runs(out)} == {run.id: run.events for run in runs}
    assert os.name == "nt" or stat.S_IMODE(out.stat().st_mode) == 0o600


def test_a_failure_leaves_an_existing_file_as_it_was(tmp_path, capsys):
    good = str(save(healthy(), tmp_path / "runs"))
    (tmp_path / "out.json").write_text("old")
    assert main(["export", good, "absent.json", "--output", "out.json"]) == 2
    assert "left as it was" in capsys.readouterr().err
    assert (tmp_path / "out.json").read_text() == "old"
    assert not list(tmp_path.glob("*.tmp"))


@pytest.mark.parametrize("output", ["runs", "absent/out.json"])
def test_a_place_that_cannot_be_written_is_named(output, tmp_path, capsys):
    assert main(["export", str(save(healthy(), tmp_path / "runs")), "--output", output]) == 2
    assert f"cannot write {output}" in capsys.readouterr().err


@pytest.mark.parametrize(("format_name", "outcome"), [("json", "running"), ("otlp", "unknown")])
def test_a_run_under_way_does_not_read_back_as_crashed(format_name, outcome):
    with loudly.AgentTrace("job") as trace:
        trace.log("model", tokens=5)
        assert main(["export", trace.run_id, "--format", format_name, "--output", "out"]) == 0
    (report,) = loudly.check("out")
    assert (report.id, report.outcome, report.tokens) == (trace.run_id, outcome, 5)


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        (["run.html"], "<!doctype html>"),
        (["RUN.HTM"], "<!doctype html>"),
        (["run.otlp.json"], '{"resourceSpans"'),
        (["run.html", "--format", "otlp"], '{"resourceSpans"'),
    ],
)
def test_the_suffix_chooses_the_format_unless_one_is_given(flags, start, tmp_path):
    assert main(["export", str(save(healthy(), tmp_path / "runs")), "--output", *flags]) == 0
    assert (tmp_path / flags[0]).read_text().lstrip().startswith(start)
