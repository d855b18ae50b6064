import pytest

from support.box import Box


@pytest.fixture(params=["bubblewrap", "landlock"])
async def box(request, tmp_path):
    box = Box(tmp_path, request.param)
    yield box
    for sandbox in box.opened:
        await sandbox.aclose()
