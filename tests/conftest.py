import functools
import os

import hypothesis
import pytest
import trio

from reprise.kernel_bridge.sandbox.host import available

pytest.register_assert_rewrite("support.user")

from support.user import User  # noqa: E402


@pytest.fixture
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("u").resolve())
    try:
        yield user
    finally:
        user.close()
    user.verify()


hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@functools.cache
def backends():
    return trio.run(available, os.environ)


def pytest_runtest_setup(item):
    """A test that has a sandbox back end among its parameters is skipped on a machine that lacks it."""
    for value in item.callspec.params.values() if hasattr(item, "callspec") else ():
        if value in ("bubblewrap", "landlock") and (reason := backends().get(value, "is for Linux")):
            pytest.skip(f"{value}: {reason}")
