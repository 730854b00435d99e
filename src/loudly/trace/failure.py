"""Whether a tool that did not raise has failed all the same, going by what it returned.

An exit code or an error flag decides before wording does. Only the start of a text and the top level of a
mapping or an object count. Further in, an error is content.
"""

import re
from typing import NamedTuple

from loudly.trace.patterns import lazy_pattern
from loudly.trace.result_fields import Fields, fields_in, fields_of
from loudly.values.tags import Opaque

# A report of failure is short. A longer text is parsed only for an exit code or a flag near one of its ends.
_MAX_REPORT = 20_000
_MAX_PARSED = 1_000_000
_HEAD = 300

_OPENING = lazy_pattern(
    r"""
    [\s*❌⚠\ufe0f\ufeff]*+
    (?: Traceback\ \(most\ recent\ call\ last\)
      | (?=[\w.]++[:(]) (?:\w++\.)*+ [A-Z]\w*(?:Error|Exception) (?: :(?!:) | \(['"] )
      | (?i:
          # Only what can fail, since "Standard error: 0.3" and "Common error: ..." are content.
          # The lookahead spares most texts the list.
          (?: (?=[\w/]++\ (?:[\w/]++\ )?[ef])
              (?: tool|api|https?|fatal|internal|unexpected|unknown|server|client|connection|validation
                | network|sql|sqlite3?|mysql|postgres(?:ql)?|database|db|query|graphql|json|parse|parsing
                | syntax|runtime|execution|command|request|timeout|permission|auth|authentication
                | authorization|file|i/?o|os|ssl|smtp|search|upload|download|write|save )\ ){0,2}
          (?:error|exception|fatal|failed|failure) \**
          (?: \ ?[:!](?!:) | \ [-\u2013\u2014]\ | \.?\s*\Z
            | \ \(?[45]\d\d\)?(?::|\ -\ |\s*\Z) | \ code:\ [1-9] )
        | \[(?:error|fatal|failed)\](?!\() | <(?:tool_use_)?error>
        | an\ (?:unexpected\ )?(?:error|exception)\ (?:has\ )?occurred (?: [:.!] | \ while\  | \s*\Z )
        )
      | Error\ (?:while|when|during|(?:execut|call|fetch|read|writ|sav|load|open|connect|runn|pars)ing)\b
        [^:\n]{0,200}+ :
      | Failed\ to\ [a-z]
    )
    """,
    re.VERBOSE,
)
# "Error: none" and "Failed: 0" are fields of a report that all is well.
_NOTHING = lazy_pattern(
    r"\s*+(?:none|null|nil|false|no errors?|n/a|0(?:\.\d+)?%?)[ \t.]*+(?:[,;\r\n]|\Z)", re.I
)
_NO_ERROR = frozenset({"", "none", "null", "nil", "false", "no", "ok", "success", "no error", "n/a", "0"})
_FAILED_STATUS = frozenset({"error", "failed", "failure", "fail"})
_EXIT_LINE = lazy_pattern(r"exit[ _]?(?:code|status):? ?(-?\d{1,3})[ \t\r]*+(?:\n|\Z)", re.I)
_CODE_OR_FLAG = r"(?:is_?error|(?:exit|return|status)_?code|exit_?status)"
_FIRM_KEY = lazy_pattern(rf"""{_CODE_OR_FLAG}["'=]""", re.I)
_VERDICT_KEY = lazy_pattern(rf"""["'](?:errors?|ok|success|status|code|rc|{_CODE_OR_FLAG})["']""", re.I)
# A level, and then what only a logger writes: its name, a time, or further lines with a level.
_LOG_LINE = lazy_pattern(
    r"""
    \s*+ \[? (?:ERROR|FATAL|(?<=\[)(?:error|fatal)) \]?
    (?: :[A-Za-z_][\w.]*+:(?!//)
      | [-:\ \[]++ (?: \d{4}[-/]\d\d[-/]\d\d | \d\d:\d\d:\d\d )
      | .*? \n\[?(?:INFO|DEBUG|WARN|WARNING)\b )
    """,
    re.VERBOSE | re.DOTALL,
)
_LOG_READER = lazy_pattern(
    r"(?i:(?:read|get|tail|fetch|show|view|search|grep|query)\w*?)(?:_l|L)og(?![a-z])|(?:\b|_)logs\b"
)
_LOG_ENTRY = lazy_pattern(r"\s*+(?:\[?(?:ERROR|FATAL)\b|Traceback )")

_ENVELOPE = frozenset({"status", "message", "msg", "reason", "detail", "details", "code", "data", "result"})
_EXIT_CODES = ("exitcode", "returncode", "exitstatus")
_OUTPUTS = ("stdout", "stderr", "output", "out", "err", "error", "content", "text", "result", "message")
_COMMAND = _ENVELOPE.union(
    _EXIT_CODES,
    _OUTPUTS,
    ("ok", "success", "iserror", "args", "cmd", "command", "cwd", "duration", "durationms"),
)
# These name a thing that was looked up, whose code is then data.
_RECORD = frozenset({"id", "name", "job", "jobid", "jobname", "runid", "buildid", "container", "pod"})
_BODIES = frozenset({"body", "text", "content", "json", "data", "message", "detail", "reason"})
_RESPONSE = _ENVELOPE | _BODIES | {"statuscode", "statustext", "url", "method", "elapsed", "contenttype"}
_PLAIN = frozenset({type(None), bool, int, float, bytes, list, tuple, set})


