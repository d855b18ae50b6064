"""Awkward cells, as the model sees their results. The kernel's own tests go into the details."""

import pytest

from support.strict_api import leaves


@pytest.mark.parametrize("source", ["print('x' * 200_000_000)", "print('line\\n' * 2_000_000)"])
def test_a_flood_of_output_shows_its_head_and_tail(user, source):
    flood, kept = user.cells(f"print('HEAD'); {source}; print('TAIL')", "len(history[-2].text)")
    assert len(flood) < 17_000 and "HEAD" in flood and "TAIL" in flood and "left out" in flood
    assert 3_900_000 < int(kept.split()[1]) < 4_100_000


def test_timeouts_keep_variables_unless_it_comes_to_killing(user):
    stubborn = "import time\nwhile True:\n    try: time.sleep(9)\n    except BaseException: pass"
    seen = user.cells(
        "x = 1; print('so far')\nwhile True: pass",
        "x += 1; await asyncio.Event().wait()",
        f"x += 100\n{stubborn}",
        "x",
        flags=["--cell-timeout", "0.5s"],
    )
    assert "so far" in seen[0] and all("--cell-timeout" in text for text in seen[:3])
    assert "killed" in seen[2]
    assert seen[3].split("\n")[1] == "2" and "new kernel" in seen[3]


@pytest.mark.parametrize(
    ("source", "how"), [("import os; os._exit(7)", "7"), ("import ctypes; ctypes.string_at(0)", "SIGSEGV")]
)
def test_a_dead_kernel_comes_back_with_its_variables(user, source, how):
    first, died, back = user.cells(
        "limit = 1\ndef get(): return limit\nf = open('out.txt', 'w'); f.write('precious'); f.flush()",
        source,
        "limit = 2; print(get())",
    )
    assert how in died
    assert back.split("\n")[1] == "2" and first.split()[0] in back and "`f` was lost" in back
    assert (user.workspace / "out.txt").read_text() == "precious"


def test_odd_output_becomes_clean_text(user):
    odd = r"print(chr(0xD83D), 'a\0b', '\x1b[31mred\x1b[0m'); print('10%\r100%'); import os; os.write(1, b'\xff\n');"
    seen = user.cells(odd, "pass", "input()", "!less /etc/passwd | head -n 1; vi </dev/null >/dev/null 2>&1; echo over")
    assert "ab red\n100%\n\ufffd" in seen[0]
    assert seen[1].endswith("(no output)")
    assert "Error" in seen[2]
    assert "over" in seen[3]


def test_images_reach_the_model_in_a_form_that_it_accepts(user):
    huge = "from PIL import Image; Image.new('RGB', (9000, 300)).save('big.png', 'JPEG'); view('big.png')"
    user.cells(huge, "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); 1 / 0")
    images = [
        b for message in user.api.requests[-1].messages for b in leaves(message["content"]) if b["type"] == "image"
    ]
    assert len(images) == 2


def test_workspace_files_named_like_our_modules_change_nothing(user):
    for name in ("json", "trio", "zmq", "events", "reprise", "click", "asyncio"):
        (user.workspace / f"{name}.py").write_text("raise SystemExit('shadowed')" if name != "events" else "mine = 5")
    assert user.cells("import events; events.mine, len(history)")[0].endswith("(5, 2)")
