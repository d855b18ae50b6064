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


class PeerRig(Rig):
    def __init__(self, folder: Path, server: ModelServer) -> None:
        super().__init__(folder, server)
        self._temporary = folder / "tmp"  # where it keeps its daemon's socket
        self._temporary.mkdir()
        for name, value in os.environ.items():
            if name.startswith("PRIME_AGENT_KERNEL_"):
                self.env[name] = value
        self.env |= {
            "TMPDIR": str(self._temporary),
            "NODE_COMPILE_CACHE": str(folder / "compiled"),  # by default in TMPDIR, which `stop` empties
            "PI_OFFLINE": "1",
            "PI_SKIP_VERSION_CHECK": "1",
            "PRIME_AGENT_TELEMETRY": "0",
        }
        del self.env["ANTHROPIC_API_KEY"]
        self._declare_model()
        self.command = (*self.command, "--model", "loopback/scripted")

    def _declare_model(self) -> None:
        provider = {
            "baseUrl": self.server.url,
            "api": "anthropic-messages",
            "apiKey": "unused",
            "models": [{"id": "scripted", "contextWindow": 1_000_000}],
        }
        settings = self.folder / "user" / ".prime" / "agent"
        settings.mkdir(parents=True)
        (settings / "models.json").write_text(json.dumps({"providers": {"loopback": provider}}))

    def run(self, prompt: str) -> float:
        return self.timed("--print", prompt)

    def fan_out(self, count: int) -> str:
        return f"for n in range({count}): await rlm('go', name=f'c{{n}}')"

    @contextlib.contextmanager
    def session(self, prompt: str) -> Iterator[None]:
        """Run it in RPC mode, since its print mode neither waits for children nor keeps its session."""
        process = subprocess.Popen(
            [*self.command, "--mode", "rpc"],
            cwd=self.workspace,
            env=self.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        assert process.stdin
        message = json.dumps({"type": "prompt", "message": prompt})
        with process:
            try:
                process.stdin.write(f"{message}\n".encode())
                process.stdin.flush()
                yield
            finally:
                process.kill()

    def stop(self) -> None:
        """End it, gently first. Its sockets and locks are removed, so that its next start waits for nothing stale."""
        for end in (psutil.Process.terminate, psutil.Process.kill):
            running = self.processes()
            for process in running:
                with contextlib.suppress(psutil.NoSuchProcess):
                    end(process)
            survivors(running, 5)
        shutil.rmtree(self._temporary)
        self._temporary.mkdir()
