from datetime import datetime

import pytest

from loudly.cli import time_flags
from loudly.studies.dates import moment_of


@pytest.mark.parametrize(
    ("text", "start", "end"),
    [
        (" 2026-01-05 ", datetime(2026, 1, 5), datetime(2026, 1, 6)),
        ("20260131", datetime(2026, 1, 31), datetime(2026, 2, 1)),
        ("2026-01-05T14:30", datetime(2026, 1, 5, 14, 30), datetime(2026, 1, 5, 14, 30)),
    ],
)
def test_only_a_bare_date_lasts_to_the_end_of_its_day(text, start, end):
    assert (moment_of(text), moment_of(text, end_of_day=True)) == (start.timestamp(), end.timestamp())


def test_a_flag_takes_the_last_date_though_no_day_follows():
    assert time_flags.until("9999-12-31") == moment_of("9999-12-31")


@pytest.mark.parametrize("text", ["", "soon", "2026-02-30"])
def test_anything_else_is_no_moment(text):
    assert moment_of(text) is None
