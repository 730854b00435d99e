"""A run with all that its page works out from it, which is kept while the run stays as it is."""

import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from markupsafe import Markup

from loudly.render.content import answer_label
from loudly.render.lacks import format_lacks, lacks_that_matter
from loudly.render.lessons import kind_of
from loudly.render.nudges import format_nudge
from loudly.render.terminal import format_figures, format_not_checked, trouble, verdict
from loudly.rules.stored_run import check_run
from loudly.store.base import Filter, Store
from loudly.store.fingerprint import fingerprint
from loudly.store.folder import FolderStore
from loudly.store.folder.scanning import stamp
from loudly.studies.review.precedents import precedents
from loudly.studies.writeups import load_all
from loudly.trace.findings import Finding
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.trace.runfile.liveness import is_alive
from loudly.web.run.outline import Outline
from loudly.web.run.panels import panels_html
from loudly.web.run.step import OUTSIDE, Steps, Text
from loudly.web.templating import url

EVIDENCE_TOKENS = 4000
_KEPT_RUNS, _KEPT_EVENTS = 8, 300_000
# A shorter run is checked sooner than the index is asked.
_MANY_EVENTS = 500


@dataclass
class RunView:
    run: Run
    report: Report
    # Changes whenever the page would.
    version: str = ""
    # For a file of its own: it holds every step, and links to no server.
    standalone: bool = False

    @cached_property
    def steps(self) -> Steps:
        return Steps(self.run, self.report, self.standalone)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.run, self.report)

    @cached_property
    def panels(self) -> Markup:
        return panels_html(self.run, self.report, self.step_url)

    @cached_property
    def numbers(self) -> list[int]:
        return sorted(self.run.steps) + [OUTSIDE] * (OUTSIDE in self.steps.positions)

    @cached_property
    def findings(self) -> list[tuple[int, Finding]]:
        """The gravest first, each with its number in the report."""
        return list(enumerate(self.report.findings, 1))

    @cached_property
    def texts(self) -> list[Text]:
        answer = self.run.answer
        label = answer_label(answer).capitalize() if answer else "Answer"
        return [Text("Task", self.run.start.task), Text(label, answer.text if answer else "")]

    @property
    def latest_step(self) -> int:
        return max(self.run.steps, default=OUTSIDE)

    @property
    def default_step(self) -> int:
        """A live run's latest. Else that of the gravest finding, or where the run broke off, or the first."""
        if self.run.alive:
            return self.latest_step
        for _, finding in self.findings:
            if finding.step is not None and finding.step in self.run.steps:
                return finding.step
        choose = min if self.report.outcome in ("success", "unknown") else max
        return choose(self.run.steps, default=OUTSIDE)

    def step_url(self, number: int, fragment: str = "") -> str:
        if self.standalone:
            return f"#{fragment or f'step-{number}'}"
        return url("runs", self.run.id, step=number, fragment=fragment or "steps")

    def context(self) -> dict[str, Any]:
        """What run_verdict.html needs. Lessons are read anew, since a review may have added one."""
        earlier = precedents(load_all().writeups) if self.findings else {}
        return {
            "view": self,
            "run": self.run,
            "report": self.report,
            "trouble": trouble(self.report) or "",
            "figures": format_figures(self.report),
            "reason": verdict(self.report)[1],
            "nudges": [(nudge, format_nudge(nudge)) for nudge in self.report.nudges],
            "gaps": format_not_checked([self.report]) + format_lacks([lacks_that_matter(self.run)]),
            "precedents": {number: earlier.get(kind_of(finding)) for number, finding in self.findings},
        }


class Views:
    """The runs that were looked at last."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, str], RunView] = OrderedDict()
        self._lock = threading.Lock()

    def kept(self, store: Store, run_id: str) -> RunView | None:
        with self._lock:
            if view := self._kept.get((store.location, run_id)):
                self._kept.move_to_end((store.location, run_id))
        return view if view and view.version == _version(store, run_id) else None

    def get(self, store: Store, run_id: str) -> RunView:
        """`run_id` must be one that the store lists."""
        if view := self.kept(store, run_id):
            return view
        # Taken before reading, so that what is written meanwhile is not missed.
        version = _version(store, run_id)
        run = store.read(run_id)
        report = _indexed_report(store, run) or check_run(run)
        view = RunView(run, report, version or f"{len(run.events)} {run.alive}")
        if version:
            with self._lock:
                self._kept[store.location, run_id] = view
                while len(self._kept) > 1 and self._is_full():
                    self._kept.popitem(last=False)
        return view

    def _is_full(self) -> bool:
        events = sum(len(view.run.events) for view in self._kept.values())
        return len(self._kept) > _KEPT_RUNS or events > _KEPT_EVENTS


def _version(store: Store, run_id: str) -> str | None:
    """None where only reading the run can tell."""
    if not isinstance(store, FolderStore):
        return None
    path = store.path(run_id)
    return f"{stamp(path)} {is_alive(path)} {fingerprint()[:12]}"


def _indexed_report(store: Store, run: Run) -> Report | None:
    started = run.start.time
    if run.alive or len(run.events) < _MANY_EVENTS:
        return None
    # The store cannot be asked by id, so ask for the few runs that began at this moment.
    since, until = (None, None) if started is None else (started - 0.01, started + 0.01)
    alike = Filter(job=run.start.job, since=since, until=until)
    return next((report for report in store.reports(alike, limit=20) if report.id == run.id), None)
