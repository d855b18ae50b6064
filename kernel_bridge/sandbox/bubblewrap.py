"""bubblewrap builds the namespaces once, around a holder process. Kernels then join them."""

import json
import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.sandbox.policy import find_program

TIMEOUT_S = 10
# As pid 1 the shell cannot be killed from inside, and it reaps orphans while it waits. `cat` succeeds only at EOF.
HOLDER = ("/bin/sh", "-c", "trap '' INT TERM HUP QUIT; echo ready; until cat; do :; done >/dev/null 2>&1")
ISOLATION = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--as-pid-1", "--new-session", "--cap-drop", "ALL")
PROBE = ("--unshare-net", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")


class Holder:
    """Ends, with every process in the sandbox, when its socket closes: so also when the daemon is killed."""

    def __init__(self, process: trio.Process, lifeline: socket.socket) -> None:
        self._process, self._lifeline = process, lifeline
        self.pid = self.mounts = 0

    @classmethod
    async def start(cls, bwrap: str, options: Sequence[str], path: str, all_ids: bool) -> "Holder":
        """bwrap maps only the caller's id. Root has no power over the files of an id that is not mapped."""
        ours, theirs = socket.socketpair()  # unlike a pipe, a cell cannot reopen this through /proc to hold it open
        with theirs:
            pause = ["--userns-block-fd", "0"] * all_ids
            command = [bwrap, *ISOLATION, "--info-fd", str(theirs.fileno()), *pause, *options, *HOLDER]
            process = await trio.lowlevel.open_process(
                command,
                stdin=theirs,
                stdout=theirs,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env={"PATH": f"{os.defpath}:{path}"},
                cwd="/",
                start_new_session=True,
            )
        holder, said = cls(process, ours), b""
        try:
            with trio.move_on_after(TIMEOUT_S):
                while not said.endswith(b"ready\n"):
                    await trio.lowlevel.wait_readable(ours)
                    if not (more := ours.recv(4096)):
                        break
                    said += more
                    if all_ids and b"}" in said:
                        all_ids = False
                        _map_all_ids(json.loads(said[said.index(b"{") : said.index(b"}") + 1])["child-pid"])
                        ours.send(b".")
            text = said.decode(errors="replace").strip()
            if not text.endswith("ready"):
                raise RepriseError(text.splitlines()[-1] if text else "bwrap did not start")
            holder.pid = json.loads(text[text.index("{") : text.rindex("}") + 1])["child-pid"]
            holder.mounts = os.stat(f"/proc/{holder.pid}/ns/mnt").st_ino
        except BaseException:
            await holder.aclose()
            raise
        return holder

    async def aclose(self) -> None:
        self._lifeline.close()
        if self._process.poll() is None:  # bwrap outlives the holder, so the pid is still the holder's
            with suppress(ProcessLookupError):
                os.kill(self.pid or self._process.pid, signal.SIGKILL)
        with trio.move_on_after(TIMEOUT_S, shield=True):
            await self._process.wait()


async def hold(
    options: Sequence[str], environ: Mapping[str, str], tainted: Sequence[str] = (), all_ids: bool = False
) -> Holder:
    if not (bwrap := find_program("bwrap", environ, tainted)):
        raise RepriseError("bwrap is not on PATH")
    try:
        return await Holder.start(bwrap, options, environ.get("PATH", ""), all_ids)
    except OSError as error:
        raise RepriseError(f"{bwrap} cannot run: {error.strerror}") from error


async def unusable(environ: Mapping[str, str]) -> str:
    try:
        await (await hold(PROBE, environ)).aclose()
    except RepriseError as error:
        return str(error)
    return ""


def _map_all_ids(pid: int) -> None:
    for name in ("uid_map", "gid_map"):
        ranges = map(str.split, Path("/proc/self", name).read_text().splitlines())
        Path(f"/proc/{pid}", name).write_text("".join(f"{first} {first} {count}\n" for first, _, count in ranges))
