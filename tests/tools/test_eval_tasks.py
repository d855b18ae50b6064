import json

import pytest

from reprise.events.errors import UsageError
from reprise.tools.eval import tasks


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "b", ', "truncated"),
        ('{"id": "a", "prompt": "p", "expect": "1"}', "an earlier task has the id 'a'"),
        ('{"id": "b", "prompt": "p", "expected": "1"}', "unknown field `expected`"),
        ('{"id": "b", "prompt": "p", "expect": 2.50}', "put `expect` in quotes"),
        ('{"id": "b", "prompt": "p"}', "so that it can be scored"),
        ('{"id": "b", "prompt": "p", "check": " "}', "a command is empty"),
        ('{"id": "b", "prompt": "p", "expect": "1", "context": "gone"}', "cannot read"),
        ('{"id": "b", "prompt": "p", "expect": "1", "files": "."}', "would show the agent the answers"),
        ('{"id": "b", "prompt": "p", "expect": "1", "files": "gone"}', "which is not a folder"),
        ('{"id": "b", "prompt": "p", "expect": "1", "scorer": "near"}', "`scorer` must be one of"),
        ('{"id": "b", "prompt": "p", "expect": "1", "context": "a", "context_text": ""}', "not both"),
    ],
)
def test_a_bad_task_is_refused_with_its_line(tmp_path, line, cause):
    path = tmp_path / "tasks.jsonl"
    good = json.dumps({"id": "a", "prompt": "p", "expect": "1"})
    path.write_text(f"{good}\n\n{line}\n")
    with pytest.raises(UsageError) as refusal:
        tasks.load(str(path), tmp_path / "out")
    assert "tasks.jsonl, line 3: " in str(refusal.value)
    assert cause in str(refusal.value)


def test_a_task_keeps_the_digest_that_released_runs_have_stored(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "n").write_text("1")
    (tmp_path / "repo" / "n").chmod(0o644)
    task = {"id": "a", "prompt": "p", "files": "repo", "context_text": "c", "gate": "true", "check": "true"}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    _, digests = tasks.load(str(tmp_path / "tasks.jsonl"), tmp_path / "out")
    assert digests == {"a": "f2df585b473a9a42"}
