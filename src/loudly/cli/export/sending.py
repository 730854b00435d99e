"""`loudly export --to URL`: send a server the runs that it does not have yet."""

import time

from loudly import settings
from loudly.cli.output import complain, note
from loudly.cli.reading import Reading
from loudly.outlets.otlp.delivery import Delivery
from loudly.outlets.otlp.endpoint import endpoint
from loudly.outlets.otlp.request import Undelivered
from loudly.render.spans import spans_of
from loudly.render.text import plural, short_id

_ATTEMPTS = 5
# Seconds. A server that asks for more patience than this is left for the next export.
_LONGEST_WAIT = 60
_PROGRESS_SECONDS = 5


def send(reading: Reading, url: str, *, again: bool) -> int:
    to, store = endpoint(url), settings.store_folder()
    runs = spans = up_to_date = 0
    has_failed = False
    last_noted = time.monotonic()
    for each, report in reading:
        if each.alive:
            note(f"run {short_id(each.id)} is under way: only the spans that have ended are sent")
        delivery = Delivery(to, each.start, store, again=again)
        delivery.add(spans_of(each, report))
        up_to_date += not delivery.waiting
        while delivery.waiting:
            try:
                _send_batch(delivery)
            except Undelivered as failure:
                complain(f"cannot send run {short_id(each.id)} to {to}: {failure}")
                has_failed = True
                if not failure.of_the_batch:
                    break
        runs, spans = runs + bool(delivery.sent), spans + delivery.sent
        if delivery.waiting:
            break
        if time.monotonic() - last_noted >= _PROGRESS_SECONDS:
            last_noted = time.monotonic()
            note(f"{plural(spans, 'span')} of {plural(runs, 'run')} so far", "sending")
    summary = f"sent {plural(spans, 'span')} of {plural(runs, 'run')} to {to}"
    summary += f"; {plural(up_to_date, 'run')} had nothing new" if up_to_date else ""
    note(summary + ("; some are left, which the same command tries again" if has_failed else ""))
    return 2 if has_failed or reading.unreadable else 0


def _send_batch(delivery: Delivery) -> None:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            delivery.send_batch()
            return
        except Undelivered as failure:
            pause = failure.pause(attempt)
            if not failure.may_retry or attempt == _ATTEMPTS or pause > _LONGEST_WAIT:
                raise
            note(f"{failure}; trying again in {pause:.1f} s")
            time.sleep(pause)
