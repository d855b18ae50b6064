import pytest

from reprise.testing import World
from support.learning import Project, Stream


@pytest.fixture
def stream():
    return Stream()


@pytest.fixture
def world():
    with World() as world:
        yield world
        assert world.violations() == {}


@pytest.fixture
def project(world):
    return Project(world)
