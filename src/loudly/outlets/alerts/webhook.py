"""An alert as one JSON POST. The URL is a secret, so no message may quote it."""

import html
import json
import re
from dataclasses import asdict

import msgspec

from loudly.outlets.alerts.alert import Alert, Undelivered
from loudly.outlets.post import posted

_TIMEOUT_SECONDS = 10
# Where chat programs find a mention, a channel, an address or a Markdown link.
_LIVE = re.compile(r"(?P<number>[0-9]+(?:[.:][0-9]+)*)|[@#~\]]|[.:](?=\S)")


def send(url: str, alert: Alert) -> None:
    body = {
        "text": inert(f"loudly: {alert}"),
        "job": alert.job,
        "tags": alert.tags,
        "run_id": alert.run_id,
        "path": str(alert.path),
        "finding": msgspec.to_builtins(alert.finding),
        "steps": [asdict(step) for step in alert.steps],
        "held_back": alert.held_back,
        "cost": alert.cost,
    }
    headers = {"content-type": "application/json"}
    try:
        with posted(url, json.dumps(body).encode(), headers, _TIMEOUT_SECONDS) as answer:
            status = answer.status
    except OSError as error:
        cause = getattr(error, "reason", error)
        raise Undelivered(f"it could not be reached ({type(cause).__name__})") from None
    if not 200 <= status < 300:
        raise Undelivered(f"it answered {status}")


def inert(text: str) -> str:
    """Reads the same in a chat, but mentions no one and links to nothing."""
    return html.escape(_LIVE.sub(_defused, text), quote=False)


def _defused(found: re.Match[str]) -> str:
    # Four numbers with dots between them may be an IP address.
    if found["number"] and found[0].count(".") < 3:
        return found[0]
    return re.sub("[^0-9]", "\\g<0>\N{ZERO WIDTH SPACE}", found[0])
