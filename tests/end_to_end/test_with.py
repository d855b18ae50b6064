import pytest

from support.index import Index
from support.strict_api import cell, say


@pytest.fixture
def index(user, tmp_path):
    with Index(tmp_path / "index") as index:
        user.env["PIP_INDEX_URL"] = index.url
        yield index


def test_the_kernel_alone_has_the_package_through_restarts_and_replay(user, index):
    index.add("tiny", "import inner\nclass Box:\n    size = inner.SIZE", needs=["inner"])
    index.add("inner", "SIZE = 42")
    (user.workspace / "uv.toml").write_text("no-index = true")
    (user.workspace / "pyproject.toml").write_text("not TOML")
    made, outside, written, _, restored = user.cells(
        "import tiny; box = tiny.Box(); box.size",
        "!python -c 'import tiny'",
        "open(tiny.__file__, 'a')",
        "import time; time.sleep(0.5); os._exit(1)",
        "box.size + 1",
        flags=["--with", "tiny", "--name", "a"],
    )
    assert "\n42" in made and "No module named 'tiny'" in outside and "\n43" in restored
    assert "Read-only file system" in written or "Permission denied" in written
    index.asked.clear()
    user("replay", "a", "--execute")
    assert "\n42" in user.cells("import inner; inner.SIZE", flags=["--with", "tiny"])[0]
    assert index.asked == []
    assert "No module named 'tiny'" in user.cells("import tiny")[0]


def test_a_resumed_session_gains_a_package_that_beats_reprises_own(user, index):
    index.add("click", "MINE = 7")
    user.cells("x = 6", flags=["--name", "a"])
    user.play(lambda r: cell("import click; x * click.MINE") if "again" in r.last_text else say(r.last_text))
    assert "\n42" in user("run", "again", "--resume", "a", "--with", "click").stdout


@pytest.mark.parametrize(
    ("package", "code", "words"),
    [
        ("absent", 1, "absent"),
        ("clash", 1, "kernel runs on traitlets=="),
        ("./here", 2, "not a path"),
        ("-e.", 2, "not a path"),
    ],
)
def test_a_failed_install_is_one_line_and_spends_nothing(user, index, package, code, words):
    index.add("clash", needs=["traitlets<2"])
    index.add("traitlets")
    lines = user("run", "go", f"--with={package}", code=code).stderr.splitlines()
    (error,) = (line for line in lines if "still installing" not in line)
    assert words in error
    assert user.api.requests == [] and user.rows("ls") == [] and not list(user.home.folder.glob("packages/*"))
