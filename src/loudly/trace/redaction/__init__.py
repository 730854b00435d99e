"""Takes secrets out of what is stored. See docs/privacy.md."""

from loudly.trace.redaction.redactor import MAX_REMEMBERED, REDACTED, Redactor

__all__ = ["MAX_REMEMBERED", "REDACTED", "Redactor"]
