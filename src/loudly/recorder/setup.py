"""What `watch` and `AgentTrace` are told, checked once, before any run."""

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from loudly import outlets, settings
from loudly.outlets.subscriber import Subscriber
from loudly.rules.registry import validate
from loudly.trace.cost.bill import no_price, rates_for


@dataclass(frozen=True)
class Setup:
    job: str
    options: settings.Options
    privacy: settings.Privacy
    workspace: Path | None
    outlets: settings.Outlets
    # Each makes one subscriber for each run.
    subscribers: tuple[Callable[[], Subscriber], ...] = field(default=(), compare=False)
    tags: dict[str, str] = field(default_factory=dict)

    def require_price(self, model: str | None) -> None:
        """Refuses a model on which `max_cost` could not be held, before it is called."""
        options = self.options
        if options.max_cost is not None and options.stop and model and not rates_for(model, options.prices):
            reason, help = no_price(model)
            raise settings.SettingsError(f"`max_cost` cannot be held, since {reason}: {help}")

    def keywords(self) -> dict[str, Any]:
        """The options again, as `watch` and `AgentTrace` take them."""
        return asdict(self.options) | asdict(self.privacy) | asdict(self.outlets) | {"tags": self.tags}


def make_setup(job: str | None, workspace: str | os.PathLike[str] | None = None, **given: Any) -> Setup:
    job = str(job or _script_name())
    loaded = settings.load(given, job=job)
    options, subscribers = validate(loaded.options), outlets.prepare(loaded)
    if given.get("alert_on") and not loaded.outlets.alerts:
        raise settings.SettingsError('`alert_on` needs somewhere to alert, such as alerts=["logging"]')
    folder = settings.writable_folder(workspace)
    return Setup(job, options, loaded.privacy, folder, loaded.outlets, subscribers, loaded.labels.tags)


def without_options(given: Mapping[str, Any], reasons: Mapping[str, str]) -> dict[str, Any]:
    """For a kind of run to which some options cannot apply, each with the reason why not.

    A keyword that asks for one is refused. The settings files serve all kinds, so theirs is set aside.
    """
    defaults = {name: getattr(settings.Options(), name) for name in reasons}
    for name, reason in reasons.items():
        if given.get(name) not in (None, defaults[name]):
            raise settings.SettingsError(f"`{name}={given[name]!r}` cannot apply here: {reason}")
    return {**given, **defaults}


def _script_name() -> str:
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    if not file:
        return "interactive"
    script = Path(file)
    return script.parent.name if script.stem == "__main__" else script.stem
