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
def unusable_backends():
    return {name for name in ("bubblewrap", "landlock") if trio.run(available, os.environ).get(name) != ""}


def pytest_runtest_setup(item):
    """A test of one sandbox back end is skipped on a machine that lacks it."""
    given = getattr(item, "callspec", None) and [
        value for value in item.callspec.params.values() if isinstance(value, str)
    ]
    for backend in unusable_backends().intersection(given or ()):
        pytest.skip(f"needs {backend}")
