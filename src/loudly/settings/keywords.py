"""The options as keywords, for every function that starts runs: `watch`, `AgentTrace`."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict, TypeVar, cast, get_args

from loudly.settings.names import suggestion

F = TypeVar("F", bound=Callable[..., Any])

_Names = Sequence[str] | None
_Path = str | os.PathLike[str]


class RunOptions(TypedDict, total=False):
    """Each keyword with its help. `None` leaves it to the settings files; options.py has the defaults."""

    repeats: Annotated[
        int | Mapping[str, int] | None,
        'How many repeats make a loop. Also by tool name or glob: `{"*": 3, "click": 10}`.',
    ]
    max_tokens: Annotated[int | None, "The cap on tokens. Cached tokens, planning and managed agents count."]
    max_seconds: Annotated[float | None, "The cap on time. It holds even while a call hangs."]
    max_cost: Annotated[float | None, "The cap on cost in US dollars, counted like `max_tokens`."]
    prices: Annotated[
        Mapping[str, Mapping[str, float]] | None,
        "Dollars per million tokens, by model or glob: `input`, `output`, `cached` and `cache_written`.",
    ]
    writes: Annotated[
        _Names, "Names or globs of the tools that save, send or change something. By default guessed."
    ]
    expect_write: Annotated[bool | None, "The job is not done until a write has succeeded."]
    polls: Annotated[_Names, "Names or globs of the tools that are meant to be called repeatedly."]
    workspace: Annotated[_Path | None, "A folder whose changes are recorded. Sandboxed code works in it."]
    stop: Annotated[bool | None, "False records and warns, but never stops."]
    select: Annotated[_Names, "Use only these rules."]
    ignore: Annotated[_Names, "Rules to leave out, as `RULE` or `RULE:TOOL`. Both may be globs."]
    stop_on: Annotated[_Names, "Rules whose warnings become errors and stop the run, written as in `ignore`."]
    warn: Annotated[_Names, "Rules whose errors become warnings, written as in `ignore`. Not budgets."]
    nudges: Annotated[int | None, "How often the model is warned before a run is stopped. Not for budgets."]
    on_stop: Annotated[
        Literal["raise", "answer"] | None, 'With "answer", a stopped run returns its best answer so far.'
    ]
    stop_scope: Annotated[Literal["run", "agent"] | None, 'With "agent", a managed agent is stopped alone.']
    rules: Annotated[
        Sequence[type | _Path] | None,
        "Your own rules: subclasses of `loudly.Rule`, or Python files that hold some.",
    ]
    tags: Annotated[Mapping[str, object] | None, "Names and values to find a run by."]
    redact: Annotated[_Names, "Regular expressions for further secrets."]
    hashes_only: Annotated[bool | None, "Store hashes and figures, but no content."]
    send: Annotated[
        str | bool | None,
        "Also send each run to this OTLP address. True takes it from OpenTelemetry's variables.",
    ]
    alerts: Annotated[
        Sequence[str | Callable[[Any], object]] | None,
        """Where to report a stop: "logging", "sentry", a webhook's URL, or a function.""",
    ]
    alert_on: Annotated[_Names, "Further rules whose findings alert, written as in `ignore`."]


def takes_run_options(function: F) -> F:
    """Spells out `**options: Unpack[RunOptions]` for `help` and `inspect`, and refuses other keywords.

    The function's docstring must end with its `Args:` section.
    """
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    lines = [inspect.cleandoc(function.__doc__ or "")]
    for name, annotated in RunOptions.__annotations__.items():
        kind, text = get_args(annotated)
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        )
        lines.append(f"    {name}: {text}")
    known = {each.name for each in parameters}

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in known:
                message = f"{function.__qualname__}() got an unexpected keyword argument {name!r}"
                raise TypeError(f"{message}: {hint}" if (hint := suggestion(name, known)) else message)
        return function(*args, **keywords)

    checked.__doc__ = "\n".join(lines)
    checked.__annotations__ = {
        each.name: each.annotation for each in parameters if each.annotation is not each.empty
    } | {"return": signature.return_annotation}
    checked.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return cast(F, checked)
