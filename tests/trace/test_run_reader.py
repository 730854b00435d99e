import gc
import json

import pytest

from loudly.trace.errors import Unreadable
from loudly.trace.runfile.reader import collector_paused, parse_run

START = b'{"kind":"run","version":1,"run_id":"a","job":"j"}'


@pytest.mark.parametrize("key", [b"defs", rb"\u0064efs", rb"def\u0073"])
def test_a_definition_counts_however_its_key_is_spelt(key):
    defining = b'{"kind":"model","reply":"hello","%b":{"reply":1}}' % key
    citing = json.dumps({"kind": "code", "refs": {"code": 1}}).encode()
    assert parse_run([START, defining, citing]).events[-1].code == "hello"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([START], "line 2 starts a second run"),
        ([b'{"kind":"step","step":"one"}'], "line 2 is not a valid `step` event"),
        ([b'{"kind":"st', b'{"kind":"step"}'], "line 2 is not valid JSON"),
    ],
)
def test_a_fault_in_a_line_without_references_is_named(lines, cause):
    with pytest.raises(Unreadable, match=cause):
        parse_run([START, *lines])


def test_the_collector_is_left_as_it_was_found():
    with pytest.raises(KeyError), collector_paused():
        with collector_paused():
            pass
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()
