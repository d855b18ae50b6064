import sys

import psutil
import pytest
from click.testing import CliRunner

from reprise.events.messages.control import WantSecrets
from reprise.events.messages.journal import Watch
from reprise.tools.bench import crash, soak
from reprise.tools.bench.rig import open_rig
from reprise.tools.client.connection import Client
from support.user import until

pytestmark = pytest.mark.slow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def test_a_few_kills_lose_nothing():
    result = CliRunner().invoke(crash.crash, ["--kills", "6", "--seed", "1"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert result.output.startswith("6 kills") and "back in" in result.output


def test_a_cell_that_ran_twice_is_reported(monkeypatch):
    monkeypatch.setattr(crash, "WORK", ("open('marks', 'a').write('cell{mark}\\n')",))
    result = CliRunner().invoke(crash.crash, ["--kills", "1"], catch_exceptions=False)
    assert result.exit_code == 1 and "ran 2 times" in result.output


def test_a_short_soak_compacts_and_leaves_no_process():
    with open_rig() as rig:
        figures = {name: value for name, value, _ in soak.soak(rig, steps=200, settle_s=0)}
    assert figures["Compactions"] > 0 and figures["Processes left after `shutdown`"] == 0


def test_a_client_that_sat_out_a_crash_reaches_the_next_daemon(user):
    user("run", "go")
    client = Client(user.home)
    client.ask(Watch(0))
    psutil.Process(old := user.pid).kill()
    until(lambda: user.pid not in (None, old))
    assert client.ask(WantSecrets("none", [])) == {}