class Verdict(NamedTuple):
    ok: bool
    exit_code: int | None = None


_OK, _FAILED = Verdict(True), Verdict(False)


def judge(result: object, tool: str = "") -> Verdict:
    """Never raises."""
    kind = type(result)
    try:
        if issubclass(kind, str):
            return _judge_text(result, tool)  # type: ignore[arg-type]
        if kind in _PLAIN:
            return _OK
        if type(result) is Opaque:
            return _judge_text(result.text, tool)
        return _FAILED if issubclass(kind, BaseException) else _judge_fields(fields_of(result))
    except Exception:
        return _OK


def reports_failure(value: object) -> bool:
    return not judge(value).ok


def command_succeeded(exit_code: int, output: object) -> bool:
    """A silent 1 is how grep, test and their kind say "no", which is an answer and no failure."""
    return exit_code == 0 or (exit_code == 1 and isinstance(output, str | bytes) and not output.strip())


def _judge_text(text: str, tool: str) -> Verdict:
    if opening := _OPENING.match(text, 0, _HEAD):
        is_log = _LOG_LINE.match(text, 0, _HEAD) or (_LOG_ENTRY.match(text) and _LOG_READER.search(tool))
        return _OK if is_log or _NOTHING.match(text, opening.end(), _HEAD) else _FAILED
    head = text[:_HEAD].lstrip()
    if head.startswith(("E", "e")) and (line := _EXIT_LINE.match(text)):
        return Verdict(command_succeeded(int(line[1]), text[line.end() :]), int(line[1]))
    if not (head.startswith(("{", "<Response")) or "=" in head) or len(text) > _MAX_PARSED:
        return _OK
    if len(text) > _MAX_REPORT:
        if not _FIRM_KEY.search(head + text[-_HEAD:]):
            return _OK
    elif head.startswith("{") and not _VERDICT_KEY.search(text):
        return _OK
    return _judge_fields(fields_in(text))


def _judge_fields(fields: Fields) -> Verdict:
    flag = _flag(fields)
    code = _own_exit_code(fields)
    if code is None:
        return _OK if (flag if flag is not None else not _fails(fields)) else _FAILED
    # Output that was not captured is unknown, which is not silent.
    outputs = [fields[key] for key in _OUTPUTS if fields.get(key) is not None] or [None]
    return Verdict(flag is not False and all(command_succeeded(code, each) for each in outputs), code)


def _flag(fields: Fields) -> bool | None:
    """Whether the result says outright that the call succeeded."""
    if fields.get("iserror") is True:
        return False
    for key in ("ok", "success"):
        if type(flag := fields.get(key)) is bool:
            return flag
    return True if fields.get("iserror") is False else None


def _own_exit_code(fields: Fields) -> int | None:
    """That of a command which this call ran, and not of a job that it looked up."""
    has_streams = "stdout" in fields or "stderr" in fields
    for key in (*_EXIT_CODES, "code", "rc", "status") if has_streams else _EXIT_CODES:
        if type(code := fields.get(key)) is int and (key in _EXIT_CODES or code < 200):
            has_output = has_streams or "output" in fields
            is_own = fields.keys() <= _COMMAND or (has_output and _RECORD.isdisjoint(fields))
            return code if is_own else None
    return None


def _fails(fields: Fields) -> bool:
    status = fields.get("statuscode", fields.get("status"))
    # A response has headers or a body. A link checker's row has neither, and an access log's has more.
    if isinstance(status, int) and 400 <= status < 600:
        is_whole = "headers" in fields and _RECORD.isdisjoint(fields)
        if is_whole or (fields.keys() <= _RESPONSE and not _BODIES.isdisjoint(fields)):
            return True
    status = fields.get("status")
    status = status.lower() if isinstance(status, str) else None
    is_log_entry = "level" in fields and not fields.keys().isdisjoint(("time", "timestamp", "ts", "logger"))
    if status in ("ok", "success") or is_log_entry:
        return False
    # Beside other fields, "failed" speaks of a job or a payment that was looked up.
    if status == "error" or (status in _FAILED_STATUS and fields.keys() <= _ENVELOPE):
        return True
    if _is_error(fields.get("error")):
        return True
    return (
        "errors" in fields
        and fields.keys() <= _ENVELOPE | {"errors"}
        and not fields.get("data")
        and _is_error(fields["errors"])
    )


def _is_error(value: object) -> bool:
    if isinstance(value, str):
        return value[:_HEAD].strip().lower() not in _NO_ERROR
    if isinstance(value, dict):
        return any(value.values()) and value.get("code") not in (0, "0")
    # A number under "error" is as often a measurement as a code.
    return value is True or isinstance(value, BaseException) or (isinstance(value, list) and bool(value))
