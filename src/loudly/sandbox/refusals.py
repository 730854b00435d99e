"""Errors that are the sandbox's doing, and not the code's or a tool's. Each carries its kind and advice."""

REFUSED = "The sandbox refused this."

_MAX_CAUSES = 6


def blamed(error: Exception, kind: str, advice: str) -> Exception:
    vars(error)["_sandbox_blame"] = kind, advice
    return error


def refusal(error: Exception, advice: str) -> Exception:
    return blamed(error, "policy", f"{REFUSED} {advice}")


def too_large(text: str, advice: str) -> Exception:
    limit = "The code reached the limit on what can cross between the sandbox and its tools."
    return blamed(ValueError(text), "limit", f"{limit} {advice}")


def blame_on(error: BaseException | None) -> tuple[str, str] | None:
    """The kind and advice that `blamed` gave this error, or one that a library raised it from."""
    for _ in range(_MAX_CAUSES):
        if error is not None and "_sandbox_blame" not in vars(error):
            error = error.__cause__
    return None if error is None else vars(error).get("_sandbox_blame")
