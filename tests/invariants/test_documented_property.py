import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "invariants.md"
EXAMPLE, SCRIPT = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


def run(source, tmp_path):
    (path := tmp_path / "example.py").write_text(source)
    exec(compile(source, str(path), "exec"), {"__name__": "example"})


@pytest.mark.slow
def test_the_example_finds_and_shrinks_its_counterexample(tmp_path):
    with pytest.raises(AssertionError, match="from socket import create_connection") as failure:
        run(EXAMPLE, tmp_path)
    assert "\n".join(failure.value.__notes__).count("state.respond(") == 1


def test_the_example_passes_with_the_wider_pattern(tmp_path):
    run(EXAMPLE.replace('["import socket"]', '["socket"]'), tmp_path)


def test_the_scripted_model(user):
    (user.workspace / "model.py").write_text(SCRIPT)
    assert user("run", "go", "--model", "script:model.py").stdout.endswith("\n42\n")
