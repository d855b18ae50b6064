import os

import pytest

from reprise.events.errors import UsageError
from reprise.tools.eval import files


def test_a_folder_arrives_with_its_modes_and_links_and_nothing_from_outside(tmp_path):
    source, copy, outside = tmp_path / "source", tmp_path / "copy", tmp_path / "outside"
    for folder in source / "fixed/empty", source / "__pycache__", copy, outside:
        folder.mkdir(parents=True)
    (outside / "answer").write_text("hush")
    (source / "fixed/run").write_text("echo")
    (source / "fixed/link").symlink_to(outside)
    os.mkfifo(source / "pipe")
    (source / "fixed/run").chmod(0o4777)
    (source / "fixed").chmod(0o555)
    files.unpack(packed := files.pack(str(source)), copy)
    assert [name for name, _, _ in packed] == [b"fixed", b"fixed/empty", b"fixed/link", b"fixed/run"]
    assert ((copy / "fixed/link").readlink(), (copy / "fixed/run").read_text()) == (outside, "echo")
    assert [(copy / name).stat().st_mode & 0o7777 for name in ("fixed", "fixed/run")] == [0o555, 0o755]


def test_a_huge_folder_is_refused_unread(tmp_path):
    with open(tmp_path / "big", "wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="over 1 GB"):
        files.pack(str(tmp_path))
