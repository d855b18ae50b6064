"""Choosing a back end, and closing it."""

import psutil
import pytest

from reprise.events.errors import RepriseError, UsageError
from reprise.kernel_bridge.sandbox import linux
from reprise.kernel_bridge.sandbox.host import available
from support.box import only_bubblewrap, only_landlock, write


@only_bubblewrap
async def test_the_holder_reaps_orphans_and_takes_all_with_it(box):
    sandbox = await box.open()
    assert box.sh("(sleep 0.01 &); kill -INT 1; kill -9 1; sleep 0.2; grep -l zombie /proc/*/status") == ""
    assert box.sh("(setsid sleep 60 >/dev/null 2>&1 &) # strays") == "1"
    inside = psutil.Process(sandbox.ticket.holder).children()
    await sandbox.aclose()
    assert [process.is_running() for process in inside] == [False, False]


@only_landlock
async def test_auto_falls_back_and_then_refuses(box, monkeypatch):
    box.backend = "auto"
    box.environ["PATH"] = str(write(box.root / "bin/bwrap", "#!/bin/sh\necho no namespaces >&2", 0o755).parent)
    assert await available(box.environ) == {"bubblewrap": "no namespaces", "landlock": ""}
    assert (await box.open()).backend == "landlock"
    monkeypatch.setattr(linux, "landlock_abi", lambda: 0)
    with pytest.raises(RepriseError, match=r"bubblewrap: no namespaces; landlock: is not enabled.*Install bubblewrap"):
        await box.open()


async def test_bad_paths_are_usage_errors(box):
    with pytest.raises(UsageError, match="does not exist"):
        await box.open(allow_write=(str(box.root / "missing"),))
    with pytest.raises(UsageError, match="own state"):
        await box.open(allow_read=(str(box.state),))
