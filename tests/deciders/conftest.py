import pytest

from reprise.actors.travel.replay import SessionReplayer
from support.deciding import Story
from support.rewording import other_wording


@pytest.fixture
def given(monkeypatch):
    """Makes a `Story`. After the test, and while its patches still hold, each must replay with all its wording changed."""
    stories = []

    def make(**config):
        stories.append(Story(**config))
        return stories[-1]

    yield make
    with other_wording():
        for story in stories:
            divergence = SessionReplayer(None, story.records).run()
            assert divergence is None, str(divergence)
