"""Strip or rename parts of a trace, and no new error and no unearned "no findings" may appear.

Every format is held to this. To add a sample, put a small file in samples/FORMAT/. The most telling are a
good run that repeats a read between its writes and then claims success, and a run that has an error.
"""

from pathlib import Path

import pytest
from trace_mutations import faults

from loudly.importers.registry import FORMATS, detect
from loudly.importers.source import Source

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_has_a_sample(format):
    assert list(SAMPLES.glob(f"{format}/*"))


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*/*")), ids=lambda p: f"{p.parent.name}/{p.name}")
def test_damage_is_never_blamed_on_the_agent_or_passed_over(path):
    data = path.read_bytes()
    source = Source(path.name, data, path)
    source.in_folder = True
    assert detect(source) == path.parent.name
    found = faults(path.name, data)
    assert found
    assert not [f"{change}: {what}" for change, what in found.items() if what]
