from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

import loudly


def test_a_tag_links_to_the_runs_that_share_it(site):
    for task, user in (("First task", "a&b"), ("Second task", "c")):
        with loudly.AgentTrace(task=task, tags={"user": user, "env": "prod"}) as trace:
            trace.log("answer", text="Done.")

    def text(path):
        with urlopen(site + path) as page:
            return page.read().decode()

    assert 'href="/?tag=user%3Dc"' in text(f"/runs/{trace.run_id}")
    assert 'href="/?tag=user%3Da%26b"' in text("/")
    found = text("/?tag=user%3Da%26b&tag=env&tag=")
    assert "First task" in found
    assert "Second task" not in found
    assert "No run meets" in text("/?tag=user%3Dd")
    with pytest.raises(HTTPError, match="400") as refusal:
        text("/?tag=user%3D")
    refusal.value.close()
