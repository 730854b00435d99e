import pytest
from story import Story


def help_after(*errors):
    story = Story()
    for n, error in enumerate(errors):
        story.step(f"x = {n}").end(str(n), error=error)
    [finding] = story.answer("Done.", made_up=True).findings("out-of-steps")
    return finding.help


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ([None, None, "KeyError: 'a'"], "Raise `max_steps` only if"),
        ([None, "KeyError: 'a'", "ValueError: b"], "2 of 3 steps failed"),
        (["Error in code parsing:\nYour code snippet is invalid"] * 2, "2 of 2 replies held no action"),
    ],
)
def test_the_help_says_what_used_up_the_steps(errors, words):
    assert words in help_after(*errors)


def test_a_reported_loop_is_named_as_the_cause():
    story = Story()
    for _ in range(8):
        story.step().call("save", "Error: disk full", text="a").end("Error: disk full")
    [finding] = story.answer("Done.", made_up=True).findings("out-of-steps")
    assert "A loop used up steps" in finding.help
