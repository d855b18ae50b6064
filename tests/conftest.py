import hypothesis
import pytest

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
