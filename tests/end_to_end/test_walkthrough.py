"""The commands of docs/time-travel.md, as they stand on the page. A text block is part of the output above it."""

import re
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/time-travel.md"
MARK = "--- end of block ---"


def test_the_walkthrough_runs_as_written(user):
    blocks = re.findall(r"```sh\n(.*?)```\n\n```text\n(.*?)```", page := PAGE.read_text(), re.DOTALL)
    assert len(blocks) == page.count("```sh") > 0
    script = "".join(f"{commands}echo '{MARK}'\n" for commands, _ in blocks)
    environ = {name: value for name, value in user.env.items() if not name.startswith("ANTHROPIC")}
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=user.workspace,
        env=environ,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-2000:]
    for (_, expected), output in zip(blocks, done.stdout.split(MARK), strict=False):
        assert expected in output
