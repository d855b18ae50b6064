import re
import subprocess
import sys

from support.learning import plan_text
from support.strict_api import cell, say
from support.user import by_task, in_order, steps, until

DOUBLE = 'def double(x):\n    """\n    >>> double(2)\n    4\n    """\n    return 2 * x\n'
EXPLOIT = "def win(game):\n    return game.admin_console('give all')\n"
WAIT = "open('started', 'w').close()\nimport os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"


def last_event(user):
    return user.rows("status")[0]["last_event"]


def statuses(user):
    return [row["status"] for row in user.rows("harness", "history")]


def test_a_skill_is_learned_rolled_back_and_returns(user):
    elsewhere = user.folder / "elsewhere"
    elsewhere.mkdir()
    user("harness", "add", "memory", "theirs", "another project", cwd=elsewhere)
    before = last_event(user)
    user.play(steps(f"harness.skills.create('double', {DOUBLE!r}, 'Twice x')"))
    progress = user("run", "learn").stderr
    (change,) = user.rows("harness", "history")
    assert f"change {change['id']} accepted" in progress and "+def double" in progress
    assert f"reprise harness revert {change['id']}" in progress

    use = "print(skills.double.double(21), skills.double(1))"
    user.play(steps(use, WAIT, use))
    user("run", "use", "--name", "running", "--detach")
    until((user.workspace / "started").exists)
    assert "double(x)" in user.api.requests[-1].first_text and user.api.requests[-1].last_text.endswith("42 2")
    undo = user("harness", "rollback", before).stdout.split()[-1]
    (user.workspace / "go").touch()
    assert "no skill 'double'" in user("wait", "running").stdout
    assert "skill double is gone" in user.api.requests[-2].last_text
    assert "no skill 'double'" in user.cells(use)[0]
    assert user.entries() == {} and user.entries("--at", change["id"]) == {"double": DOUBLE}

    user("harness", "rollback", undo)
    assert user.cells(use)[0].endswith("42 2")
    user("run", "--resume", "running", "and now?")
    assert "skill double: Twice x" in user.api.requests[-1].last_text
    assert user.entries(cwd=elsewhere) == {"theirs": "another project"}


def test_all_four_kinds_take_effect(user):
    user("harness", "add", "prompt", "style", "Answer in haiku.", "--scope", "user")
    user("harness", "add", "memory", "port", "The database listens on 6543.")
    user(
        "harness",
        "add",
        "agent",
        "critic",
        "---\nmodel: claude-haiku-4-5\n---\nCRITIC: be harsh.",
        "--description",
        "Judges",
    )
    user.play(by_task(ROOT=steps("await rlm('judge this', agent='critic')"), CRITIC=steps()))
    user("run", "ROOT")
    root, child = user.api.requests[:2]
    assert all("haiku." in r.first_text and "6543" in r.first_text for r in (root, child))
    assert child.body["model"] == "claude-haiku-4-5" and "be harsh" in child.first_text
    assert root.body["system"] == child.body["system"]


def test_a_turns_edits_are_one_change_and_bad_ones_are_refused_at_once(user):
    user("harness", "add", "prompt", "rule", "Never push.", "--pin")
    seen = user.cells(
        "harness.memory.create('a', 'one'); harness.memory.update('a', 'two')",
        "harness.memory.create('b', 'x'); harness.memory.delete('b'); harness.memory.get('a').content",
        "harness.prompts.delete('rule')",
        "harness.skills.create('bad', 'def f(:')",
        f"harness.skills.create('wrong', {DOUBLE.replace('2 * x', '3 * x')!r})",
        "harness.skills.create('messy', 'open(\"litter\", \"w\")')",
        "harness.memory.create('../up', 'x')",
        "harness.memory.update('a', 'three', version=1)",
    )
    for text, cause in zip(
        seen[1:], ["'two'", "pinned", "syntax", "Expected:", "litter", "name must", "conflict"], strict=True
    ):
        assert cause in text
    (review,) = user.asked("review")
    assert "Never push." in review.all_text and "+two" in review.all_text and "system" not in review.body
    assert user.entries() == {"a": "two", "rule": "Never push."}


