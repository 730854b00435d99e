"""What the sandbox raises in the host."""

from typing import Literal

Kind = Literal["syntax", "runtime", "policy", "limit", "sandbox"]


class CodeError(Exception):
    """A step failed. The message is written for the model.

    `kind` says whose fault it is: the code's (`syntax`, `runtime`), a refusal (`policy`), a passed cap
    (`limit`), or the sandbox's own (`sandbox`). `error_type` names the real exception.
    """

    def __init__(
        self,
        message: str,
        kind: Kind = "sandbox",
        error_type: str | None = None,
        line: int | None = None,
        prints: str = "",
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.error_type = error_type
        self.line = line
        self.prints = prints


class SandboxUnavailable(RuntimeError):
    """This machine cannot confine code, so none was run."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"loudly will not run generated code, since it cannot be confined here: {self.reason}\n"
            "You can use a ToolCallingAgent, which runs no code; or a remote executor, such as "
            'executor_type="docker"; or opt in to no confinement with Sandbox(unconfined=True) or '
            "--unconfined, which the run records. `loudly doctor` shows what this machine offers."
        )


class PreloadFailed(RuntimeError):
    """The modules named in `preload` could not be imported."""


class EndStep(BaseException):
    """Raised by a tool to end the step at this call. Unlike an abort, it keeps what the step has set."""
