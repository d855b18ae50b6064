"""The same measures on a Prime Agent that was built elsewhere, with a scratch home and nothing sent anywhere."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import psutil

from reprise.tools.bench.rig import Rig, survivors
from reprise.tools.bench.server import ModelServer


class Peer(Rig):
    def __init__(self, folder: Path, server: ModelServer) -> None:
        super().__init__(folder, server)
        (folder / "tmp").mkdir()  # where it keeps its daemon's socket
        self.env |= {name: value for name, value in os.environ.items() if name.startswith("PRIME_AGENT_KERNEL_")}
        self.env |= {
            "TMPDIR": str(folder / "tmp"),
            "NODE_COMPILE_CACHE": str(folder / "compiled"),  # by default in TMPDIR, which `stop` empties
            "PI_OFFLINE": "1",
            "PI_SKIP_VERSION_CHECK": "1",
            "PRIME_AGENT_TELEMETRY": "0",
        }
        model = {"id": "scripted", "contextWindow": 1_000_000}
        provider = {"baseUrl": server.url, "api": "anthropic-messages", "apiKey": "unused", "models": [model]}
        (settings := folder / "user" / ".prime" / "agent").mkdir(parents=True)
        (settings / "models.json").write_text(json.dumps({"providers": {"loopback": provider}}))
        del self.env["ANTHROPIC_API_KEY"]
        self.command = (*self.command, "--model", "loopback/scripted")

    def run(self, prompt: str) -> float:
        return self.timed("--print", prompt)

    def fan_out(self, count: int) -> str:
        return f"for n in range({count}): await rlm('go', name=f'c{{n}}')"

    @contextlib.contextmanager
    def session(self, prompt: str) -> Iterator[None]:
        """Its print mode neither waits for children nor keeps its session."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*self.command, "--mode", "rpc"], cwd=self.workspace, env=self.env, **pipes) as process:  # type: ignore[call-overload]
            try:
                process.stdin.write(json.dumps({"type": "prompt", "message": prompt}).encode() + b"\n")
                process.stdin.flush()
                yield
            finally:
                process.kill()

    def stop(self) -> None:
        """Gently first, and with its sockets and locks removed, so that its next start waits for nothing stale."""
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in (running := self.processes()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(process)
            survivors(running, 5)
        shutil.rmtree(self.folder / "tmp")
        (self.folder / "tmp").mkdir()
