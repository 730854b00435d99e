"""What the buttons of a review do. Each first keeps what the page holds."""

from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from loudly.settings import SettingsError
from loudly.studies import writeups
from loudly.studies.review.draft import Draft, parsed
from loudly.studies.review.verdict import VERDICTS, WHOLE_RUN
from loudly.studies.review.writeup import writeup_of
from loudly.trace.errors import Unreadable
from loudly.trace.report import Report
from loudly.trace.run import Run
from loudly.web.pages import page
from loudly.web.review.answer import judged_afresh, judgement_key
from loudly.web.review.keeping import Sent, keep
from loudly.web.review.page import ended_run, review_page, step_named
from loudly.web.review.reviewer import Reviewer, is_key
from loudly.web.templating import url

# What the page's script sends while the reviewer types. It is answered in plain text.
_AUTOSAVE = "keep"


class _Refused(Exception):
    """The page is shown again with this message, and all that was typed."""


async def submit(request: Request) -> Response:
    if not request.headers.get("content-type", "").lower().startswith("application/x-www-form-urlencoded"):
        raise HTTPException(415, "A review is sent as a URL-encoded form.")
    # The guard has capped its size.
    body = await request.body()
    fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
    form = {name: value.replace("\r\n", "\n").strip() for name, value in fields}
    return await run_in_threadpool(_submitted, request, form)


def discard(request: Request) -> Response:
    if not is_key(key := request.path_params["key"]):
        raise HTTPException(404, "There is no such draft.")
    with Reviewer(request).drafts.editing(key) as edit:
        if (draft := parsed(key, edit.read())) and not draft.saved_as:
            edit.delete()
    return RedirectResponse(url("reviews"), 303)


def _submitted(request: Request, form: dict[str, str]) -> Response:
    reviewer = Reviewer(request)
    try:
        run, report = ended_run(request)
        step = step_named(form.get("step", ""), run)
        if step is None:
            raise HTTPException(400, "The form names no step of this run.")
        draft, warning = keep(Sent.of(form, run, report, step), run, reviewer)
    except HTTPException as error:
        return _not_kept(request, form, error.detail, error.status_code)
    except (SettingsError, Unreadable) as error:
        return _not_kept(request, form, str(error), 503)
    if form.get("go") == _AUTOSAVE:
        return PlainTextResponse(warning, 422 if warning else 200)
    if draft.saved_as:
        return RedirectResponse(url("reviews", draft.saved_as, saved="before"), 303)
    if not warning:
        try:
            return RedirectResponse(_Review(run, report, reviewer, draft).press(form, step), 303)
        except (_Refused, SettingsError, Unreadable, OSError) as error:
            warning = str(error)
    return review_page(request, run, report, reviewer, draft, step, warning)


def _not_kept(request: Request, form: dict[str, str], cause: str, status: int) -> Response:
    """Hands the form back, on a page that needs neither the store nor the settings."""
    if form.get("go") == _AUTOSAVE:
        return PlainTextResponse(cause, status)
    return page(request, "review_not_kept.html", status, form=form, cause=cause)


@dataclass
class _Review:
    run: Run
    report: Report
    reviewer: Reviewer
    draft: Draft

    def press(self, form: dict[str, str], step: int) -> str:
        """Does what the button says, and returns the address to show next."""
        button = form.get("go", str(step))
        if button == "enter":
            # Without the script, Enter on a false alarm's box comes here too.
            button = "save" if step == WHOLE_RUN and form.get("verdict") else "jump"
        if button == "save":
            return self._save()
        if button == "judge":
            self._judge()
            button = str(step)
        elif button == "jump":
            button = form.get("jump") or str(step)
        target, steps = step_named(button, self.run), self.run.steps
        if target is None:
            has = f"Its steps are {min(steps)} to {max(steps)}." if steps else "It has none."
            raise _Refused(f"The run has no such step. {has}")
        # A reviewer's own address names no draft, so that whoever is sent it starts their own.
        is_own = self.draft.key == self.reviewer.own_draft(self.run).key
        return url("runs", self.run.id, "review", step=target, draft=None if is_own else self.draft.key)

    def _judge(self) -> None:
        task, judgement = judged_afresh(self.run, self.draft)
        if task and judgement:
            with self.reviewer.drafts.editing(self.draft.key) as edit:
                draft = parsed(self.draft.key, edit.read()) or self.draft
                draft.judged[judgement_key(task, self.run)] = judgement
                draft.write(edit)

    def _save(self) -> str:
        opinion = self.draft.opinion(self.report)
        if opinion.verdict not in VERDICTS:
            raise _Refused("Choose a verdict.")
        if not opinion.author:
            raise _Refused("Give your name as the author.")
        # The user's function may be slow, so it runs before the draft is locked.
        task, judgement = judged_afresh(self.run, self.draft)
        writeup = writeup_of(self.run, self.report, task, judgement, opinion, datetime.now(UTC))
        with self.reviewer.drafts.editing(self.draft.key) as edit:
            draft = parsed(self.draft.key, edit.read()) or self.draft
            if draft.saved_as and draft.saved_entries.get(WHOLE_RUN) == self.draft.at(WHOLE_RUN).digest:
                return url("reviews", draft.saved_as, saved="before")
            if draft.entries != self.draft.entries:
                raise _Refused("Another tab or browser changed this draft just now, so it was not saved.")
            # In this order, a kill leaves the draft, or the draft and its write-up, but never neither.
            draft.close(writeups.save(writeup).stem, edit)
        return url("reviews", draft.saved_as, saved="now")


routes: list[Route] = [
    Route("/runs/{id}/review", submit, methods=["POST"]),
    Route("/reviews/drafts/{key}/discard", discard, methods=["POST"]),
]
