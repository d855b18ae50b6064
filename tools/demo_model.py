"""The scripted model of `reprise demo`. It is no language model: it follows these rules, on the real output."""

import json
import re

from reprise.actors.models.scripted import Reply, Request, cell, say

TEST = "!{sys.executable} -m unittest 2>&1 | tail -n 12"


def reply(request: Request) -> Reply:
    seen = request.last_text
    if request.purpose == "review":
        verdict = "accept" if "unittest" in seen.partition('"evidence"')[2] else "reject"
        return say(json.dumps({"verdict": verdict, "reason": "scripted: checked the evidence"}))
    if learned := re.search(r"created memory .*?(\d+) tests", seen, re.DOTALL):
        return say(f"median() took the upper of two middle values. It now averages them. {learned[1]} tests pass.")
    if request.step == 0:
        return cell(f"import sys\n{TEST}")
    if failed := re.search(r"AssertionError: (.+)", seen):
        if request.step > 1:
            return say(f"My change did not help: {failed[1]}")
        return cell("print(open('stats.py').read())")
    if "return ordered[middle]" in seen and "len(ordered) % 2" not in seen:
        fixed = "if len(ordered) % 2:\n        return ordered[middle]\n    return (ordered[middle - 1] + ordered[middle]) / 2"
        return cell(f"edit('stats.py', 'return ordered[middle]', {fixed!r})\n{TEST}")
    if passed := re.search(r"Ran (\d+) tests.*\bOK\b", seen, re.DOTALL):
        lesson = "harness.memory.create('run-tests', 'Run the tests with python -m unittest.')"
        return cell(f"print({lesson}, 'after {passed[1]} tests passed')")
    return say(f"I did not expect this output:\n{seen}")
