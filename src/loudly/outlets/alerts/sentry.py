"""An alert as one event, sent through the client that the user set up."""

from typing import Any, cast

from loudly.outlets.alerts.alert import Alert, Undelivered


class Sender:
    """Make it in the run's thread, since the client may be bound to a scope there."""

    def __init__(self) -> None:
        import sentry_sdk

        self._client = sentry_sdk.get_client()

    def __call__(self, alert: Alert) -> None:
        """Only queues the event, for the client's own thread."""
        if not self._client.is_active() or self._client.transport is None:
            raise Undelivered("`sentry_sdk.init` has not been called with a DSN")
        # Without a scope: the user's is neither changed nor sent, as nothing in it was redacted.
        self._client.capture_event(cast(Any, _event(alert)))

    def flush(self, seconds: float) -> None:
        self._client.flush(seconds)


def _event(alert: Alert) -> dict[str, Any]:
    finding = alert.finding
    crumbs = [
        {
            "category": "loudly.step",
            "level": "error" if step.status == "error" else "info",
            "message": step.code or ", ".join(step.tools),
            "data": {"step": step.number, "tools": list(step.tools), "error": step.error},
        }
        for step in alert.steps
    ]
    tags = {"job": alert.job, "rule": finding.rule, "tool": finding.tool, "run_id": alert.run_id}
    tags |= {f"tag.{key}": value or "true" for key, value in alert.tags.items()}
    return {
        "message": str(alert),
        "level": finding.severity,
        "logger": "loudly",
        "fingerprint": ["loudly", alert.job, finding.rule, finding.tool or ""],
        "tags": {f"loudly.{name}": value for name, value in tags.items() if value},
        "contexts": {"loudly": {"help": finding.help, "path": str(alert.path), "held_back": alert.held_back}},
        "breadcrumbs": {"values": crumbs},
        # Keeps `attach_stacktrace` from adding frames, and their local variables.
        "threads": {"values": []},
    }
