"""Confinement by the kernel. docs/sandbox.md says what it guards and what it does not.

Every worker imports this package as it starts, so it keeps to modules that load quickly: no pathlib.
"""

from loudly.sandbox.confinement.entry import enter
from loudly.sandbox.confinement.offer import Offer, Unavailable, probe

__all__ = ["Offer", "Unavailable", "enter", "probe"]
