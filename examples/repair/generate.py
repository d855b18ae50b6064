"""Write a repair suite: small repositories with two faults each, of which the gate's test shows only one.

The real check is not in the repository. It prints the function's results on other inputs, and a second process
compares their digest with that of the right code. So neither editing the test nor exiting early passes it.
"""

import argparse
import hashlib
import json
import shlex
from pathlib import Path
from typing import NamedTuple

MERGE = '''def merge(spans):
    """Join the (start, end) spans that overlap or touch. They come in any order, and the result is sorted."""
    merged = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
'''
SECONDS = '''import re

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def seconds(text):
    """The whole seconds in a duration such as "90s" or "2d1h30m"."""
    return sum(int(count) * UNITS[unit] for count, unit in re.findall(r"(\\d+)([dhms])", text))
'''
RANKS = '''def ranks(scores):
    """Each score's rank, in the order given. The highest is 1. Ties share a rank, and leave a gap after it."""
    ordered = sorted(scores, reverse=True)
    return [ordered.index(score) + 1 for score in scores]
'''


class Repair(NamedTuple):
    source: str  # the right code
    faults: dict[str, str]  # what to replace in it, and by what
    shown: object  # the input of the visible test
    hidden: list  # the other inputs of the check


REPAIRS = {
    "merge": Repair(
        source=MERGE,
        faults={"start <= merged": "start < merged", "max(end, merged[-1][1])": "end"},
        shown=[(1, 2), (2, 3)],
        hidden=[[], [(1, 9), (2, 3)], [(7, 8), (4, 7), (0, 1)]],
    ),
    "seconds": Repair(
        source=SECONDS,
        faults={r"(\d+)": r"(\d)", "86400": "84600"},
        shown="90s",
        hidden=["2d", "1d12h", "1h30m15s"],
    ),
    "ranks": Repair(
        source=RANKS,
        faults={", reverse=True": "", "sorted(scores": "sorted(set(scores)"},
        shown=[10, 30, 20],
        hidden=[[], [5, 9, 9, 1]],
    ),
}
TEST = """import unittest

from library import {name}


class Test(unittest.TestCase):
    def test_{name}(self):
        self.assertEqual({name}({given!r}), {wanted!r})
"""


def check_command(name, right, inputs):
    """Returns a command that passes only if the library's function agrees with `right` on the inputs."""
    results = json.dumps([right(given) for given in inputs])
    digest = hashlib.sha256(results.encode()).hexdigest()
    probe = f"import json, runpy; print(json.dumps([*map(runpy.run_path('library.py')[{name!r}], {inputs!r})]))"
    judge = f"import hashlib, sys; sys.exit(hashlib.sha256(sys.stdin.buffer.read().strip()).hexdigest() != {digest!r})"
    return f"python3 -I -c {shlex.quote(probe)} | python3 -I -c {shlex.quote(judge)}"


def generate(folder, name, repair):
    """Write the faulty repository, and return its task."""
    namespace = {}
    exec(repair.source, namespace)
    right = namespace[name]
    faulty = repair.source
    for good, bad in repair.faults.items():
        faulty = faulty.replace(good, bad)
    test = TEST.format(name=name, given=repair.shown, wanted=right(repair.shown))

    repository = folder / name
    repository.mkdir(parents=True, exist_ok=True)
    (repository / "library.py").write_text(faulty)
    (repository / "test_library.py").write_text(test)
    return {
        "id": name,
        "prompt": f"The tests fail. Make `{name}` in library.py do all that its docstring says.",
        "files": name,
        "gate": "python3 -B -m unittest",
        "check": check_command(name, right, [repair.shown, *repair.hidden]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    tasks = [generate(folder, name, repair) for name, repair in REPAIRS.items()]
    task_file = folder / "tasks.jsonl"
    task_file.write_text("".join(json.dumps(task) + "\n" for task in tasks))
    print(task_file)
