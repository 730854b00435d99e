"""The path under which `Sources` was released. It lives in `loudly.checking.sources`."""

from loudly.checking.sources import EmptyStore, Found, Skipped, Sources, check

__all__ = ["EmptyStore", "Found", "Skipped", "Sources", "check"]
