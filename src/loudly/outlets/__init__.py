"""Where a live run is reported: `otlp/` sends its spans, `alerts/` tells of its trips.

Each is imported only when the settings ask for it, since most runs send nothing.
"""

from collections.abc import Callable
from hashlib import blake2b
from importlib import import_module

from loudly.outlets.subscriber import Subscriber
from loudly.settings import Outlets, Settings

# By the option that switches it on, the module that holds the outlet's `prepare(settings)`.
_OUTLETS = {"send": "loudly.outlets.otlp.sending", "alerts": "loudly.outlets.alerts.dispatch"}


def prepare(settings: Settings) -> tuple[Callable[[], Subscriber], ...]:
    """For each outlet in use, what makes a run's subscriber. Raises `SettingsError` for a wrong setting."""
    chosen = (module for option, module in _OUTLETS.items() if getattr(settings.outlets, option))
    return tuple(import_module(module).prepare(settings) for module in chosen)


def alert_fields(outlets: Outlets, run_id: str) -> dict[str, tuple[str, ...]]:
    """For a run's first event, so that a server which receives the run does not repeat its alerts."""
    digests = tuple(destination_digest(each, run_id) for each in outlets.alerts if isinstance(each, str))
    return {"alerts": digests, "alert_on": outlets.alert_on} if digests else {}


def destination_digest(destination: str, run_id: str) -> str:
    """Short, and different for each run, since a webhook's URL is a secret."""
    return blake2b(ascii((run_id, destination)).encode(), digest_size=4).hexdigest()
