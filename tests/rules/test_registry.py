import pytest
from story import Story

from loudly.rules.base import Rule
from loudly.rules.registry import RULES, rule_page, validate
from loudly.rules.stored_run import check_run
from loudly.settings import Options, SettingsError


@pytest.mark.parametrize("name", RULES)
def test_every_rule_has_a_whole_page(name):
    assert rule_page(name).count("\n### ") >= 5


def test_select_and_ignore():
    def rules(**options):
        return [rule for rule, _ in Story(max_tokens=1, **options).step().answer("7", made_up=True).rules()]

    assert rules() == ["budget-burn", "out-of-steps"]
    assert rules(select=["out-of-steps"]) == rules(ignore=["budget-burn"]) == ["out-of-steps"]


def test_a_rule_that_crashes_is_reported_and_the_others_go_on(monkeypatch):
    class Broken(Rule):
        name = "broken"

        def on_model(self, event):
            raise KeyError("oops")

    monkeypatch.setitem(RULES, "broken", Broken)
    report = check_run(Story().step().answer("7", made_up=True).build.finish())
    assert [finding.rule for finding in report.findings] == ["out-of-steps"]
    assert [gap.rule for gap in report.not_checked if "oops" in gap.reason] == ["broken"]


def test_a_crash_in_what_all_rules_rest_on_is_reported(monkeypatch):
    monkeypatch.setattr("loudly.rules.analysis.progress.Progress.see_result", lambda *_: 1 / 0)
    report = check_run(Story().step().call("search", "3").answer("7").build.finish())
    assert [gap.rule for gap in report.not_checked if "ZeroDivisionError" in gap.reason] == ["*"]


@pytest.mark.parametrize(
    "options", [Options(ignore=tuple(RULES)), Options(select=("budget-burn",), ignore=("budget-burn",))]
)
def test_options_that_leave_no_rule_are_refused(options):
    with pytest.raises(SettingsError, match="no rule to check"):
        validate(options)
