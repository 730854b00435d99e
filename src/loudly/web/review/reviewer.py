"""Whose draft a request is about. There are no accounts, so a cookie tells one reviewer from another."""

import re
import secrets
from contextlib import suppress
from itertools import count

from starlette.requests import Request
from starlette.responses import Response

from loudly.store.drafts import Drafts
from loudly.store.keys import digest
from loudly.studies.review.draft import Draft, parsed
from loudly.trace.errors import Unreadable
from loudly.trace.run import Run

_COOKIE = "loudly-reviewer"
# The longest that browsers allow. Each page of a review starts it anew.
_COOKIE_SECONDS = 400 * 24 * 3600


class Reviewer:
    def __init__(self, request: Request) -> None:
        sent = request.cookies.get(_COOKIE, "")
        self._cookie = sent if re.fullmatch("[0-9a-f]{32}", sent) else secrets.token_hex(16)
        self.id = digest(self._cookie)
        self.drafts: Drafts = request.app.state.drafts

    def remembered(self, response: Response) -> Response:
        response.set_cookie(_COOKIE, self._cookie, _COOKIE_SECONDS, httponly=True)
        return response

    def blank(self, key: str, run: Run) -> Draft:
        return Draft(key=key, run=run.id, job=run.start.job, reviewer=self.id)

    def own_draft(self, run: Run) -> Draft:
        """Its key is worked out, so that tabs and servers agree on it before anything is stored."""
        turns = count()
        while True:
            key = digest(f"{self._cookie} {next(turns)} {run.id}") + self.id
            body = self.drafts.get(key)
            # A damaged one is left as it is, and /reviews names it.
            with suppress(Unreadable):
                draft = parsed(key, body) or self.blank(key, run)
                if not draft.saved_as:
                    return draft

    def named_draft(self, key: str) -> Draft | None:
        return parsed(key, self.drafts.get(key)) if is_key(key) else None


def is_key(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", text))
