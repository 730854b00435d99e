"""Which findings alert, and their delivery on threads that can neither fail a run nor hold it for long.

A trace that was never closed ends at exit, when Sentry's client may be closed and Python 3.12 starts no
threads. Its alerts are then delivered one by one, so a callback that hangs holds the exit.
"""

import inspect
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from loudly.outlets.alerts import sentry, webhook
from loudly.outlets.alerts.alert import Alert, Undelivered, alert_for, chosen_findings
from loudly.outlets.alerts.throttle import Throttle
from loudly.outlets.subscriber import ObservedRun, Subscriber
from loudly.render.text import safe
from loudly.rules import registry
from loudly.settings import Settings, SettingsError
from loudly.trace.findings import Finding

Destination = str | Callable[[Alert], object]

# How long a run waits for logging, callbacks and Sentry's queue. It never waits for the network.
RUN_WAITS_SECONDS = 1.0
# How long after an alert a process that wants to exit still waits for its delivery.
EXIT_WAITS_SECONDS = 3.0

_log = logging.getLogger("loudly.alerts")


def prepare(settings: Settings) -> Callable[[], Subscriber]:
    validate(settings.outlets.alerts)
    registry.validate(msgspec.structs.replace(settings.options, stop_on=settings.outlets.alert_on))
    return partial(Alerting, settings)


def validate(alerts: Iterable[object]) -> None:
    if isinstance(alerts, str) or not isinstance(alerts, Iterable):
        raise SettingsError('`alerts` must be a list, such as ["logging"]')
    for number, entry in enumerate(alerts, 1):
        if entry == "sentry":
            if find_spec("sentry_sdk") is None:
                raise SettingsError(
                    'alerts to Sentry need sentry-sdk: `pip install sentry-sdk`, or `pip install ".[sentry]"`'
                    " in a clone of loudly"
                )
        elif not (entry == "logging" or callable(entry) or _is_webhook(entry)):
            # Not quoted: it may be a secret URL with a slip in it.
            raise SettingsError(
                f'entry {number} of `alerts` must be "logging", "sentry", a callable, or an http(s) URL'
                " in ASCII with no spaces and no `user:password@`"
            )


class Alerting(Subscriber):
    activity = "alerting"

    def __init__(self, settings: Settings) -> None:
        self._destinations, self._alert_on = settings.outlets.alerts, settings.outlets.alert_on
        self._stops = settings.options.stop
        # The callbacks that were told of the trip, and how long the run waits for them.
        self._callbacks: list[threading.Thread] = []
        self._deadline = 0.0

    def stopped(self, run: ObservedRun) -> None:
        assert run.trip is not None
        with _harmless("an alert"):
            self._deadline = time.monotonic() + RUN_WAITS_SECONDS
            # Callbacks are awaited at the close: one may need the run's lock, which is held here.
            ours, self._callbacks = _dispatch(run, [run.trip], self._destinations)
            _wait(ours, self._deadline)

    def closed(self, run: ObservedRun) -> None:
        with _harmless("an alert"):
            if chosen := self._chosen(run):
                ours, callbacks = _dispatch(run, chosen, self._destinations)
                _wait(ours + callbacks, time.monotonic() + RUN_WAITS_SECONDS)
            _wait(self._callbacks, self._deadline)

    def _chosen(self, run: ObservedRun) -> list[Finding]:
        if self._stops and not self._alert_on:
            return []
        return chosen_findings(run.report().findings, run.trip, self._stops, self._alert_on)


def _is_webhook(entry: object) -> bool:
    if not isinstance(entry, str) or not (entry.isascii() and entry.isprintable()) or " " in entry:
        return False
    try:
        url = urlsplit(entry)
        has_host = bool(url.hostname) and url.port != 0
    except ValueError:
        return False
    return url.scheme in ("http", "https") and has_host and "@" not in url.netloc