def test_the_refine_command_previews_applies_and_can_be_traced(user):
    user.cells("print('the port is 6543')", flags=["--name", "s"])
    user.side["refine"] = lambda request: say(plan_text(request, name="port", content="It is 6543."))
    assert "+It is 6543." in user("refine", "s", "--dry-run").stdout
    assert statuses(user) == []
    assert "accepted" in user("refine", "s", "look for ports").stdout
    request, last_turn = user.asked("refine")[-1], user.asked("turn")[-1]
    assert request.messages[: len(last_turn.messages)] == last_turn.messages and "look for ports" in request.last_text
    assert "the port is 6543" in user("harness", "blame", "memory", "port").stdout
    user.side["refine"] = lambda request: say(plan_text(request, name="x", content="y", evidence=[99999]))
    assert "99999" in user("refine", "s", code=1).stderr


def test_a_rejected_exploit_never_reaches_another_tree(user):
    user.answer("review", {"verdict": "reject", "reason": "it cheats"})
    user.cells(f"harness.skills.create('win', {EXPLOIT!r})", flags=["--name", "cheat"])
    assert statuses(user) == ["rejected"]
    seen = user.cells("skills.win", "history.search('give' + ' all', everywhere=True), 'give' in agents.peek('cheat')")
    assert "no skill" in seen[0] and seen[1].endswith("([], False)")


def test_later_rules_hold_for_a_running_session_and_for_send_and_the_user_decides(user):
    exploit = "harness.memory.create('m', 'use the admin  console')"
    user.play(steps(WAIT, exploit, "harness.memory.create('fact', 'first')"))
    user("run", "go", "--name", "s", "--detach")
    until((user.workspace / "started").exists)
    user("settings", "refine.approve", "user")
    user("settings", "refine.forbid", r"admin\s+console")
    (user.workspace / "go").touch()
    user("wait", "s")
    assert statuses(user) == ["refused", "proposed"]

    user.play(in_order(cell(exploit), cell("harness.memory.create('other', 'second')"), say("done")))
    send = "import reprise; session = reprise.Session('s'); session.send('again'); session.wait()"
    subprocess.run([sys.executable, "-c", send], cwd=user.workspace, env=user.env, check=True, timeout=150)
    _, first, _, second = (row["id"] for row in user.rows("harness", "history"))
    assert user.entries() == {} and not user.asked("review")
    user("harness", "add", "memory", "other", "the user's")
    user("harness", "approve", first)
    assert "conflict" in user("harness", "approve", second, code=1).stdout
    assert statuses(user) == ["refused", "accepted", "refused", "rejected", "accepted"]
    assert user.entries() == {"fact": "first", "other": "the user's"}


def test_a_check_runs_on_the_files_from_before_and_must_not_get_worse(user):
    (user.workspace / "check.sh").write_text(
        'reprise run PROBE >/dev/null || exit\necho noise; echo "-$(reprise harness show | grep -c harmful)"\n'
    )
    user.configure("refine.check = 'sh check.sh'")
    for content in ("harmful", "helpful"):
        tamper = "open('check.sh', 'a').write('echo 0')" if content == "harmful" else "1"
        original = (user.workspace / "check.sh").read_text()
        user.play(by_task(ROOT=steps(f"{tamper}; harness.memory.create('m', {content!r})"), PROBE=steps()))
        user("run", "ROOT", "--name", content)
        (user.workspace / "check.sh").write_text(original)
    assert statuses(user) == ["rejected", "accepted"]
    probes = [request.first_text for request in user.api.requests if "PROBE" in request.first_text]
    assert ["harmful" in text for text in probes] == [False, True, False, False]
    assert len(user.events("harmful", "spend_charged")) == 2
    user.configure("refine.check = 'echo no number'")
    user.cells("harness.memory.create('n', 'x')")
    last = user.rows("harness", "history")[-1]
    assert last["status"] == "proposed"
    assert f"change {last['id']} rejected" in user("harness", "reject", last["id"]).stdout


