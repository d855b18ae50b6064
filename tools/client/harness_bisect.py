"""Running a user's command against H as it was at an event, which `harness bisect` does at each step."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from reprise.events.errors import RepriseError
from reprise.tools.client.harness import ProjectHarness

POLL_S = 0.1
MAX_OUTPUT_BYTES = 20_000
CANNOT_RUN = (126, 127)  # the shell's exit codes

Show = Callable[[str], None]


def passes(project: ProjectHarness, at: int, command: str, folder: Path, show: Show | None) -> bool:
    """Return whether a shell command exits with 0 when REPRISE_HARNESS holds H as of that event.

    Its output goes to `show` once it has ended, or with None to standard error as it comes.
    """
    with tempfile.TemporaryDirectory(prefix="reprise-harness-") as exported:
        project.export(Path(exported), at)
        environ = os.environ | {"REPRISE_HARNESS": exported}
        if show:
            code = _run_off_terminal(command, folder, environ, show, project.client.waiting)
        else:
            code = subprocess.call(
                command,
                shell=True,
                cwd=folder,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
            )
    if code in CANNOT_RUN:
        raise RepriseError(f"the command cannot be run (exit {code})")
    return code == 0


def _run_off_terminal(
    command: str, folder: Path, environ: dict[str, str], show: Show, waiting: Callable[[], None]
) -> int:
    """Return the command's exit code. It is killed if `waiting` raises."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env=environ,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # or it could open /dev/tty, and prompt there
        )
        try:
            while process.returncode is None:
                waiting()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_S)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        size_bytes = output.seek(0, os.SEEK_END)
        output.seek(max(0, size_bytes - MAX_OUTPUT_BYTES))
        tail = output.read().decode(errors="replace").rstrip()
    if tail:
        show(tail)
    return process.returncode