def _dispatch(
    live: ObservedRun, findings: list[Finding], destinations: Iterable[Destination]
) -> tuple[list[threading.Thread], list[threading.Thread]]:
    """Returns the threads that a run may wait for: those of logging and Sentry, and those of callbacks."""
    run = live.read()
    alerts = [alert_for(finding, run) for finding in findings]
    folder = live.path.parent.parent / "alerts"
    ours: list[threading.Thread] = []
    callbacks: list[threading.Thread] = []
    webhooks: list[threading.Thread] = []
    to_sentry = None
    for number, entry in enumerate(destinations, 1):
        label = f"entry {number} of `alerts`"
        with _harmless(label):
            name = getattr(entry, "__qualname__", type(entry).__name__)
            identity = entry if isinstance(entry, str) else f"{number} {name}"
            send = sender_for(entry)
            if isinstance(send, sentry.Sender):
                to_sentry = send
            group = callbacks if callable(entry) else webhooks if _is_webhook(entry) else ours
            group += _start(partial(_deliver, send, alerts, folder, identity, label), daemon=True)
    threads, deadline = ours + callbacks + webhooks, time.monotonic() + EXIT_WAITS_SECONDS
    lift_hold = _hold_worker_process(threads, deadline)
    await_delivery = partial(_await_delivery, threads, deadline, lift_hold, to_sentry)
    if _exiting():
        await_delivery()
    else:
        # A thread rather than `atexit`, which the children of `multiprocessing` skip.
        _start(await_delivery, daemon=False)
    return ours, callbacks


def _exiting() -> bool:
    """Whether this is `atexit`, where a trace that was never closed ends. No thread is joined after it."""
    main = threading.main_thread()
    return threading.current_thread() is main and not main.is_alive()


def _start(work: Callable[[], None], *, daemon: bool) -> list[threading.Thread]:
    thread = threading.Thread(target=work, name="loudly-alert", daemon=daemon)
    try:
        thread.start()
    except RuntimeError:
        # Python 3.12 starts no thread once the main one has ended.
        if threading.main_thread().is_alive():
            raise
        work()
        return []
    return [thread]


def _hold_worker_process(threads: list[threading.Thread], deadline: float) -> Callable[[], object]:
    """A child of `multiprocessing` that a thread pool forked joins no thread. Gives what lifts the hold."""
    if "multiprocessing" in sys.modules:
        from multiprocessing import parent_process, util

        if parent_process() is not None:
            return util.Finalize(None, _wait, (threads, deadline), exitpriority=0).cancel
    return lambda: None


def _await_delivery(
    threads: list[threading.Thread],
    deadline: float,
    lift_hold: Callable[[], object],
    to_sentry: sentry.Sender | None,
) -> None:
    _wait(threads, deadline)
    lift_hold()
    if to_sentry is None:
        return
    # Only at exit: a flush holds a lock of the client's, on which a child forked meanwhile would hang.
    main = threading.main_thread()
    if main.is_alive():
        _wait([main], deadline)
    if not main.is_alive():
        with _harmless("Sentry's flush"):
            to_sentry.flush(max(deadline - time.monotonic(), 0))


def sender_for(entry: Destination) -> Callable[[Alert], object]:
    if not isinstance(entry, str):
        return partial(_call, entry)
    if entry == "logging":
        return _to_logging
    if entry == "sentry":
        return sentry.Sender()
    return partial(webhook.send, entry)


def _deliver(
    send: Callable[[Alert], object], alerts: list[Alert], folder: Path, identity: str, label: str
) -> None:
    for alert in alerts:
        with _harmless(label, BaseException):
            throttle = Throttle(folder, (identity, alert.job, alert.finding.rule, alert.finding.tool))
            if (held_back := throttle.admit()) is None:
                continue
            try:
                send(replace(alert, held_back=held_back))
            except BaseException:
                throttle.failed()
                raise
            throttle.arrived(held_back)


def _call(callback: Callable[[Alert], object], alert: Alert) -> None:
    if inspect.iscoroutine(result := callback(alert)):
        import asyncio

        asyncio.run(result)


def _to_logging(alert: Alert) -> None:
    level = logging.ERROR if alert.finding.severity == "error" else logging.WARNING
    _log.log(level, "%s", str(alert), extra={"alert": alert})


def _wait(threads: list[threading.Thread], deadline: float) -> None:
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


@contextmanager
def _harmless(label: str, caught: type[BaseException] = Exception) -> Iterator[None]:
    try:
        yield
    except caught as error:
        with suppress(Exception):
            _log.warning("loudly: %s failed: %s", safe(label), cause_of(error))


def cause_of(error: BaseException) -> str:
    """Fit for a log. Another's message may quote a URL or a key."""
    return safe(str(error)) if isinstance(error, Undelivered) else type(error).__name__