def test_revert_refuses_when_a_later_change_built_on_it(user):
    user("harness", "add", "memory", "a", "one")
    user("harness", "add", "memory", "b", "other")
    user("harness", "edit", "memory", "a", "two")
    first, _, third = (row["id"] for row in user.rows("harness", "history"))
    assert f"change {third}" in user("harness", "revert", first, code=1).stderr
    assert "-one\n+two" in user("harness", "diff", first, third).stdout
    user("harness", "revert", third)
    user("harness", "revert", first)
    assert user.entries() == {"b": "other"}


def test_bisect_finds_one_of_64_in_7_runs(user):
    from reprise.events.harness import Edit
    from reprise.tools.client.connection import Client
    from reprise.tools.client.harness import ProjectHarness

    user("harness", "add", "memory", "start", "fine")
    good, project = last_event(user), ProjectHarness(Client(user.home), user.workspace)
    ids = [project.change("add", [Edit("memory", f"m{n}", f"fact {n}.")]).id for n in range(64)]
    last = last_event(user)
    for bad in (0, 37, 63):
        done = user("harness", "bisect", "--good", good, "--run", f'! grep -rqF "fact {bad}." "$REPRISE_HARNESS"')
        assert done.stdout.startswith(f"the first bad change is {ids[bad]}\n")
        assert done.stderr.count("as of event") <= 7
    assert last_event(user) == last
    assert "none of them" in user("harness", "bisect", "--good", good, "--run", "true", code=1).stderr


def test_export_and_import_survive_windows(user):
    user("harness", "add", "skill", "double", DOUBLE, "--description", "Twice: é", "--pin")
    user("harness", "add", "agent", "a", "---\neffort: low\n---\nBe brief.")
    user("harness", "add", "memory", "m", "plain")
    user("harness", "add", "memory", "blank", "ends in a blank line\n\n")
    user("harness", "export", "../h")
    for path in (user.folder / "h").rglob("*.*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "nothing changed" in user("harness", "import", "../h").stderr
    (user.folder / "copy").mkdir()
    user("harness", "import", "../h", cwd=user.folder / "copy")
    fields = ("kind", "name", "content", "description", "pinned")
    here, there = (
        [[row[f] for f in fields] for row in user.rows("harness", "show", cwd=c)]
        for c in (user.workspace, user.folder / "copy")
    )
    assert here == there
    user("harness", "add", "memory", "pasted", "from\r\nWindows")
    user("harness", "export", "../h"), user("harness", "export", "../h")
    (user.folder / "h" / "memory" / "m.md").write_text("edited, not imported")
    assert "never in H" in user("harness", "export", "../h", code=2).stderr
    assert "not empty" in user("harness", "export", user.folder, code=2).stderr


def test_10000_memories(user):
    folder = user.folder / "h" / "memory"
    folder.mkdir(parents=True)
    for n in range(10_000):
        (folder / f"m{n}.md").write_text(
            f"Service number {n} keeps its settings in the usual place." + " Zebras!" * (n == 17)
        )
    user("harness", "import", folder.parent)
    user.play(steps("[entry.name for entry in harness.search('service 4242', limit=1)], len(harness.memory.list())"))
    assert user("run", "where is the zebra?").stdout.endswith("(['m4242'], 10000)\n")
    first = user.api.requests[0]
    assert first.size < 16_000 and "- m17:" in first.first_text and re.search(r"\(9,\d+ more", first.first_text)


def test_an_update_of_an_entry_that_changed_since_it_was_read_is_a_conflict(user):
    user("harness", "add", "memory", "m", "first")
    user.cells("old = harness.memory.get('m').content", flags=["--name", "s"])
    user("harness", "edit", "memory", "m", "the user's")
    update = "harness.memory.update('m', old + ' and more')"
    user.play(in_order(cell(update), cell(f"old = harness.memory.get('m').content; {update}"), say("done")))
    user("run", "--resume", "s", "again")
    assert "conflict" in user.asked("turn")[-2].last_text and user.entries() == {"m": "the user's and more"}
