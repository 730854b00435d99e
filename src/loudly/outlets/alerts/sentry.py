"""An alert as one event, sent through the client that the user set up."""

from typing import Any, cast

from loudly.outlets.alerts.alert import Alert, Undelivered


class Sender:
    """Make it in the run's thread, since the client may be bound to a scope there."""

    def __init__(self, *, from_environment: bool = False) -> None:
        """`from_environment` is for a server, which runs no code of the user's that could set a client up."""
        import sentry_sdk

        self._client = sentry_sdk.get_client()
        self._lack = "`sentry_sdk.init` has not been called with a DSN"
        if from_environment and not self._client.is_active():
            # Without integrations, it sends nothing but alerts.
            self._client = sentry_sdk.Client(default_integrations=False, auto_session_tracking=False)
            self._lack = "SENTRY_DSN is not set"

    def __call__(self, alert: Alert) -> None:
        """Only queues the event, for the client's own thread."""
        if not self._client.is_active() or self._client.transport is None:
            raise Undelivered(self._lack)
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
