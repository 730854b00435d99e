"""Where a live run is reported: `otlp/` sends its spans, `alerts/` tells of its trips.

Each is imported only when the settings ask for it, since most runs send nothing.
"""

from collections.abc import Callable
from importlib import import_module

from loudly.outlets.subscriber import Subscriber
from loudly.settings import Settings

# By the option that switches it on, the module that holds the outlet's `prepare(settings)`.
_OUTLETS = {"send": "loudly.outlets.otlp.sending", "alerts": "loudly.outlets.alerts.dispatch"}


def prepare(settings: Settings) -> tuple[Callable[[], Subscriber], ...]:
    """For each outlet in use, what makes a run's subscriber. Raises `SettingsError` for a wrong setting."""
    chosen = (module for option, module in _OUTLETS.items() if getattr(settings.outlets, option))
    return tuple(import_module(module).prepare(settings) for module in chosen)
