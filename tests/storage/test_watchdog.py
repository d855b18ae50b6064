import subprocess
import sys

from reprise.actors import watchdog


def test_the_credentials_of_a_tree_that_sleeps_are_dropped_while_the_daemon_still_runs():
    environs = {"old": {"KEY": "0"}}

    def reports():
        yield '["new", {"KEY": "1"}]\n'
        yield '["old", null]\n'
        assert environs == {"new": {"KEY": "1"}}
        yield '["unknown", null]\n'
        yield '["new", {"KE'

    watchdog.follow(reports(), environs)
    assert environs == {"new": {"KEY": "1"}}


def test_the_watchdog_imports_no_library_even_to_read_the_log():
    source = (
        "import sys, reprise.actors.watchdog, reprise.events.storage.pulse;"
        "print([name for name in ('msgspec', 'trio', 'sqlite_utils', 'zmq') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "[]\n"
