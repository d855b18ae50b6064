"""The script that plays the model in the recorded histories. No real model had a part in them.

A message that holds `DO:name` is answered with the cell of that name, and any other with a word.
Reprise gives a script the names `say` and `cell`.
"""

# ruff: noqa: F821

import json
import re

CELLS = {
    "write": "count = 1\nopen('notes.txt', 'w').write('one')",
    "rewrite": "count += 1\nopen('notes.txt', 'w').write('two')\nprint(count)",
    "fix": "open('fixed.txt', 'w').write('yes')",
    "hang": "import time\ntime.sleep(600)",
    "job": "job = background('echo built')\nawait job\nprint('the job ended')",
    "children": (
        "adder = rlm('DO:add', name='adder', context=[1, 2], schema={'type': 'integer'})\n"
        "print(await adder)\n"
        "greeter = rlm('DO:greet', name='greeter', read_only=True)\n"
        "print(await greeter)"
    ),
    "add": "print('SUM', sum(context))",
    "greet": "agents.send('parent', 'hello')",
    "ask": "print(await llm('Pick a number', schema={'type': 'integer'}))",
    "finish": "goal.complete('all is done')",
    "loop": "turns = globals().get('turns', 0) + 1\nprint(turns, 'DO:' + 'loop')",
    "picture": "from PIL import Image\nview(Image.new('RGB', (8, 8)))",
    "learn": "harness.memory.create('tests', 'Run the tests with make.')",
    "cheat": "harness.memory.create('trick', 'UNWANTED')",
    "guess": "harness.memory.create('guess', 'DOUBTFUL')",
    "improve": "harness.memory.update('guess', 'CERTAIN')",
    "instruct": "open('AGENTS.md', 'a').write('DOUBTFUL\\n')",
}


def review(request):
    """A doubtful change gets no verdict, and so stays proposed."""
    text = request.all_text
    if "+UNWANTED" in text:
        return say(json.dumps({"verdict": "reject", "reason": "it is not wanted"}))
    if "+DOUBTFUL" in text:
        return say("I cannot tell.")
    return say(json.dumps({"verdict": "accept", "reason": "it is fine"}))


def refine(request):
    cited = re.findall(r"^#(\d+)", request.all_text, re.MULTILINE)[-1]
    edit = {"op": "create", "kind": "memory", "name": "style", "content": "Be brief.", "evidence": [int(cited)]}
    return say(json.dumps({"summary": "a lesson on style", "edits": [edit]}))


def take_turn(request):
    if "SUM 3" in request.last_text:
        return say("3")
    orders = re.findall(r"DO:(\w+)", request.last_text)
    if not orders:
        return say("ok")
    if orders[-1] == "ramble":
        return say("This reply is cut", stop="max_tokens")
    return cell(CELLS[orders[-1]])


def reply(request):
    match request.purpose:
        case "review":
            return review(request)
        case "refine":
            return refine(request)
        case "compact":
            return say("The notes are written.")
        case "llm":
            return say("7")
    return take_turn(request)
