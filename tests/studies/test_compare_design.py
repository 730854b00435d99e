from dataclasses import asdict, dataclass, field, replace

import msgspec
import pytest

from loudly.adapters.smolagents.models import ModelChoice
from loudly.recorder.setup import make_setup
from loudly.settings import Options
from loudly.studies.compare.arms import Arm
from loudly.studies.compare.design import design_of
from loudly.studies.compare.tasks import from_flags


def design(setup=None, answer="7.25", **given):
    arm = Arm(name="a", setup=setup or make_setup("job", None), run_task=print, fingerprint="")
    return design_of([arm], from_flags(["A mango?"], [answer]), **given)


def test_an_option_of_a_later_version_counts_only_once_it_is_used():
    class LaterOptions(Options, frozen=True):
        patience: int = 1

    @dataclass(frozen=True, kw_only=True)
    class LaterChoice(ModelChoice):
        headers: dict = field(default_factory=dict)

    setup, model = make_setup("job", None, repeats=4), ModelChoice(name="m")
    options = msgspec.structs.asdict(setup.options)
    today = design(setup, model=model)
    later = replace(setup, options=LaterOptions(**options))
    assert design(later, model=LaterChoice(**asdict(model)), new_flag=None) == today
    assert design(replace(setup, options=LaterOptions(**options, patience=2)), model=model) != today


@pytest.mark.parametrize(
    "options", [{"repeats": 4}, {"writes": []}, {"stop": False}, {"hashes_only": True}, {"workspace": "w"}]
)
def test_a_changed_option_makes_another_experiment(options):
    assert design(make_setup("job", **{"workspace": None} | options)) != design()


def test_a_changed_answer_model_or_flag_makes_another_experiment():
    models = [ModelChoice(name="m", options=options) for options in ({}, {"temperature": 0})]
    designs = [design(), design(answer="8"), design(max_steps=3), *(design(model=each) for each in models)]
    assert len(set(designs)) == len(designs)


def test_addresses_and_the_order_of_a_set_do_not_count():
    def setup(writes):
        return make_setup("job", None, writes=writes, alerts=[lambda alert: None])

    one, other = setup(set("abcdefgh")), setup(list("abcdefgh"))
    assert design(one) == design(other)
