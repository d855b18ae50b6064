"""Today's command, daemon and kernel on what a release recorded. tests/formats has the cases in process."""

import shutil

import pytest

from support import histories


@pytest.mark.parametrize("release", histories.RELEASES, ids=lambda release: release.name)
def test_an_old_home_verifies_goes_on_and_runs_again(user, release):
    old = histories.move_in(release, user.folder)
    shutil.move(old.folder, user.home.folder)
    assert "FAIL" not in user("doctor", "--verify").stdout
    assert "ok: 2 cell(s) ran again" in user("replay", release / "killed.zip", "--execute").stdout

    # The strict server refuses thinking whose signature does not fit every byte before it.
    user("run", "--resume", "anthropic", "are you there?")
    (request,) = user.api.requests
    assert request.step == 4 and "are you there?" in request.last_text

    # This session has its script in its settings, and its variables in the old store.
    user("run", "--resume", "gated", "DO:rewrite")
    assert user.events("gated", "cell_finished")[-1]["data"]["output"].strip() == "3"
    assert "ok: 5 cell(s) ran again" in user("replay", "gated", "--execute").stdout
