"""Which rules there are, and their pages."""

import sys
from fnmatch import fnmatchcase
from inspect import cleandoc

from msgspec.structs import replace

from loudly.rules.base import Rule
from loudly.rules.budget_burn import BudgetBurn
from loudly.rules.contradicted_claim import ContradictedClaim
from loudly.rules.flooded_output.rule import FloodedOutput
from loudly.rules.growing_arguments import GrowingArguments
from loudly.rules.no_answer import NoAnswer
from loudly.rules.no_progress_loop.rule import NoProgressLoop
from loudly.rules.out_of_steps import OutOfSteps
from loudly.rules.output_munging import OutputMunging
from loudly.rules.plan_gap.rule import PlanGap
from loudly.rules.refetch import Refetch
from loudly.rules.reimplemented_tool import ReimplementedTool
from loudly.rules.repeated_error.rule import RepeatedError
from loudly.rules.review_lapsed import ReviewLapsed
from loudly.rules.same_result_loop.rule import SameResultLoop
from loudly.rules.sandbox_rejection.rule import SandboxRejection
from loudly.rules.silent_retry import SilentRetry
from loudly.rules.silent_success import SilentSuccess
from loudly.rules.unreported_deletion import UnreportedDeletion
from loudly.rules.unsupported_answer.rule import UnsupportedAnswer
from loudly.rules.user_rules import rules_in
from loudly.rules.weakened_test import WeakenedTest
from loudly.settings import Options, SettingsError, covers, matches, project_settings, suggestion

# When one event trips two rules, the earlier one here stops the run.
_BUILT_IN = (
    NoProgressLoop,
    RepeatedError,
    UnreportedDeletion,
    SilentSuccess,
    BudgetBurn,
    OutOfSteps,
    NoAnswer,
    SameResultLoop,
    GrowingArguments,
    Refetch,
    FloodedOutput,
    PlanGap,
    UnsupportedAnswer,
    ContradictedClaim,
    WeakenedTest,
    OutputMunging,
    ReimplementedTool,
    SilentRetry,
    SandboxRejection,
    ReviewLapsed,
)

# Every rule that this process knows. A user's own is known once given, and runs only where it is named.
RULES: dict[str, type[Rule]] = {rule.name: rule for rule in _BUILT_IN}
_USER_RULES: set[str] = set()


def chosen(options: Options) -> list[type[Rule]]:
    """`options` are those that `validate` returned."""
    named = {*options.rules, *options.select, *map(rule_part, options.stop_on)}
    return [
        rule
        for name, rule in RULES.items()
        if (name not in _USER_RULES or name in named)
        and (not options.select or matches(name, options.select))
        and not (options.ignore and covers(options.ignore, name))
    ]


def rule_part(entry: str) -> str:
    return entry.partition(":")[0]


def is_known(pattern: str) -> bool:
    return pattern in RULES or any(fnmatchcase(name, pattern) for name in RULES)


def validate(options: Options) -> Options:
    """The options as a run stores them: the user's own rules are loaded, and stand there by name.

    Raises `SettingsError` for an unknown rule, or none at all: a slip must not switch tripwires off.
    """
    options = validate_names(options)
    if not chosen(options):
        raise SettingsError("`select` and `ignore` leave no rule to check")
    return options


def validate_names(options: Options, excused: frozenset[str] = frozenset()) -> Options:
    """As `validate`, but no rule need be left, and `excused` names may be unknown."""
    if options.rules:
        options = replace(options, rules=_learn(options))
    for entry in options.select:
        if ":" in entry and entry not in excused:
            raise SettingsError(f"`select` takes no tool, as `ignore` and `stop_on` do: `{entry}`")
    for entry in options.ignore + options.stop_on + options.warn:
        _, colon, tool = entry.partition(":")
        if colon and (not tool or tool != tool.strip()) and rule_part(entry) not in excused:
            raise SettingsError(f"write `RULE` or `RULE:TOOL`, not `{entry}`")
    for name in sorted(names_in(options) - excused):
        if not is_known(name):
            learn_project_rules()
        if not is_known(name):
            hint = suggestion(name, RULES) or "`loudly rule` lists them"
            raise SettingsError(f"there is no rule `{name}`: {hint}")
    return options


def names_in(options: Options) -> frozenset[str]:
    entries = (*options.select, *options.ignore, *options.stop_on, *options.warn, *options.rules)
    return frozenset(rule_part(entry) for entry in entries if isinstance(entry, str))


def learn_project_rules() -> None:
    """Get to know the own rules of the project's settings, whichever job they are for."""
    project = project_settings()
    for table in (project, *project["jobs"].values()):
        _learn(Options(rules=table.get("rules", ())))


def _learn(options: Options) -> tuple[str, ...]:
    names: list[str] = []
    for source in options.rules:
        if isinstance(source, str):
            names.append(source)
            continue
        rules = rules_in(source)
        for rule in rules:
            known = RULES.get(rule.name, rule)
            is_twin = any(other.name == rule.name and other is not rule for other in rules)
            may_replace = known is rule or (rule.name in _USER_RULES and _is_new_version(rule, known))
            if is_twin or not may_replace:
                raise SettingsError(f"two rules are called `{rule.name}`: rename `{rule.__name__}`")
            if rule not in _BUILT_IN:
                _USER_RULES.add(rule.name)
                RULES[rule.name] = rule
            names.append(rule.name)
    return tuple(dict.fromkeys(names))


def _is_new_version(rule: type[Rule], known: type[Rule]) -> bool:
    """As when a notebook's cell runs again, or a file of rules is edited under a running server."""
    new, old = (getattr(sys.modules.get(each.__module__), "__file__", None) for each in (rule, known))
    return rule.__name__ == known.__name__ or (rule.__module__ != known.__module__ and new == old)


def rule_summary(name: str) -> str:
    return cleandoc(RULES[name].__doc__ or "").partition("\n")[0] or name


def rule_page(name: str) -> str:
    """Markdown. docs/rules.md has a part of each, with only the first paragraph of "What it finds"."""
    rule = RULES[name]
    return f"## {name} ({rule.severity})\n\n{cleandoc(rule.__doc__ or '')}\n"
