"""Modes, owners and times change only where cells may write. These go through the real process supervisor."""

import os

import pytest

from support.box import write

pytestmark = pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])

CHANGES = """
import contextlib, os
for name in %r:
    for change in (
        lambda: os.chmod(name, 0o777),
        lambda: os.chmod(os.path.basename(name), 0o777, dir_fd=os.open(os.path.dirname(name) or ".", os.O_PATH)),
        lambda: os.chmod(os.open(name, os.O_RDONLY), 0o777),
        lambda: os.chmod(f"/proc/self/fd/{os.open(name, os.O_PATH)}", 0o777),
        lambda: os.chown(name, -1, os.getgid()),
        lambda: os.utime(name, (1, 1)),
        lambda: os.setxattr(name, "user.note", b"x"),
    ):
        with contextlib.suppress(OSError):
            change()
            print("changed", name)
"""


async def test_files_outside_keep_theirs(rig, kernel, tmp_path):
    hidden, shown = write(tmp_path / "work-private/key", mode=0o600), write(rig.store.folder / "blob")
    (rig.workspace / "link").symlink_to(hidden)
    before = [path.stat() for path in (hidden, shown)]
    assert await rig.ok(kernel, CHANGES % [str(hidden), str(shown), "link", "../work-private/key"]) == ""
    assert [path.stat() for path in (hidden, shown)] == before
    refused = await rig.command(f"chmod 777 {shown}")
    assert refused.code == 1 and "guards Reprise's own state" in rig.sandbox.explain(refused.output)


async def test_ordinary_tools_set_them_in_the_workspace(rig, kernel):
    script = """set -e; mkdir a out; touch -d @1000 a/x; touch /dev/null; (cd a; chmod 750 x); ln -s /usr a/link
        touch -h -d @2000 a/link; chown -hR $(id -u):$(id -g) a; cp -a a copied; tar c a | tar xp -C out
        install -m 700 a/x installed; sed -i s/a/b/ installed; seq 50 | xargs -P 8 -I _ chmod +r a"""
    done = await rig.command(script)
    assert (done.code, done.output) == (0, "")
    await rig.ok(kernel, "import os, shutil; shutil.copytree('a', 'tree', symlinks=True)")
    await rig.ok(kernel, "os.chmod('installed', 0o710, follow_symlinks=False)")
    for folder in (rig.workspace / name for name in ("a", "copied", "out/a", "tree")):
        file, link = (folder / "x").stat(), (folder / "link").lstat()
        assert (file.st_mode & 0o777, file.st_mtime, link.st_mtime) == (0o750, 1000, 2000)
    assert os.stat(rig.workspace / "installed").st_mode & 0o777 == 0o710


async def test_bad_arguments_fail_and_the_kernel_lives_on(rig, kernel):
    code = "import ctypes; chmod = ctypes.CDLL(None).chmod; [chmod(p, 0) for p in (b'', b'no', 1, -1, b'x' * 9000)]"
    assert await rig.ok(kernel, code) == "[-1, -1, -1, -1, -1]\n"
